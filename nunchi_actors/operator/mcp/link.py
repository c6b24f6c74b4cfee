"""The MCP server's link to the running process, which may start later, stop and come back."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import trio

from nunchi_actors.operator.address import socket_address
from nunchi_actors.operator.errors import ControlError
from nunchi_actors.operator.sockets import Documents, send_document

from . import SOCKET_NAME

_RETRY_SECONDS = 1.0
_ATTACH_SECONDS = 10.0
_MAX_ANSWER_BYTES = 64 * 1024 * 1024
_BROKEN = (OSError, trio.BrokenResourceError, trio.TooSlowError)


class Unanswered(ControlError):
    """Unlike a refusal, the call may have had its effect."""


class Link:
    def __init__(self, state_directory: Path, agent_id: str) -> None:
        self._directory = state_directory
        self._agent_id = agent_id
        self._token: str | None = None
        self._problem = "the running process has not answered yet"
        self._tried = trio.lowlevel.ParkingLot()
        self._pause = trio.CancelScope()

    async def stay_attached(self, on_wake: Callable[[Mapping[str, Any]], Awaitable[None]]) -> None:
        while True:
            try:
                async with self._request({"attend": self._agent_id}) as (self._token, wakes):
                    self._tried.unpark_all()
                    while True:
                        await on_wake(await wakes.receive())
            except ControlError as error:
                self._token, self._problem = None, str(error)
            self._tried.unpark_all()
            with trio.move_on_after(_RETRY_SECONDS) as self._pause:
                await trio.sleep_forever()

    async def call(self, tool: str, arguments: Mapping[str, Any]) -> Any:
        """Raises `ControlError` with the reason for a refusal, or `Unanswered`."""
        if self._token is None:
            self._pause.cancel()
            with trio.move_on_after(_ATTACH_SECONDS):
                await self._tried.park()
        if self._token is None:
            raise ControlError(self._problem)
        request = {"client": self._token, "tool": tool, "arguments": arguments}
        async with self._request(request) as (result, _):
            return result

    @asynccontextmanager
    async def _request(self, request: object) -> AsyncIterator[tuple[Any, Documents]]:
        try:
            with socket_address(self._directory, SOCKET_NAME) as address:
                stream = await trio.open_unix_socket(address)
        except OSError:
            raise ControlError(
                f"nothing is running in {self._directory}; start `nunchi-trio run` first"
            ) from None
        async with stream:
            answers = Documents(stream, _MAX_ANSWER_BYTES)
            with suppress(*_BROKEN):  # A refusal may come before the request is read.
                await send_document(stream, request)
            try:
                answer = await answers.receive()
            except (ControlError, *_BROKEN):
                raise Unanswered("the running process went away before it answered") from None
            if "error" in answer:
                raise ControlError(answer["error"])
            try:
                yield answer["result"], answers
            except (ControlError, *_BROKEN):
                raise ControlError("the running process went away") from None
