"""Playing one scene in a room of the real runtime, and writing down what happens."""

import re
import time
from collections.abc import Sequence

import trio

from nunchi_actors.contract import Actor, Event, Message, Place, Reaction, timestamp_of
from nunchi_actors.journal import TurnRecord
from nunchi_actors.ports import Agent, Delivery, Effect, Outlet, React, Reply, Room
from nunchi_actors.runtime import Runtime
from nunchi_actors.transports.lines.hub import display_name

from .cast import cast, with_names
from .script import ROLE, Cue, Scene, role_number, split_line
from .takes import Beat, Said, TurnTaken

MAX_POSTS = 12  # In one step. Without manners, two agents could answer each other for ever.
_HISTORY_SECONDS = 20  # Between the timestamps of two lines of history.
_AT_NAME = re.compile(r"(?<!\w)@([\w.-]*\w)")


class Stage(Outlet):
    """One take. The scene's clock skips pauses, unless an agent is waiting to be asked again."""

    def __init__(self, scene: Scene, agents: Sequence[Agent], room_id: str) -> None:
        self._scene = scene
        self._players = cast(scene.roles, agents, self._interrupt)
        self.names = [display_name(player) for player in self._players]
        self._place = Place(
            platform="scene",
            id=room_id,
            continuity_scope_id=f"scene:room:{room_id}",
            kind=scene.setting.room,
        )
        self._numbers = {player.id: number for number, player in enumerate(self._players, 1)}
        self._actors = {
            p.id: Actor(display_name=display_name(p), kind="bot") for p in self._players
        }
        self._rooms: dict[str, Room] = {}
        self._beats: list[Beat] = []
        self._interruption: Sequence[str] = ()
        self._lines_said = 0
        self._skipped_seconds = 0.0
        self._asked_again_at = -1.0

    async def play(self, runtime: Runtime) -> list[Beat]:
        unsubscribe = runtime.subscribe(self._note_turn)
        try:
            for player in self._players:
                self._rooms[player.id] = await runtime.join(player, room=self._place, send=self)
            for step in self._scene.steps:
                self._beats.append(Beat([], []))
                await self._act(step.cue)
        finally:
            unsubscribe()
        for room in self._rooms.values():
            await room.leave()
        return self._beats

    async def send(self, effect: Effect) -> Delivery:
        action, author, said = effect.action, effect.agent_id, self._beats[-1].said
        number, event_id = self._numbers[author], f"p{len(self._beats)}-{len(said) + 1}"
        event: Event
        if isinstance(action, React):
            said.append(Said(self.names[number - 1], action.reaction, number, is_reaction=True))
            event = Reaction(
                id=event_id,
                author_id=author,
                target_event_id=action.target_event_id,
                reaction=action.reaction,
                operation=action.operation,
            )
        else:
            said.append(Said(self.names[number - 1], action.text, number))
            target = action.target_event_id if isinstance(action, Reply) else None
            event = self._message(event_id, author, action.text, target)
        is_runaway = sum(post.agent is not None for post in said) >= MAX_POSTS
        for agent_id, room in self._rooms.items():
            if agent_id != author:
                room.observe_nowait(event, actors=self._actors, context_only=is_runaway)
        return Delivery(status="sent", events=(event,))

    async def _act(self, cue: Cue) -> None:
        self._interruption = cue.interrupt
        await self._say(cue.say, reply_to=cue.reply_to, is_history=cue.history)
        await self._settle()
        await self._interrupt()  # If nobody began to compose, it is said all the same.
        await self._settle()
        waited = min(cue.pause_seconds, max(0, self._asked_again_at - trio.current_time()))
        await trio.sleep(waited)
        self._skipped_seconds += cue.pause_seconds - waited
        await self._settle()

    async def _interrupt(self) -> None:
        lines, self._interruption = self._interruption, ()
        await self._say(lines)

    async def _say(
        self, lines: Sequence[str], *, reply_to: int | None = None, is_history: bool = False
    ) -> None:
        await trio.lowlevel.checkpoint()
        for index, line in enumerate(lines, 1):
            author, text = split_line(line)
            if role := ROLE.fullmatch(author):
                author = self._players[role_number(role) - 1].id
            else:
                author = self._person(author)
            self._lines_said += 1
            self._skipped_seconds += _HISTORY_SECONDS * is_history
            target = f"m{reply_to}" if reply_to and index == len(lines) else None
            text = with_names(text, self.names)
            message = self._message(f"m{self._lines_said}", author, text, target)
            self._beats[-1].said.append(Said(self._actors[author].display_name or author, text))
            for room in self._rooms.values():
                await room.observe(message, actors=self._actors, context_only=is_history)

    async def _settle(self) -> None:
        """Until every agent is idle at once. Only a post can wake one that already was."""
        while True:
            posts = len(self._beats[-1].said)
            for room in self._rooms.values():
                await room.wait_idle()
            if posts == len(self._beats[-1].said):
                return

    def _person(self, name: str) -> str:
        """Their actor id. Somebody who has an agent's name is still somebody else."""
        actor_id = f"person:{name}" if name in self._numbers else name
        is_bot = name in self._scene.setting.bots
        self._actors[actor_id] = Actor(display_name=name, kind="bot" if is_bot else "human")
        return actor_id

    def _message(self, event_id: str, author: str, text: str, target: str | None) -> Message:
        called = {name.casefold() for name in _AT_NAME.findall(text)}
        return Message(
            id=event_id,
            author_id=author,
            text=text,
            timestamp=timestamp_of(time.time() + self._skipped_seconds),
            reply_to_event_id=target,
            mentioned_actor_ids=tuple(
                id for id, who in self._actors.items() if str(who.display_name).casefold() in called
            ),
            mentions_room=not called.isdisjoint(("everyone", "here")),
        )

    def _note_turn(self, turn: TurnRecord) -> None:
        if turn.room != self._place.id:
            return
        number = self._numbers[turn.agent]
        if turn.action_kind == "wait" and (manners := self._players[number - 1].manners):
            due = trio.current_time() + manners.wait_seconds + manners.settle_seconds + 0.5
            self._asked_again_at = max(self._asked_again_at, due)
        self._beats[-1].turns.append(
            TurnTaken(
                agent=number,
                outcome=turn.outcome,
                detail="; ".join(turn.reasons) if turn.disposition == "ERROR" else turn.detail,
                disposition=turn.disposition,
                woke=turn.wake_source is not None,
                action=turn.action_kind,
                tokens=turn.input_tokens + turn.output_tokens,
            )
        )
