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

from tests.support.command import Cli, wait_until
from tests.support.needs import ROOT, need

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
