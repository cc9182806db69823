"""Runs a reconcile function for each key that changed: never twice at once for a key, and again after a failure."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from dryrack.concurrency import Signal, Tasks
from dryrack.kube.client import ApiError, Conflict, NotFound
from dryrack.kube.informer import Informer
from dryrack.kube.objects import Obj

log = logging.getLogger(__name__)
K = TypeVar("K", bound=Hashable)
MAX_PAUSE = 10.0


class WorkQueue(Generic[K]):
    def __init__(
        self, reconcile: Callable[[K], Awaitable[None]], tasks: Tasks, *, workers: int = 8, pause: float = 0
    ) -> None:
        """A `pause` between two passes over one key lets a burst of changes merge."""
        self._pause = pause
        self._reconcile, self._tasks = reconcile, tasks
        self._slots = asyncio.Semaphore(workers)
        self._drained = Signal()
        self._dirty: set[K] = set()
        self._running: set[K] = set()
        self._failures: dict[K, int] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}

    def add(self, key: K) -> None:
        self._dirty.add(key)
        if key not in self._running:
            self._running.add(key)
            self._tasks.spawn(self._drain(key))

    async def idle(self) -> None:
        await self._drained.until(lambda: not self._running)

    def follow(self, informer: Informer, key_for: Callable[[Obj], K | None]) -> None:
        """Queue the key of each object that changes, before and after. A false key is no work."""

        def changed(old: Obj | None, new: Obj | None) -> None:
            for key in {key_for(obj) for obj in (old, new) if obj}:
                if key:
                    self.add(key)

        informer.subscribe(changed)

    def add_after(self, key: K, seconds: float) -> None:
        """The earliest request wins; the reconcile that it starts asks again if it must."""
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        self._timers[key] = loop.call_later(max(seconds, 0.002), self._due, key)

    def _due(self, key: K) -> None:
        del self._timers[key]
        self.add(key)

    async def _drain(self, key: K) -> None:
        try:
            while key in self._dirty:
                async with self._slots:
                    self._dirty.discard(key)
                    await self._attempt(key)
                await asyncio.sleep(self._pause)
        finally:
            self._running.discard(key)
            self._drained.notify()

    async def _attempt(self, key: K) -> None:
        try:
            await self._reconcile(key)
        except Exception as error:
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            if not isinstance(error, Conflict | NotFound):
                log.warning("reconciling %s failed: %s", key, error, exc_info=not isinstance(error, ApiError))
            self.add_after(key, min(0.02 * 2 ** min(failures, 10), MAX_PAUSE))
        else:
            self._failures.pop(key, None)
