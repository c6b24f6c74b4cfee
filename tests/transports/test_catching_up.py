"""Catching up on a platform whose ids have no order, and on one that keeps no history."""

from attrs import define, field

from nunchi_actors.contract import Message
from nunchi_actors.transports.common.receiving import CatchUp, Heard, PastMessage


@define
class Room:
    held: list  # Newest first.
    log: list = field(factory=list)

    async def newest_message_id(self):
        return next(iter(self.held), None)

    async def message_ids(self, count):
        return self.held[:count]

    def gap(self, reason):
        self.log.append(("gap", reason))

    def cancel(self, *, is_outage):
        assert is_outage

    def answer_missed(self, event_ids):
        pass

    async def observe(self, event, *, context_only, **_):
        self.log.append(("context" if context_only else "news", event.id))

    async def edit(self, message, **_):
        self.log.append(("edit", message.id))

    async def delete(self, event_id):
        self.log.append(("delete", event_id))


@define
class OpaqueHistory:
    page: list
    edited: tuple = ()
    live: tuple = ()
    count: int = 50

    async def latest(self, newest_id, held):
        heard = {id: Heard(Message(id=id, author_id="zoe", text="hi")) for id in self.page}
        return [PastMessage(id, heard[id], id in self.edited) for id in self.page]

    def place_of(self, event_id):
        return self.page.index(event_id) if event_id in self.page else -1

    def waiting_ids(self, *, edits):
        return () if edits else self.live

    def copies_of(self, event_id):
        return ()


async def caught_up(room, history):
    catch_up = CatchUp()
    catch_up.begin_session("restarted")
    for _ in range(2):
        await catch_up.ensure("room", room, history)
    return room.log


async def test_without_a_history_the_gap_is_recorded_once():
    assert await caught_up(Room(["$a"]), None) == [("gap", "restarted")]
    assert await caught_up(Room([]), None) == []


async def test_the_page_gives_the_order_and_what_is_heard_live_stays_news(autojump_clock):
    history = OpaqueHistory(["$z", "$m", "$b", "$y", "$a", "$x"], edited=["$z"], live=["$a"])
    assert await caught_up(Room(["$m", "$z", "$older"]), history) == [
        ("gap", "restarted"),
        ("edit", "$z"),
        ("context", "$b"),
        ("context", "$y"),
    ]


async def test_a_gap_longer_than_the_page_deletes_nothing(autojump_clock):
    log = await caught_up(Room(["$old"]), OpaqueHistory(["$b", "$a"]))
    assert log[1:] == [("context", "$b"), ("context", "$a")]
