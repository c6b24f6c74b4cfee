"""An ordinary bot that keeps its own loop and its own sending, and only asks when to look.

Run it with `python docs/examples/ordinary_bot.py`. It needs no key and no network.
"""

import tempfile

import trio

import nunchi_actors as nunchi
from nunchi_actors.models.local import LocalGate

CHAT = [
    ("sam", "lee: did the backup finish?"),
    ("lee", "sam: yes, an hour ago"),
    ("zoe", "helpbot, where are the logs?"),
]


async def read_chat(watcher: nunchi.Watcher) -> None:
    """The bot's message handler: it passes on everything, and decides nothing."""
    for number, (author, text) in enumerate(CHAT):
        print(f"{author}: {text}")
        message = nunchi.Message(id=f"m{number}", author_id=author, text=text)
        await watcher.observe(message, room="help")


async def main(state_directory: str) -> None:
    async with nunchi.open_attention(
        state_directory, id="helpbot", attention=LocalGate()
    ) as watcher:
        await read_chat(watcher)  # A real bot runs this in a task of its own.
        async for turn in watcher:
            answer = f"They are in /var/log. (I read {len(turn.new_event_ids)} new messages.)"
            print(f"helpbot: {answer}")
            own = nunchi.Message(id="p1", author_id="helpbot", text=answer)
            await watcher.observe(own, room=turn.wake.room)
            break


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        trio.run(main, directory)
