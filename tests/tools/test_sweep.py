"""A look-up and then an approved act on a real server, under a fault at each scheduler step."""

import trio

from nunchi_actors import Propose, Resource, Say
from nunchi_actors.testing import (
    ScriptedParticipant,
    ScriptedTransport,
    message,
    permit,
    scripted_agent,
    sweep,
)
from nunchi_actors.tools import McpServer
from tests.sweep.sizes import IS_FULL
from tests.tools.bench import PATIENT, calls, listening


def test_an_act_reaches_the_server_exactly_when_the_journal_says(tmp_path):
    async def scenario(world):
        keys = {"read": ["echo"], "act": ["createIssue"], **PATIENT}
        server = McpServer(name="u", url=url, token="sesame", **keys)
        before = calls(tmp_path).count("createIssue")

        async def speak(turn):
            if turn.result:
                return Say("done")
            found = await server.look_up("u.echo", {"text": "a"})
            return Propose(
                origin_event_id="m1",
                capability="u.createissue",
                resource=Resource(kind="tool", id="u.createissue"),
                operation={"text": found.text},
            )

        @world.invariant
        def it_is_called_once_or_never():
            outcomes = [t.outcome for t in world.turns("ops") if t.action_kind == "privileged"]
            expected = {1} if "sent" in outcomes else {0, 1} if "unknown" in outcomes else {0}
            assert calls(tmp_path).count("createIssue") - before in expected, outcomes

        await world.runtime.start_service("tools", server)
        authorization = permit(world.directory, *server.capabilities(), needs_approval=True)
        agent = scripted_agent(ScriptedParticipant({"m1": speak}), authorization=authorization)
        chat = ScriptedTransport(agent)
        await world.runtime.attach(chat)
        await chat.room("ops").observe(message("m1"))
        if approval := await world.approval():
            await world.runtime.approve(approval.id)
        world.expect("ops", "sent", "sent")

    with listening(tmp_path, "json") as (url, _):
        trio.run(McpServer(name="u", url=url, token="sesame", **PATIENT).check)  # Until it is up.
        print(sweep(scenario, seeds=1, every=15 if IS_FULL else 60, real_time=True))
