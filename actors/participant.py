"""The participant owns the agent's back end and its session: one look, one action or silence."""

from typing import Any

import trio

from nunchi_actors.actors.continuation import Continuation
from nunchi_actors.actors.messages import Compose, ReviewSession
from nunchi_actors.actors.seat import Seat
from nunchi_actors.errors import BackendError
from nunchi_actors.kernel import Mailbox, attempt, lend_stack
from nunchi_actors.ports import Action, File, Turn


class Participant:
    def __init__(self, seat: Seat, inbox: Mailbox[None], media_hosts: frozenset[str]) -> None:
        self._seat = seat
        self._agent = seat.agent
        self._inbox = inbox
        self._media_hosts = media_hosts

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        await self._inbox.serve(answer=self._answer, task_status=task_status)

    async def _answer(self, call: Compose | ReviewSession) -> Any:
        if isinstance(call, ReviewSession):
            with Continuation(self._seat.sessions, self._seat.log) as continuation:
                await attempt(continuation.session)
            return None
        began, seconds = trio.current_time(), self._agent.participant_timeout_seconds
        try:
            return await attempt(lambda: self._compose(call), seconds)
        finally:
            call.log.add_time("participant", began)

    async def _compose(self, call: Compose) -> Action | None:
        authorization = self._agent.authorization
        capabilities = authorization.capabilities if authorization else ()
        turn = Turn(
            wake=call.wake,
            instructions=self._agent.instructions,
            services=call.services,
            new_event_ids=call.view.new_event_ids,
            facts=call.facts,
            draft=call.draft,
            capabilities=tuple([capability.described() for capability in capabilities]),
            result=call.result,
            attachments=call.view.packet.attachments,
            files=await self._read_files(call),
            session=await call.continuation.session(),
        )
        call.log.measures["wake_source"] = call.wake.attention.source
        return await self._agent.participant(turn)

    async def _read_files(self, call: Compose) -> tuple[File, ...]:
        read, attachments = self._agent.read_attachments, call.view.packet.attachments
        if read is None or not attachments:
            return ()
        files = await attempt(lambda: read(attachments, self._media_hosts, lend_stack(call.held)))
        if isinstance(files, BackendError):
            call.log.note("attachments-unread", files.detail)
            return ()
        return files
