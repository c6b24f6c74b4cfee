"""The control socket: how `status`, `stop` and `approve` reach a running process.

Whoever can talk to it is `local:operator`. So it has mode 0600 inside the state directory, and
the kernel's word on each peer's user is checked as well.
"""

import json
import logging
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio

from nunchi_actors.errors import NunchiError, describe
from nunchi_actors.runtime import Runtime

from .address import SOCKET_NAME, peer_uid, socket_address
from .client import ControlError
from .requests import perform, read_request

logger = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 16 * 1024
MAX_CONNECTIONS = 64
TALK_SECONDS = 10.0  # For a client to send its request, and again to take the answer.

_CHANGES = frozenset({"stop", "pause", "resume", "approve", "deny"})


class ControlSocket:
    """Start it with `await runtime.start_service("control", ControlSocket(runtime, directory))`.

    The directory must be the runtime's own, whose lock shows that any socket there is stale.
    With `agent_ids`, a request that names another agent is refused.
    """

    def __init__(
        self,
        runtime: Runtime,
        state_directory: str | os.PathLike[str],
        agent_ids: Collection[str] | None = None,
    ) -> None:
        self._runtime = runtime
        self._path = Path(state_directory).absolute() / SOCKET_NAME
        self._agent_ids = agent_ids
        self._connections = trio.Semaphore(MAX_CONNECTIONS)

    async def serve(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        with trio.socket.socket(trio.socket.AF_UNIX) as listening:
            try:
                try:
                    await self._listen(listening)
                except OSError as error:  # Some file systems hold no sockets.
                    cause = f"{self._path} cannot be opened ({error.strerror})"
                    logger.warning("status, stop and approve will not work: %s", cause)
                    task_status.started()
                    await trio.sleep_forever()
                task_status.started()
                await trio.serve_listeners(self._attend, [trio.SocketListener(listening)])
            finally:
                self._remove()

    async def _listen(self, listening: trio.socket.SocketType) -> None:
        self._remove()
        with socket_address(self._path.parent) as address:
            await listening.bind(address)
        self._path.chmod(0o600)  # Nobody can connect before `listen`.
        listening.listen(MAX_CONNECTIONS)

    def _remove(self) -> None:
        with suppress(OSError):
            if self._path.is_socket():
                self._path.unlink()

    async def _attend(self, stream: trio.SocketStream) -> None:
        with suppress(trio.BrokenResourceError, trio.TooSlowError):
            try:
                answer = json.dumps({"result": await self._answer(stream)})
            except (trio.BrokenResourceError, trio.TooSlowError):
                raise
            except Exception as error:
                # Crashing would spend the restart budget, and so let a request end the runtime.
                if not isinstance(error, NunchiError):
                    logger.exception("a control request failed")
                answer = json.dumps({"error": describe(error)})
            with trio.fail_after(TALK_SECONDS):
                await stream.send_all(f"{answer}\n".encode())

    async def _answer(self, stream: trio.SocketStream) -> Any:
        if peer_uid(stream.socket) != os.geteuid():
            raise ControlError("only the user that runs the process may control it")
        if not self._connections.value:
            raise ControlError(f"{MAX_CONNECTIONS} requests are already open; try again")
        self._connections.acquire_nowait()
        try:
            with trio.fail_after(TALK_SECONDS):
                request = read_request(await _receive_document(stream))
            if request.command in _CHANGES:
                target = request.id or f"{request.agent or 'all'} in {request.room or 'all rooms'}"
                logger.info("the local operator asks to %s %s", request.command, target)
            return await perform(request, self._runtime, self._agent_ids)
        finally:
            self._connections.release()


async def _receive_document(stream: trio.SocketStream) -> object:
    line = b""
    while b"\n" not in line and (chunk := await stream.receive_some()):
        line += chunk
        if len(line) > MAX_REQUEST_BYTES:
            raise ControlError(f"the request is over the limit of {MAX_REQUEST_BYTES:,} bytes")
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        raise ControlError("the request must be one line of JSON") from None
