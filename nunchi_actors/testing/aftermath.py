"""After the scenario and the fault: is every room still well, and does it then go to rest?"""

import trio

from nunchi_actors.contract import Message
from nunchi_actors.errors import RoomUnavailable
from nunchi_actors.ports import Room

from .scheduling import all_tasks
from .watched_room import WatchedRoom
from .world import World

_PROBE_ID = "is-anybody-there"  # The event that asks a room for its next turn.
_BAD_OUTCOMES = (None, "cancelled", "timed-out", "error", "unknown", "failed", "unavailable")


def check_expectations(world: World) -> None:
    for room, expected in world.expectations:
        if (outcomes := tuple(turn.outcome for turn in world.turns(room))) != expected:
            world.history.problem(f"expectation: {room} had {outcomes}, and not {expected}")


async def check_next_turn(world: World) -> None:
    if world.runtime.statistics().pauses:
        await world.runtime.resume()
    rooms = list(world.runtime.rooms.values())
    for room in rooms:
        try:
            handle = await _seated(world, room)
            await handle.observe(Message(id=_PROBE_ID, author_id="sam", text="Is anybody there?"))
        except RoomUnavailable as error:
            world.history.problem(f"no next turn: {room.key} is unavailable: {error}")
    await world.quiet()
    for room in rooms:
        records = (r for r in world.turns(room.key.room) if r.agent == room.key.agent)
        turn = next((r for r in records if _PROBE_ID in r.new_event_ids), None)
        if turn is None or turn.outcome in _BAD_OUTCOMES:
            fate = f"ended as {turn.outcome}: {turn.detail}" if turn else "never began"
            world.history.problem(f"no next turn: that of {room.key} {fate}")


async def _seated(world: World, room: WatchedRoom) -> Room:
    if not room.has_left:
        return room
    return await world.runtime.join(
        room.agent, room=room.place, send=room.send, actor_id=room.actor_id
    )


async def check_rooms_go_dormant(world: World) -> None:
    """A ticket that nobody released, or a task that nobody stopped, keeps a room awake."""
    longest = 0.0
    for agent in world.journal.agents.values():
        waits = agent.manners.wait_seconds if agent.manners else 0
        approvals = agent.authorization.approval_seconds if agent.authorization else 0
        longest = max(longest, agent.limits.dormant_after_seconds + waits + approvals)
    await trio.sleep(2 * longest + 1)
    for room in world.runtime.statistics().rooms:
        world.history.problem(f"leak: {room.agent} in {room.room} holds {room.tickets} tickets")
    if world.runtime.approvals():
        world.history.problem("leak: a proposal waits beyond its expiry")
    if any(task.name == "room" for task in all_tasks()):
        world.history.problem("leak: a room that is at rest still has tasks")
