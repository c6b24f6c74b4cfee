"""Sends posts and reactions to Discord, and reports truly what became of each."""

import logging
import re
from typing import TYPE_CHECKING, Any

import trio

from nunchi_actors.contract import Event
from nunchi_actors.ports import Approval, Delivery, Effect, Outlet, Post, React, Reply, Say
from nunchi_actors.transports.common.sending import idempotency_key, send_parts, sent, unconfirmed
from nunchi_actors.transports.common.splitting import contents

from . import api, approvals, checks, events
from .account import DiscordSeat
from .api import MALFORMED, MESSAGE_LIMIT, Answer, message_behind
from .directory import Channel, Link

if TYPE_CHECKING:
    from .client import Client

logger = logging.getLogger(__name__)

MAX_PARTS = 50
TYPING_SECONDS = 8.0  # Discord shows it for ten.
_CUSTOM_EMOJI = re.compile(r"(?:<a?:|:)?(\w+):([0-9]+)>?")


class DiscordOutlet(Outlet):
    """Sends to one channel, for one agent."""

    def __init__(self, link: Link, seat: DiscordSeat, channel: Channel) -> None:
        self._link = link
        self._seat = seat
        self._channel = channel
        self.media_hosts = link.account.media_hosts

    async def ready(self) -> None:
        """Wait out an outage, a known rate limit or a burst, while a stop can still act."""
        link = self._link
        while True:
            await link.wait_up()
            if link.client is not None:
                await trio.sleep_until(link.client.limited_until(self._channel.id))
            await link.backlog.reserve()
            if link.inbox is not None:
                # A delete or a stop may have arrived, and be in line.
                await link.inbox.in_turn([self._channel.id])
            if link.is_up:
                return

    def parts(self, action: Post) -> int:
        if isinstance(action, React):
            return 1
        return max(1, min(len(contents(action.text, MESSAGE_LIMIT)), MAX_PARTS))

    async def send(self, effect: Effect) -> Delivery:
        with self._link.backlog.sending():
            return await self._send(effect)

    async def ask_approvers(self, approval: Approval) -> None:
        await approvals.ask_approvers(self._link, approval, self._channel.guild_id)

    async def _send(self, effect: Effect) -> Delivery:
        action, client = effect.action, self._link.client
        if client is None:
            return Delivery(status="unavailable", detail="not connected to Discord")
        if isinstance(action, Say):
            return await self._post(client, effect, action.text, None)
        if (target := message_behind(action.target_event_id)) is None:
            return Delivery(status="failed", detail="the target is not a Discord message")
        if isinstance(action, Reply):
            # A post in a thread is the only way to answer the message that the thread grew from.
            here = self._home_of(target) == self._channel.id
            return await self._post(client, effect, action.text, target if here else None)
        return await self._react(client, effect, action, target)

    async def _post(
        self, client: "Client", effect: Effect, text: str, target: str | None
    ) -> Delivery:
        parts = contents(text, MESSAGE_LIMIT)
        if not 0 < len(parts) <= MAX_PARTS:
            detail = f"the text makes {len(parts)} posts, and one action may make 1 to {MAX_PARTS}"
            return Delivery(status="failed", detail=detail)

        async def send_part(index: int, content: str) -> Delivery:
            reply_to = target if index == 0 else None
            answer = await client.perform(
                "POST",
                api.MESSAGES,
                channel_id=self._channel.id,
                deadline=effect.deadline,
                options={"json": self._body(content, idempotency_key(effect.id, index), reply_to)},
            )
            stored = self._acknowledged(answer, content, reply_to)
            return self._sent(stored) if stored else self._verdict(answer)

        return await send_parts(parts, send_part)

    def _body(self, content: str, nonce: str, reply_to: str | None) -> dict[str, Any]:
        pings = self._seat.pings
        body: dict[str, Any] = {
            "content": content,
            "nonce": nonce,
            "enforce_nonce": True,
            "allowed_mentions": {
                "parse": ["users"] if "users" in pings else [],
                "replied_user": "reply" in pings,
            },
        }
        if reply_to is not None:
            body["message_reference"] = {
                "message_id": reply_to,
                "channel_id": self._channel.id,
                "fail_if_not_exists": True,
            }
        return body

    def _acknowledged(self, answer: Answer, content: str, reply_to: str | None) -> Event | None:
        """The stored message, if the answer shows exactly the one that was asked for."""
        directory, stored = self._link.directory, answer.body
        try:
            matches = (
                answer.ok
                and str(stored["channel_id"]) == self._channel.id
                and str(stored["author"]["id"]) == directory.self_id
                and stored["content"].strip() == content.strip()  # Discord trims.
                and str((stored.get("message_reference") or {}).get("message_id")) == str(reply_to)
            )
            heard = events.message(stored, self._channel, directory) if matches else None
        except MALFORMED:
            return None
        return heard.event if heard else None

    async def _react(self, client: "Client", effect: Effect, react: React, target: str) -> Delivery:
        custom = _CUSTOM_EMOJI.fullmatch(react.reaction)
        emoji = {"name": custom[1], "id": custom[2]} if custom else {"name": react.reaction}
        if not react.reaction.strip("."):  # Dots would be read as steps in the URL's path.
            return Delivery(status="failed", detail="the reaction is not an emoji")
        answer = await client.perform(
            "PUT" if react.operation == "add" else "DELETE",
            api.OWN_REACTION,
            channel_id=self._home_of(target),
            message_id=target,
            emoji=":".join(emoji.values()),
            deadline=effect.deadline,
        )
        if not answer.ok:
            return self._verdict(answer)
        echo = {"message_id": target, "user_id": self._link.directory.self_id, "emoji": emoji}
        return self._sent(events.reaction(echo, react.operation, self._link.toggles).event)

    def _home_of(self, message_id: str) -> str:
        """Return a message's channel. The one that a thread grew from is in the parent."""
        channel = self._channel
        if channel.is_thread and message_id == channel.id and channel.parent_id:
            parent = self._link.directory.channels.get(channel.parent_id)
            return channel.id if parent and parent.is_forum else channel.parent_id
        return channel.id

    def _sent(self, stored: Event) -> Delivery:
        self._link.is_news(f"post {self._channel.id}", "")
        return sent(stored)

    def _verdict(self, answer: Answer) -> Delivery:
        if answer.ok:
            detail = "Discord's answer does not show the message that was sent"
            return Delivery(status="unknown", detail=detail)
        detail = answer.problem
        if answer.status == 403:
            detail = f"{detail}; {checks.refused_post(self._channel)}"
            if self._link.is_news(f"post {self._channel.id}", detail):
                logger.error("%s lacks a permission to post: %s", self._seat.agent.id, detail)
        return unconfirmed(detail, doubtful=answer.doubtful, refused=answer.refused)


class TypingOutlet(DiscordOutlet):
    """An outlet that also shows "is typing"."""

    async def typing(self) -> None:
        """Keep renewing the sign. It ends with a post, or when nothing renews it."""
        while True:
            if client := self._link.client:
                answer = await client.request("POST", api.TYPING, channel_id=self._channel.id)
                if answer.refused:
                    return
            await trio.sleep(TYPING_SECONDS)
