"""Stops a job that has gone quiet while its peers finished, long before its time limit would."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from dryrack.checks.findings import Concluded, failed
from dryrack.concurrency import Signal, cancel

T = TypeVar("T")
SHORTEST_SILENCE = 5
_TIMES_THE_SLOWEST_PEER = 3


class Pace:
    """Shared by the jobs that run side by side."""

    def __init__(self) -> None:
        self._patience, self._changed = 0.0, Signal()

    def note_finished(self, seconds: float) -> None:
        self._patience = max(self._patience, SHORTEST_SILENCE, _TIMES_THE_SLOWEST_PEER * seconds)
        self._changed.notify()

    async def unless_stalled(self, job: Awaitable[T], tail: Callable[[], Awaitable[str]]) -> T:
        running, watching = asyncio.ensure_future(job), asyncio.ensure_future(self._silence(tail))
        try:
            await asyncio.wait([running, watching], return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                return running.result()
            text = f"the job stalled: it printed nothing for {watching.result():.0f} s, while its peers finished"
            raise Concluded(failed(text, "Look for a stuck GPU or link, and for Xid errors."))
        finally:
            await cancel(running, watching)

    async def _silence(self, tail: Callable[[], Awaitable[str]]) -> float:
        await self._changed.until(lambda: self._patience)
        await asyncio.sleep(1)  # most jobs end with their peers, and need no look at all
        before = await tail()
        while True:
            await asyncio.sleep(waited := self._patience)
            now = await tail()
            if now == before and waited == self._patience and "Out of bounds values" not in now:
                return waited
            before = now
