"""Stops a job that has gone quiet while its peers finished, long before its time limit would."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from dryrack.checks.findings import Concluded, faulty
from dryrack.checks.pod_logs import PodLog
from dryrack.concurrency import Signal, cancel

T = TypeVar("T")
SHORTEST_SILENCE = 5
_TIMES_THE_SLOWEST_PEER = 3
_FOOTER = "Out of bounds values"


class Pace:
    """How long a job may stay silent, going by the jobs that run beside it."""

    def __init__(self) -> None:
        self._longest_silence = 0.0  # unknown until some job has finished
        self._changed = Signal()

    def note_finished(self, seconds: float) -> None:
        self._longest_silence = max(self._longest_silence, SHORTEST_SILENCE, _TIMES_THE_SLOWEST_PEER * seconds)
        self._changed.notify()

    async def unless_stalled(self, job: Awaitable[T], log: PodLog) -> T:
        """The job's result. Raises Concluded once its log has stalled."""
        running = asyncio.ensure_future(job)
        watching = asyncio.ensure_future(self._silence(log))
        try:
            await asyncio.wait([running, watching], return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                return running.result()
            text = f"the job hung: its output stalled for {watching.result():.0f} s, while its peers finished"
            raise Concluded(faulty(text, "Look for a stuck GPU or link, and for Xid errors."))
        finally:
            await cancel(running, watching)

    async def _silence(self, log: PodLog) -> float:
        """Returns once the log has not grown for too long."""
        await self._changed.until(lambda: self._longest_silence)
        before = log.tail()
        while True:
            waited = self._longest_silence
            await asyncio.sleep(waited)
            now = log.tail()
            seems_stalled = now == before and waited == self._longest_silence and _FOOTER not in now
            # A line may arrive while the kubelet is being asked, so the tail is compared once more.
            if seems_stalled and await log.is_caught_up() and log.tail() == now:
                return waited
            before = now
