"""A provider's URL, reached through its official SDK with no retries and no ambient settings."""

import importlib
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import trio

from nunchi_actors.errors import BackendError
from nunchi_actors.processes import without_secrets
from nunchi_actors.rules.hosts import is_loopback
from nunchi_actors.rules.text import visible

from .refusals import Refusal

_CLOSE_SECONDS = 5


def url_problem(url: str) -> str | None:
    """Say what is wrong with a base URL, without quoting it: it may hold a password."""
    if " " in url or not url.isprintable():
        return "must hold no space, line break or invisible character"
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        return "must be an http or https URL, such as http://127.0.0.1:8080/v1"
    return "must hold no user name or password" if "@" in parts.netloc else None


def is_local(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


class Endpoint:
    """Posts requests to one server, over one connection pool while `serve` runs.

    At other times each request has a connection of its own.
    """

    def __init__(
        self,
        client_class: str,
        base_url: str,
        *,
        api_key: str | None,
        credentials: Mapping[str, str],
        **client_options: Any,
    ) -> None:
        self._sdk_name, _, self._class_name = client_class.partition(".")
        self._base_url = base_url
        self._secrets = [api_key, json.dumps(api_key)[1:-1]] if api_key else []
        self._credentials = credentials
        self._client_options = client_options
        self._pooled: list[Any] = []  # One for each agent or runtime that serves this endpoint.
        self.is_local = is_local(base_url)
        self.server = visible(urlsplit(base_url).netloc)

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with self._own_client() as client:
            self._pooled.append(client)
            try:
                task_status.started()
                await trio.sleep_forever()
            finally:
                self._pooled.remove(client)

    async def post(self, path: str, body: Mapping[str, Any]) -> dict[str, Any] | Refusal:
        """Post the body. The response is plain JSON, as compatible servers stray from the types."""
        if self._pooled:
            return await self._post(self._pooled[0], path, body)
        async with self._own_client() as client:
            return await self._post(client, path, body)

    async def _post(
        self, client: Any, path: str, body: Mapping[str, Any]
    ) -> dict[str, Any] | Refusal:
        import httpx2

        sdk = importlib.import_module(self._sdk_name)
        try:
            response = await client.post(path, body=body, cast_to=httpx2.Response)
        except sdk.APIStatusError as error:
            response = error.response
        except (sdk.APIError, httpx2.HTTPError) as error:
            cause = visible(without_secrets(_root_cause(error), self._secrets))
            raise BackendError("unreachable", f"no answer from {self.server}: {cause}") from None
        if response.is_success:
            try:
                document = json.loads(response.content)
            except (ValueError, RecursionError):
                document = None
            if not isinstance(document, dict):
                detail = f"{self.server} did not answer with a JSON object; check base_url"
                raise BackendError("provider-error", detail)
            if not document.get("error"):
                return document
        text = without_secrets(response.text.replace("\\/", "/"), self._secrets)
        return Refusal.read(response.status_code, text, response.headers)

    @asynccontextmanager
    async def _own_client(self) -> AsyncIterator[Any]:
        # An abandoned client has opened no connection, so it needs no closing.
        client = await trio.to_thread.run_sync(self._new_client, abandon_on_cancel=True)
        try:
            yield client
        finally:
            with trio.move_on_after(_CLOSE_SECONDS, shield=True):
                await client.close()

    def _new_client(self) -> Any:
        from .http_client import TIMEOUT, http_client

        return getattr(importlib.import_module(self._sdk_name), self._class_name)(
            api_key="unused",  # Or the SDK looks for one. The HTTP client sends the real key.
            base_url=self._base_url,
            max_retries=0,
            timeout=TIMEOUT,
            http_client=http_client(
                self._base_url, self._credentials, use_proxies=not self.is_local
            ),
            **self._client_options,
        )


def _root_cause(error: BaseException) -> str:
    """The innermost message. The outer ones say little more than "Connection error"."""
    words = type(error).__name__
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, trio.Cancelled):
        words = str(cause) or words
        if isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        else:
            cause = cause.__cause__ or cause.__context__
    return words
