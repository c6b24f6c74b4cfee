"""The first start from a backup, which cannot know what was posted after it was taken."""

import logging
import math

from nunchi_actors.journal import RESTORED, Clock, ForgetRow, Journal, RoomLog

logger = logging.getLogger(__name__)


async def settle_restore(journal: Journal, clock: Clock) -> float:
    """Return when this journal first ran after a restore: anything older may have been answered.

    At that first start, drop the follow-ups that are due, as they may have had their turns.
    """
    restored_at = await journal.load_setting(RESTORED, -math.inf)
    if restored_at is not True:
        return float(restored_at)
    now = clock.now()
    memos = await journal.all_memos()
    due = [memo for memo in memos if memo.kind == "follow-up" and (memo.due_at or 0) <= now]
    for memo in due:
        journal.write(ForgetRow(memo.id))
        log = RoomLog(journal, clock, memo.agent, memo.room, memo.scope)
        log.audit("follow-up-dropped", f"{memo.id}: it came due before a restore")
    await journal.save_setting(RESTORED, now)
    logger.warning(
        "this journal is a backup: older messages are context only. Due follow-ups dropped: %d",
        len(due),
    )
    return now
