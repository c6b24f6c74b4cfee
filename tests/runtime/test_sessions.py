"""What ends a stored session, or makes it see a message again."""

import pytest
import trio

import nunchi_actors as nunchi


class Remembering:
    """A participant whose sessions are sets of the texts that they were shown."""

    def __init__(self):
        self.sessions, self.looks, self.while_composing = {}, [], None

    async def __call__(self, turn):
        old = turn.session
        seen = set(self.sessions[old.id]) if old else set()
        seen |= {e.text for e in turn.wake.events if not (old and e.id in old.shown_event_ids)}
        self.looks.append(seen)
        turn.fork(name := f"s{len(self.looks)}", "same", resumed=bool(old))
        self.sessions[name] = seen
        if interruption := self.while_composing:
            self.while_composing = None
            await interruption()
        return nunchi.Say(text="ok")

    def discard(self, session_id):
        self.sessions.pop(session_id, None)

    def keep_only(self, session_ids):
        self.sessions = {id: seen for id, seen in self.sessions.items() if id in session_ids}


@pytest.mark.parametrize("change", ["delete", "edit"])
async def test_a_second_look_sees_a_change(autojump_clock, scene, tmp_path, change):
    async def interrupt():
        edited = nunchi.Message(id="m0", author_id="zoe", text="new")
        await (scene.room.delete("m0") if change == "delete" else scene.room.edit(edited))
        await scene.say("m2")

    agent = Remembering()
    async with scene.open(tmp_path, participant=agent, manners=nunchi.Manners()):
        await scene.turn("m0", "old")
        agent.while_composing = interrupt
        await scene.turn("m1")
    assert scene.outcomes == ["sent", "sent"]
    assert list(agent.sessions) == ["s3"] * (change == "edit")  # The draft may quote the deleted.
    assert ("old" not in agent.looks[2]) if change == "delete" else ("new" in agent.looks[2])
    with nunchi.open_reader(tmp_path) as reader:
        notes = [note.kind for note in reader.explain("m1").turns[0].notes]
    assert notes == ["new-session"] * (change == "delete")


async def test_an_unused_session_expires_during_the_run(autojump_clock, scene, tmp_path):
    agent = Remembering()
    async with scene.open(tmp_path, participant=agent, retention_days=1):
        await scene.turn("m1", "old")
        await trio.sleep(86_400 * 1.2)
        assert agent.sessions == {}
        await scene.turn("m2", "new")
    assert agent.looks[1] == {"new"}
