"""A provider's URL, reached through its official SDK with no ambient settings."""

import importlib
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from operator import attrgetter
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import trio
from attrs import field, frozen

from nunchi_actors.processes import without_secrets
from nunchi_actors.rules.hosts import is_loopback
from nunchi_actors.rules.text import visible

from .payloads import decoded, objects
from .refusals import ModelError, Refusal
from .retries import Transient

if TYPE_CHECKING:
    import httpx2

SdkCall = Callable[[Any], Awaitable["httpx2.Response"]]
Events = list[dict[str, Any]]  # Of a stream, which some gateways send although we ask for none.
DONE = {"type": "[DONE]"}  # Stands for the mark that ends an OpenAI stream, which is no JSON.

_CLOSE_SECONDS = 5
_EVENT_STREAM = re.compile(rb"\s*(data|event|id|retry|):")  # Their content type is often wrong.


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


@frozen
class Sdk:
    """How to reach one provider's official client, which is imported only when it is needed."""

    module: str
    client_class: str
    resource: str  # The attribute that has `create`.
    options: Mapping[str, Any] = field(factory=dict)


class Endpoint:
    """Makes an SDK's calls to one server, over one connection pool while `serve` runs.

    At other times each call has a connection of its own.
    """

    def __init__(
        self,
        sdk: Sdk,
        base_url: str,
        query: str,
        *,
        headers: Mapping[str, str],
        secrets: Iterable[str],
        idle_connections: int,
    ) -> None:
        self._sdk = sdk
        self._base_url = base_url
        self._query = query
        self._headers = headers
        self._secrets = [form for secret in secrets for form in (secret, json.dumps(secret)[1:-1])]
        self._idle_connections = idle_connections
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

    async def call(self, request: SdkCall) -> dict[str, Any] | Events | Refusal:
        """Give `request` the SDK's client, and return the JSON, the events or the refusal.

        The JSON is left plain, because compatible servers stray from the SDKs' types. Without a
        readable response, this raises `Transient`, or `ModelError` if asking again is of no use.
        """
        if self._pooled:
            return self._read(await self._send(request, self._pooled[0]))
        async with self._own_client() as client:
            return self._read(await self._send(request, client))

    def _refusal(self, status: int, text: str, headers: Mapping[str, str]) -> Refusal:
        """Read an error response, without any secret of ours that it repeats."""
        text = without_secrets(text.replace("\\/", "/"), self._secrets)
        return Refusal.read(status, text, headers)

    async def _send(self, request: SdkCall, client: Any) -> "httpx2.Response":
        import httpx2

        from .http_client import is_lasting

        sdk = importlib.import_module(self._sdk.module)
        try:
            response = await request(client)
            await response.aread()
        except sdk.APIStatusError as error:
            response = error.response
        except (sdk.APIConnectionError, httpx2.HTTPError) as error:
            cause = visible(without_secrets(_root_cause(error), self._secrets))
            failure = ModelError("unreachable", f"no answer from {self.server}: {cause}")
            raise (failure if is_lasting(error) else Transient(failure)) from None
        return response

    def _read(self, response: "httpx2.Response") -> dict[str, Any] | Events | Refusal:
        if not response.is_success:
            return self._refusal(response.status_code, response.text, response.headers)
        is_stream = _EVENT_STREAM.match(response.content)
        documents = _events(response.content) if is_stream else [decoded(response.content)]
        if not (found := objects(documents)):
            cause = f"{self.server} did not answer with a JSON object"
            if is_stream or response.content.lstrip()[:1] in (b"", b"{"):  # It broke off.
                raise Transient(ModelError("provider-error", cause))
            raise ModelError("provider-error", cause)
        if failure := next((document for document in found if document.get("error")), None):
            text = json.dumps(failure) if is_stream else response.text
            return self._refusal(response.status_code, text, response.headers)
        return found if is_stream else found[0]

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

        client = getattr(importlib.import_module(self._sdk.module), self._sdk.client_class)(
            api_key="unused",  # Or the SDK looks for one. The HTTP client sends the real key.
            base_url=self._base_url,
            max_retries=0,  # Ours share a wait among rooms, know the deadline and are noted.
            timeout=TIMEOUT,
            http_client=http_client(
                self._base_url,
                self._query,
                self._headers,
                use_proxies=not self.is_local,
                idle_connections=self._idle_connections,
            ),
            **self._sdk.options,
        )
        attrgetter(self._sdk.resource)(client)  # Its first use imports it, which blocks.
        return client


def _events(body: bytes) -> list[object]:
    """Return the JSON of each server-sent event."""
    import httpx2

    stream = httpx2.Response(
        200,
        headers={"content-type": "text/event-stream"},
        content=body + b"\n\n",  # The last event may lack its ending.
        request=httpx2.Request("POST", ""),
    )
    texts = (event.data for event in httpx2.EventSource(stream, max_event_size=None))
    return [DONE if text.strip() == "[DONE]" else decoded(text.encode()) for text in texts]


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
