"""One call of the participant. A turn has two if it looks again."""

from typing import Any, Protocol

import trio
from attrs import Factory, define

from nunchi_actors.contract import Event
from nunchi_actors.errors import BackendError
from nunchi_actors.models.prompts import participant_data
from nunchi_actors.ports import Action, Turn


class Holder(Protocol):
    is_present: bool


@define(eq=False)
class Look:
    turn: Turn
    holder: Holder | None
    answered: trio.Event = Factory(trio.Event)
    answer: Action | BackendError | None = None
    shown: dict[str, Event] = Factory(dict)
    is_reminded: bool = False

    @property
    def request_id(self) -> str:
        return self.turn.wake.request_id

    def end_with(self, answer: Action | BackendError | None) -> None:
        self.answer = answer
        self.answered.set()

    def described(self) -> dict[str, Any]:
        head = {"request_id": self.request_id, "instructions": self.turn.instructions}
        return head | participant_data(self.turn)
