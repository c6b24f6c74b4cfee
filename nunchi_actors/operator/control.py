"""The control socket: how `status`, `stop` and `approve` reach a running process.

Whoever can talk to it is `local:operator`.
"""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import trio

from nunchi_actors.ports import Transport
from nunchi_actors.runtime import Runtime

from .address import SOCKET_NAME
from .requests import CheckRoom, Operator, read_request
from .sockets import RequestSocket

MAX_REQUEST_BYTES = 16 * 1024


class ControlSocket(RequestSocket):
    """Start it with `await runtime.start_service("control", ControlSocket(runtime, directory))`.

    The directory must be the runtime's own. With `agent_ids`, a request that names another agent
    is refused, and so is a room that `check_room` refuses. `status` is not healthy until each of
    `transports` has been attached.
    """

    def __init__(
        self,
        runtime: Runtime,
        state_directory: str | os.PathLike[str],
        agent_ids: Collection[str] | None = None,
        *,
        transports: Sequence[Transport] = (),
        check_room: CheckRoom | None = None,
    ) -> None:
        super().__init__(
            Path(state_directory) / SOCKET_NAME,
            self._perform,
            max_request_bytes=MAX_REQUEST_BYTES,
            serves="status, stop and approve",
        )
        self._operator = Operator("the local operator", runtime, agent_ids, transports, check_room)

    async def _perform(self, document: object, _: trio.SocketStream) -> Any:
        return await self._operator.perform(read_request(document))
