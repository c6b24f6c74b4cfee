"""Both real capabilities, with and without an approval, under a fault at each scheduler step."""

import os

import httpx2
import pytest
import trio

from nunchi_actors import Attachment, Say
from nunchi_actors.capabilities.budget import BudgetStatistics
from nunchi_actors.capabilities.fetching import Fetcher
from nunchi_actors.capabilities.saving import attachment_save
from nunchi_actors.capabilities.workspace import Workspace, file_write
from nunchi_actors.testing import (
    ScriptedParticipant,
    ScriptedTransport,
    message,
    permit,
    scripted_agent,
    sweep,
)
from tests.privileged.bench import SAVE, WRITE, files_in, proposal

EVERY = 1 if os.environ.get("NUNCHI_FULL_SWEEP") else 30
MEDIA_HOST = "https://media.invalid"  # Never contacted: the transport below answers.
PROPOSALS = {WRITE: proposal(), SAVE: proposal(capability=SAVE, event_id="m1")}


async def slowly(request):
    async def body():
        for piece in (b"hel", b"lo\n"):
            await trio.lowlevel.checkpoint()
            yield piece

    await trio.lowlevel.checkpoint()
    return httpx2.Response(200, content=body())


@pytest.mark.parametrize("needs_approval", [False, True], ids=["direct", "approved"])
@pytest.mark.parametrize("capability", PROPOSALS)
def test_a_file_exists_exactly_when_the_journal_says(capability, needs_approval, monkeypatch):
    async def propose(turn):
        return Say("done") if turn.result else PROPOSALS[capability]

    async def scenario(world):
        root = world.directory / "workspace"
        workspace = Workspace(root, threaded=False)
        fetcher = Fetcher(transport=lambda: httpx2.MockTransport(slowly))

        @world.invariant
        def the_file_is_whole_or_absent_and_nothing_stays_reserved():
            outcomes = [t.outcome for t in world.turns("ops") if t.action_kind == "privileged"]
            assert fetcher.statistics() == BudgetStatistics(0, 0)
            if "sent" in outcomes:
                assert files_in(root) == {"notes/a.md": b"hello\n"}
            elif "unknown" in outcomes:
                assert files_in(root) in ({}, {"notes/a.md": b"hello\n"})
            else:
                assert list(root.iterdir()) == [], outcomes

        offered = file_write(workspace), attachment_save(workspace, fetcher)
        authorization = permit(world.directory, *offered, needs_approval=needs_approval)
        agent = scripted_agent(ScriptedParticipant({"m1": propose}), authorization=authorization)
        chat = ScriptedTransport(agent)
        chat.media_hosts = frozenset([MEDIA_HOST])
        await world.runtime.attach(chat)
        attachment = Attachment(id="1", name="a.md", url=f"{MEDIA_HOST}/a.md")
        await chat.room("ops").observe(message("m1"), attachments=[attachment])
        if needs_approval and (approval := await world.approval()):
            await world.runtime.approve(approval.id)
        world.expect("ops", *["sent"] * (1 + needs_approval))

    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # It only takes time here.
    print(sweep(scenario, seeds=1, every=EVERY))
