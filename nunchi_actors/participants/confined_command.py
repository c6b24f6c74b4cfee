"""A command under `network = "llm_only"`."""

import copy
from collections.abc import Callable

import trio
from attrs import evolve, frozen

from nunchi_actors.models.command import Command
from nunchi_actors.ports import Action, Participant, Turn
from nunchi_actors.processes.sandbox import Sandbox, open_ledger


@frozen(eq=False)
class ConfinedCommand:
    command: Command
    sandbox: Sandbox
    participant_of: Callable[[Command], Participant]

    def __attrs_post_init__(self) -> None:
        self.sandbox.bubblewrap()

    async def __call__(self, turn: Turn) -> Action | None:
        with open_ledger(turn) as ledger:
            command = copy.copy(self.command)
            command.launcher = evolve(command.launcher, wrapper=self.sandbox.wrapper(ledger))
            return await self.participant_of(command)(turn)

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        await self.sandbox.try_out()
        task_status.started()
        await trio.sleep_forever()
