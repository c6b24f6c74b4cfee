"""Where waiting proposals meet their approvers. One desk serves the whole runtime."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

import trio
from attrs import Factory, define

from nunchi_actors.journal import RoomLog
from nunchi_actors.ports import Approval, Ruling

MAX_WAITING = 256
_REMEMBERED = 1024
_CANCELLED = Ruling("cancelled", "the proposal was cancelled")


@define
class Posting:
    approval: Approval
    log: RoomLog
    approver_id: str = ""
    approved: bool = False
    ruling: Ruling = _CANCELLED
    answered: trio.Event = Factory(trio.Event)
    ended: trio.Event = Factory(trio.Event)


class Desk:
    def __init__(self, unowned: RoomLog) -> None:
        self._unowned = unowned  # For answers that belong to no room.
        self._postings: dict[str, Posting] = {}
        self._ended: OrderedDict[str, tuple[RoomLog, str, str]] = OrderedDict()

    @property
    def is_full(self) -> bool:
        return len(self._postings) >= MAX_WAITING

    def waiting(self) -> tuple[Approval, ...]:
        return tuple(p.approval for p in self._postings.values() if not p.answered.is_set())

    @contextmanager
    def posted(self, approval: Approval, log: RoomLog) -> Iterator[Posting]:
        posting = self._postings[approval.id] = Posting(approval, log)
        try:
            yield posting
        finally:
            del self._postings[approval.id]
            fate = "it was already answered" if posting.answered.is_set() else posting.ruling.detail
            self._ended[approval.id] = (log, approval.request_id, fate)
            if len(self._ended) > _REMEMBERED:
                self._ended.popitem(last=False)
            posting.ended.set()

    async def answer(self, approval_id: str, approver_id: str, *, approve: bool) -> Ruling:
        """The caller vouches for `approver_id`. Returns once the proposal has ended."""
        await trio.lowlevel.checkpoint()
        posting = self._postings.get(approval_id)
        if posting is None:
            unknown = "no such proposal is waiting; it may have expired, or ended with a restart"
            log, request_id, fate = self._ended.get(approval_id, (self._unowned, None, unknown))
        else:
            log, request_id = posting.log, posting.approval.request_id
            if approver_id not in posting.approval.approver_ids:
                fate = f"{approver_id} is not among the policy's approver_ids"
            elif posting.answered.is_set():
                fate = "it was already answered"
            else:
                posting.approver_id, posting.approved = approver_id, approve
                posting.answered.set()
                await posting.ended.wait()
                return posting.ruling
        log.audit(
            "approval-refused", f"{approver_id} on {approval_id}: {fate}", request_id=request_id
        )
        return Ruling("refused", fate)
