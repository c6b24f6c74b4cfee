"""Claude Code and Codex under `llm_only`."""

import shutil
import ssl
import subprocess

import pytest

from nunchi_actors.journal import open_reader
from tests.agents.bench import holding, turn_for
from tests.agents.provider import open_provider
from tests.agents.seat import seated
from tests.confinement.support import address_of
from tests.support.needs import need

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("bubblewrap")]


async def test_it_takes_turns_and_keeps_its_session(bench, kind, caplog):
    bench.state = bench.home / ".local/state/nunchi-trio"
    bench.provider.will({"kind": "message", "text": "from inside"})
    async with seated(bench, bench.participant(kind, network="llm_only")) as seat:
        assert [await seat.turn("one"), await seat.turn("two")] == ["sent", "silent"]
    assert len(bench.request.prompts) == 2
    assert "from inside" in bench.request.text
    with open_reader(bench.state) as reader:
        (story,) = reader.explain(seat.turns[0].request_id).turns
    notes = {(note.kind, note.detail) for note in story.notes}
    assert notes == {("egress-allow", address_of(bench.provider))}
    assert caplog.messages == []


@pytest.fixture
def secure_provider(bench):
    need(shutil.which("openssl"), "openssl is not installed")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for command in (
        f"{new} -subj /CN=ca -keyout ca.key -out ca.pem",
        f"{new} -subj /CN=server -keyout key.pem -out server.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(command.split(), cwd=bench.home, check=True, capture_output=True)
    for name in ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"):
        bench.environ[name] = str(bench.home / "ca.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(bench.home / "server.pem", bench.home / "key.pem")
    with open_provider(tls) as provider:
        yield provider


async def test_it_reaches_a_provider_over_tls_through_a_tunnel(bench, kind, secure_provider):
    url = secure_provider.url + ("/v1" if kind == "codex" else "")
    await bench.participant(kind, network="llm_only", base_url=url)(turn := turn_for())
    assert len(secure_provider.requests) == 1
    assert set(turn.services.notes) == {("egress-allow", address_of(secure_provider))}


async def test_the_probe_lists_the_allowed_hosts(bench, kind):
    settings = bench.settings(kind, network="llm_only", egress_allowlist=("More.invalid:443",))
    probe = await settings.probe(bench.setup(), "vigil")
    assert probe["participant_allowed_hosts"] == [address_of(bench.provider), "more.invalid:443"]
    assert probe["participant_credential"] == "authenticated"


async def test_of_the_state_directory_it_sees_only_its_own_parts(bench):
    listing = bench.state / "claude-code-participant-config/listing"
    script = f"#!/bin/sh\ncd {bench.state} && find . -type f ! -name listing > {listing}\n"
    participant = bench.participant(
        "claude-code", executable=bench.script(script), network="llm_only"
    )
    async with seated(bench, participant) as seat:
        await seat.turn("one")
    assert [line.rpartition("/")[2] for line in listing.read_text().split()] == ["system-prompt.md"]


async def test_a_link_that_it_plants_leads_our_cleanup_and_copies_nowhere(bench):
    claude, codex = bench.participant("claude-code"), bench.participant("codex")
    await codex(turn := turn_for())
    ((parent, _, _),) = turn.services.forks
    (precious := bench.state / "1.db").write_text("precious")

    login = claude.driver.program.login_directory
    (login / "projects").mkdir(parents=True)
    (login / f"projects/-{claude.driver.program.agent_key}-").symlink_to(bench.state)
    claude.keep_only(())
    assert precious.exists()

    (codex.driver.sessions.rollouts(parent) / "link").symlink_to(precious)
    codex.driver.sessions.create("fork", parent)
    assert [path for path in holding(bench.state, "precious") if not path.is_symlink()] == [
        precious
    ]
