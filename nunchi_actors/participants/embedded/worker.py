"""Our side of the model's process. The model's calls block, so only a kill can cancel one."""

import json
import logging
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import trio

from nunchi_actors.errors import BackendError
from nunchi_actors.processes import Running, open_program, run_program
from nunchi_actors.rules.text import shorten, visible

_LABEL = "the embedded model"
# -P keeps the script's neighbours from shadowing the libraries that it imports.
_SCRIPT = (sys.executable, "-P", str(Path(__file__).with_name("script.py")))


async def locate(model: str, env: Mapping[str, str]) -> str | None:
    """The folder of a model that is already on this machine. It needs no network."""
    if await trio.Path(model).is_dir():
        return model
    argv = [*_SCRIPT, "locate", model]
    completed = await run_program(argv, env=env, label=_LABEL, stderr_level=logging.DEBUG)
    failure = f"{visible(model)} is neither a folder nor the name of a model on Hugging Face"
    folder: str | None = _read(completed.stdout, "model-not-found", failure)["folder"]
    return folder


async def download(model: str, env: Mapping[str, str]) -> str:
    """Fetch a model from the hub, with a progress bar on our standard error."""
    argv = [*_SCRIPT, "download", model]
    completed = await run_program(argv, env=env, label=_LABEL, stderr_level=None)
    failure = (
        f"{visible(model)} could not be downloaded. Check its name and the connection to "
        "huggingface.co, or set `model` to a folder that holds it"
    )
    return str(_read(completed.stdout, "download-failed", failure)["folder"])


def _read(line: bytes, code: str, failure: str) -> dict[str, Any]:
    answer: dict[str, Any] = json.loads(line)
    if "error" in answer:
        cause = shorten(visible(" ".join(answer["error"].split())), 300)
        raise BackendError(code, f"{failure} ({cause})")
    return answer


class Worker:
    """One life of the process. It takes one question at a time."""

    def __init__(self, folder: str, env: Mapping[str, str]) -> None:
        self._folder = folder
        self._env = env
        self._scope = trio.CancelScope()
        self._settled = trio.Event()  # The model is loaded, or never will be.
        self._ended = trio.Event()
        self._running: Running | None = None
        self._failure = BackendError("program-failed", f"{_LABEL} was stopped")

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    async def run(self) -> None:
        argv = [*_SCRIPT, "serve", self._folder]
        try:
            with self._scope:
                async with open_program(
                    argv, env=self._env, label=_LABEL, stderr_level=logging.DEBUG
                ) as running:
                    if line := await running.receive_line():
                        _read(line, "model-failed", f"{visible(self._folder)} could not be loaded")
                        self._running = running
                        self._settled.set()
                    await running.wait()
                self._failure = running.completed().failure(_LABEL)
        except BackendError as error:
            self._failure = error
        finally:
            self._ended.set()
            self._settled.set()

    async def ask(self, request: Mapping[str, Any]) -> dict[str, Any]:
        await self._settled.wait()  # A cancel here spares the process: it has not been asked yet.
        try:
            if self._running and not self.has_ended:
                await self._running.send(json.dumps(request).encode() + b"\n")
                if (line := await self._running.receive_line()).endswith(b"\n"):
                    return _read(line, "model-failed", f"{_LABEL} failed")
        except trio.ClosedResourceError:
            pass  # It died, and `run` noticed first.
        except BaseException:
            self._scope.cancel()
            with trio.CancelScope(shield=True):  # Bounded by `open_program`.
                await self._ended.wait()
            raise
        await self._ended.wait()
        raise self._failure
