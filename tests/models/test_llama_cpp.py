"""The installed command against a real llama.cpp server, which .ci/install-llama provides."""

import os
import re
import shutil
import socket
import subprocess
from importlib.util import find_spec
from pathlib import Path

import httpx2
import pytest

from nunchi_actors.errors import BackendError
from nunchi_actors.models.functions import native_tools
from nunchi_actors.models.openai_chat import OpenAIChat
from nunchi_actors.models.prompts import participant_data
from nunchi_actors.models.question import Question
from nunchi_actors.models.schemas import action_schema
from tests.support.command import Cli, wait_until
from tests.support.needs import ROOT, need
from tests.support.turns import turn_with

pytestmark = pytest.mark.heavy

KEY = "key-for-this-test"
CONFIGURATION = """
state_directory = "state"

[[agents]]
id = "vigil"
transport = {{ kind = "stdio" }}
attention = {{ {model}, suppression_enabled = false }}
participant = {{ {model} }}
"""
CONVERSATION = """
state_directory = "state"

[[agents]]
id = "vigil"
transport = {{ kind = "stdio" }}
attention = {{ kind = "off" }}
manners = {{ settle_seconds = 0.5 }}

[agents.participant]
kind = "openai"
model = "smol"
base_url = "{base_url}"
api_key_env = "KEY"
timeout_seconds = 600

# A model this small rambles on to any cap, so the grammar holds it to one short message.
[agents.participant.extra_body.response_format.json_schema.schema]
type = "object"
required = ["kind", "text"]
additionalProperties = false
properties.kind.const = "message"
properties.text = {{ type = "string", pattern = "^[A-Z][a-z]{{1,8}}[.]$" }}

[agents.participant.extra_body.response_format]
type = "json_schema"
"""


@pytest.fixture(scope="module")
def base_url(tmp_path_factory):
    program = shutil.which(
        os.environ.get("NUNCHI_LLAMA_SERVER", ROOT / ".tools/llama/bin/llama-server")
    )
    need(program and find_spec("gguf"), "needs .ci/install-llama and the gguf package")
    from huggingface_hub import snapshot_download

    from tests.support.gguf_file import write_gguf

    files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    model = tmp_path_factory.mktemp("llama") / "model.gguf"
    write_gguf(Path(folder), model)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --api-key {KEY} -c 4096 -np 1 -t 1 --temp 0"
    options += " --cache-reuse 32"  # The window slides, and most of it need not be read again.
    with subprocess.Popen([program, "-m", model, *options.split()], env={}) as server:
        try:
            wait_until(lambda: server.poll() is not None or is_healthy(port))
            assert server.poll() is None
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
            model.unlink()


def is_healthy(port):
    try:
        return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx2.TransportError:
        return False


@pytest.mark.slow
def test_the_server_takes_both_schemas_and_its_answers_parse(base_url, tmp_path):
    cli = Cli(tmp_path, KEY=KEY)
    model = (
        f'kind = "openai", model = "smol", base_url = "{base_url}", api_key_env = "KEY",'
        " max_tokens = 160, timeout_seconds = 600"
    )
    cli.configure(CONFIGURATION.format(model=model))
    with cli.start("run") as process:
        process.send({"author": "zoe", "text": "vigil, what is the capital of France?"})
        process.close_input()
        process.popen.wait()
        done = process.wait()
    # A model this small decides at random and may ramble to the cap. Nothing else may go wrong.
    assert not re.search("refuses|provider-error|unauthorized|malformed-output", done.stderr)
    turn = cli.turns()[0]
    assert turn["participant_output_tokens"] > 0
    assert turn.get("attention_output_tokens") or "cut-off" in done.stderr
    cli.run("verify")


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_4096_tokens_hold_60_messages_with_a_long_paste_and_lose_no_turn(base_url, tmp_path):
    log = "".join(
        f"09:{n % 60:02}:07 ERROR worker-{n} failed at app.py:{n * 7}\n" for n in range(310)
    )
    said = [f"build {n} is done" if n % 3 < 2 else "vigil, what is next?" for n in range(45)]
    said[32] = f"{log}vigil, what went wrong here?"
    assert len(said[32]) > 14_000
    lines = [{"id": f"m{n}", "author": "zoe", "text": text} for n, text in enumerate(said)]
    cli = Cli(tmp_path, KEY=KEY)
    cli.configure(CONVERSATION.format(base_url=base_url))
    with cli.start("run") as process:
        for asked in range(15):  # Two remarks, a question and its answer.
            process.send(*lines[3 * asked : 3 * asked + 3])
            process.wait_for(lambda asked=asked: len(process.rows) > asked)
        done = process.finish()
    assert {turn["outcome"] for turn in cli.turns()} == {"sent"}
    assert cli.run("verify", "--json").rows[0]["events"] >= 60
    assert done.stderr.count("takes about 4096 tokens") == 1
    assert "shrunk" in cli.run("why", "m32").stdout


async def test_the_server_takes_native_tools_beside_the_whole_schema(base_url):
    turn = turn_with(can_search=True)
    question = Question(
        system="Answer.",
        data=participant_data(turn),
        schema_name="action",
        schema_for=action_schema,
        tools=native_tools(turn),
    )
    model = OpenAIChat("smol", base_url=base_url, api_key=KEY, max_tokens=4)
    with pytest.raises(BackendError, match="cut-off"):
        await model.ask(question, turn.spend, turn.note)
    assert turn.services.notes == []
