"""What one open page may ask for. Each request has a `ref`, and gets one reply with it."""

import json
from collections.abc import Mapping
from typing import Any

import trio
from attrs import frozen

from nunchi_actors.contract import seconds_of, structure
from nunchi_actors.errors import NunchiError, describe
from nunchi_actors.operator.requests import Operator, read_request
from nunchi_actors.ports import LOCAL_OPERATOR, Approval
from nunchi_actors.runtime import Runtime
from nunchi_actors.transports.lines import BadLine
from nunchi_actors.transports.websocket.peers import Peer

from .audience import Document, tell
from .chat import ChatRoom
from .feed import Feed

MAX_FRAME_SIZE = 64 * 1024
MAX_OPEN_REQUESTS = 32


@frozen(kw_only=True)
class _Saying:
    command: str
    author: str
    text: str
    reply_to: str | None = None


class Visit:
    def __init__(
        self, peer: Peer, is_operator: bool, runtime: Runtime, feed: Feed, chat: ChatRoom | None
    ) -> None:
        self._peer = peer
        self._is_operator = is_operator
        self._runtime = runtime
        self._feed = feed
        self._chat = chat

    async def run(self) -> None:
        async with trio.open_nursery() as self._nursery:
            await self._peer.run(self._take)

    async def _take(self, frame: str | bytes) -> None:
        try:
            fields = json.loads(frame)
            ref = int(fields.pop("ref"))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError):
            problem = 'a request is a JSON object with a number as its "ref"'
            await tell(self._peer, {"type": "reply", "ref": None, "error": problem}).settled.wait()
            return
        # An operator's requests overlap, so that a stop never waits behind a slow approval.
        if self._is_operator and len(self._nursery.child_tasks) < MAX_OPEN_REQUESTS:
            self._nursery.start_soon(self._answer, ref, fields)
        else:
            await self._answer(ref, fields)

    async def _answer(self, ref: int, fields: dict[str, Any]) -> None:
        try:
            answer = {"result": await self._perform(fields)}
        except BadLine as error:
            answer = {"error": str(error)}
        except NunchiError as error:
            answer = {"error": describe(error)}
        self._feed.refresh()
        await tell(self._peer, {"type": "reply", "ref": ref, **answer}).settled.wait()

    async def _perform(self, fields: dict[str, Any]) -> Any:
        if fields.get("command") == "say":
            return await self._say(structure(fields, _Saying))
        if not self._is_operator:
            raise NunchiError("only the operator can do that")
        request = read_request(fields)
        if request.command == "turns":
            return await self._feed.recent_turns(request.room)
        if request.command == "approval":
            waiting = (_card(a) for a in self._runtime.approvals() if a.id == request.id)
            return next(waiting, None)
        return await Operator("the operator's console", self._runtime).perform(request)

    async def _say(self, saying: _Saying) -> None:
        if self._chat is None:
            raise NunchiError("this console has no chat room")
        await self._chat.say(
            saying.author, saying.text, saying.reply_to, is_operator=self._is_operator
        )


def _card(approval: Approval) -> Document:
    return approval.row() | {
        "operation": _exactly(approval.operation),
        "details": _exactly(approval.details),
        "expires_at": seconds_of(approval.expires_at),
        "may_answer": LOCAL_OPERATOR in approval.approver_ids,
    }


def _exactly(values: Mapping[str, Any]) -> list[Document]:
    """As text, because JavaScript would round a large number and reorder keys."""
    return [
        {"key": key, "is_json": False, "text": value}
        if isinstance(value, str)
        else {"key": key, "is_json": True, "text": json.dumps(value, ensure_ascii=False, indent=2)}
        for key, value in values.items()
    ]
