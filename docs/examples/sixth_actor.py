"""A sixth actor: a librarian that the agent asks during its turn. It needs no key."""

import tempfile

import trio
from attrs import frozen

import nunchi_actors as nunchi
from nunchi_actors.kernel import Call, Mailbox
from nunchi_actors.supervisors import Child, Supervisor


@frozen
class Shelve:
    """A note. It is told, and has no reply."""

    topic: str
    fact: str


@frozen
class LookUp(Call[str]):
    """A call. It is asked, and its reply is a `str`."""

    topic: str


class Librarian:
    def __init__(self) -> None:
        self._facts: dict[str, str] = {}  # No other actor can reach this.

    async def handle(self, note: Shelve) -> None:
        self._facts[note.topic] = note.fact

    async def answer(self, call: LookUp) -> str:
        try:
            await trio.sleep(0.1)  # A slow search.
        except trio.Cancelled:
            print("the librarian was stopped, together with the turn")
            raise
        return self._facts.get(call.topic, "I do not know.")


class Library:
    """A service for the runtime: the librarian's mailbox and its supervisor."""

    def __init__(self) -> None:
        self._mailbox: Mailbox[Shelve] = Mailbox("librarian")
        self.address = self._mailbox.address

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        await Supervisor("library", [Child("librarian", self._run)]).run(task_status=task_status)

    async def _run(self, *, task_status: trio.TaskStatus[None]) -> None:
        actor = Librarian()  # A new one after each crash.
        await self._mailbox.serve(answer=actor.answer, handle=actor.handle, task_status=task_status)


async def send(action: nunchi.Post) -> nunchi.Delivery:
    print("vigil says:", getattr(action, "text", action))
    return nunchi.Delivery(status="sent")


async def main() -> None:
    library, is_asking = Library(), trio.Event()

    async def speak(turn: nunchi.Turn) -> nunchi.Action:
        is_asking.set()
        return nunchi.Say(await library.address.ask(LookUp("freeze")))

    with tempfile.TemporaryDirectory() as state:
        async with nunchi.open_runtime(state) as runtime:
            await runtime.start_service("library", library)
            library.address.tell(Shelve("freeze", "The freeze starts on Friday."))
            agent = nunchi.Agent(id="vigil", participant=speak, manners=None)
            room = await runtime.join(agent, room="ops", send=send)

            await room.observe(nunchi.Message(id="m1", author_id="zoe", text="When is the freeze?"))
            await is_asking.wait()
            await trio.sleep(0.01)
            room.cancel()
            await room.wait_idle()

            await room.observe(nunchi.Message(id="m2", author_id="zoe", text="And now?"))
            await room.wait_idle()


if __name__ == "__main__":
    trio.run(main)
