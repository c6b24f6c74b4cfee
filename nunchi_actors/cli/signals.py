"""Turns SIGINT, SIGTERM and SIGHUP into a cancel, which is all that shutdown needs."""

import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable

import trio

from nunchi_actors.errors import sole

logger = logging.getLogger(__name__)


def run_until_signalled(work: Callable[[], Awaitable[None]]) -> bool:
    """Run the last work of this process under trio, and say whether it came to its own end.

    Further signals wait for the shutdown that the first one began.
    """
    return trio.run(_run, work)


async def _run(work: Callable[[], Awaitable[None]]) -> bool:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As `nohup` leaves it.
        numbers.append(signal.SIGHUP)
    for number in numbers:
        # This is what comes back afterwards, so a late signal cannot spoil the exit code.
        signal.signal(number, signal.SIG_IGN)
    working = trio.CancelScope()
    with trio.open_signal_receiver(*numbers) as received:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_cancel_on, received, working)
                with working:
                    await work()
                nursery.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise sole(group) from None
    return not working.cancel_called


async def _cancel_on(received: AsyncIterator[int], working: trio.CancelScope) -> None:
    async for number in received:
        if working.cancel_called:
            logger.info("still stopping: posts that are already on their way finish first")
        else:
            working.cancel()
            logger.info("%s: stopping", signal.Signals(number).name)
