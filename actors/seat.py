"""What the actors of one room are given. None of it is another actor's state."""

from collections.abc import Callable

from attrs import frozen

from nunchi_actors.actors.desk import Desk
from nunchi_actors.contract import Identity, Place
from nunchi_actors.journal import RoomLog, TurnRecord
from nunchi_actors.ports import Agent, Manners, SessionStore
from nunchi_actors.rules.manners import BackOff


@frozen(kw_only=True)
class Seat:
    agent: Agent
    manners: Manners
    identity: Identity
    place: Place
    log: RoomLog
    sessions: SessionStore | None  # The participant, if it keeps any.
    runtime_started_at: float
    report: Callable[[TurnRecord], None]
    desk: Desk
    refusals: dict[str, BackOff]  # By stage, shared by the agent's rooms: they share an account.
