"""`kind = "command"`: a participant that is any program, run once for each answer."""

from collections.abc import Sequence
from functools import partial

import trio
from attrs import frozen

from nunchi_actors.models.checking import check_participant
from nunchi_actors.models.command import Command
from nunchi_actors.models.dialogue import take_turn
from nunchi_actors.models.prompts import participant_data
from nunchi_actors.models.settings import CommandKeys
from nunchi_actors.ports import Action, Finding, Participant, Setup, Turn
from nunchi_actors.processes import Launcher, Wrapper
from nunchi_actors.processes.sandbox import NetworkKeys, Sandbox, open_ledger


class CommandParticipant:
    """Gives each turn to a `Command` as JSON, and reads its answer as a move."""

    def __init__(self, command: Command) -> None:
        self._command = command

    async def __call__(self, turn: Turn) -> Action | None:
        return await self._take_turn(turn, None)

    async def _take_turn(self, turn: Turn, wrapper: Wrapper | None) -> Action | None:
        data = participant_data(turn)
        label = turn.wake.self.participant_id
        ask = partial(self._command.ask, data, label=label, wrapper=wrapper, spend=turn.spend)
        return await take_turn(turn, ask, from_model=False)


class _ConfinedCommandParticipant(CommandParticipant):
    """Runs the command in a sandbox, for `network = "llm_only"`."""

    def __init__(self, command: Command, sandbox: Sandbox) -> None:
        super().__init__(command)
        self._sandbox = sandbox

    async def __call__(self, turn: Turn) -> Action | None:
        with open_ledger(turn) as ledger:
            return await self._take_turn(turn, self._sandbox.wrapper(ledger))

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        await self._sandbox.try_out()
        task_status.started()
        await trio.sleep_forever()


@frozen(kw_only=True)
class CommandParticipantSettings(CommandKeys, NetworkKeys):
    def build(self, setup: Setup, agent_id: str) -> Participant:
        command = self.command(setup, Launcher(setup.process_slots))
        if sandbox := self.sandbox(setup):
            sandbox.find_bubblewrap()
            return _ConfinedCommandParticipant(command, sandbox)
        return CommandParticipant(command)

    async def check(self, setup: Setup, agent_id: str) -> Sequence[Finding]:
        subject = f"participant command {self.argv[0]}"
        return await check_participant(lambda: self.build(setup, agent_id), agent_id, subject)
