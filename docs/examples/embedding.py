"""An agent inside another trio service: a help desk that already has its own tasks and queues.

Run it with `python docs/examples/embedding.py`. It needs no key and no network.
"""

import tempfile

import trio

import nunchi_actors as nunchi

CHAT = [
    ("sam", "lunch at noon?"),
    ("zoe", "is staging healthy?"),
    ("zoe", "please restart staging"),
]


async def judge(request: nunchi.AttentionRequest) -> nunchi.Judgment:
    """Stands where a cheap model would: is any of the news worth a look?"""
    news = [event for event in request.events if event.id in request.new_event_ids]
    if any(isinstance(event, nunchi.Message) and "staging" in event.text for event in news):
        return nunchi.Judgment(disposition="WAKE")
    return nunchi.Judgment(disposition="SUPPRESS", confidence=0.9, reasons=["not about deploys"])


async def speak(turn: nunchi.Turn) -> nunchi.Action | None:
    if not turn.new_messages:  # Only a reaction or a join is new.
        return None
    latest = turn.new_messages[-1]
    if "restart" in latest.text:
        thinking.set()
        await trio.sleep(60)  # A slow model. The service stops it below.
    return nunchi.Reply(text="Staging is healthy.", target_event_id=latest.id)


async def send(action: nunchi.Action) -> nunchi.Delivery:
    if not isinstance(action, nunchi.Say | nunchi.Reply):
        return nunchi.Delivery(status="unavailable", detail="this desk has no reactions")
    print(f"vigil: {action.text}")
    return nunchi.Delivery(status="sent")


def show(turn: nunchi.TurnRecord) -> None:
    print(f"  [{turn.trigger_event_id}: {turn.outcome}]")


async def main(state_directory: str) -> None:
    agent = nunchi.Agent(
        id="vigil", instructions="You look after deploys.", attention=judge, participant=speak
    )
    async with nunchi.open_runtime(state_directory, on_turn=show) as runtime:
        room = await runtime.join(agent, room="ops", send=send)
        for number, (author, text) in enumerate(CHAT, start=1):
            await room.wait_idle()
            print(f"{author}: {text}")
            await room.observe(nunchi.Message(id=f"m{number}", author_id=author, text=text))
        await thinking.wait()
        room.cancel()  # Once this returns, nothing will be posted for m3.
        await room.wait_idle()


if __name__ == "__main__":
    thinking = trio.Event()
    with tempfile.TemporaryDirectory() as directory:
        trio.run(main, directory)
