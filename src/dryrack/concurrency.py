"""The few asyncio pieces that level-triggered code needs and the standard library lacks."""

import asyncio
import logging
import os
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

log = logging.getLogger(__name__)
T = TypeVar("T")


class Signal:
    """Tells any number of waiters that something changed. Bursts merge, and no change is missed."""

    __slots__ = ("_version", "_waiters")

    def __init__(self) -> None:
        self._version = 0
        self._waiters: list[asyncio.Future[None]] = []

    def notify(self, *_: object) -> None:
        self._version += 1
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def wait(self) -> None:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            if waiter in self._waiters:
                self._waiters.remove(waiter)
            raise

    async def until(self, condition: Callable[[], T | None]) -> T:
        """Return the condition's first true value."""
        while not (value := condition()):
            await self.wait()
        return value

    async def within(self, seconds: float, condition: Callable[[], object]) -> bool:
        """Whether the condition came true in time."""
        try:
            async with asyncio.timeout(seconds):
                await self.until(condition)
        except TimeoutError:
            return False
        return True

    async def changes(self, on_idle: Callable[[], None] = lambda: None) -> AsyncIterator[None]:
        """Yield now, and again whenever there was a change since the last yield."""
        while True:
            seen = self._version
            yield
            if seen == self._version:
                on_idle()
                await self.wait()


class Tasks:
    """Owns background tasks. Unlike a TaskGroup it outlives one function, and one failure ends no other task."""

    __slots__ = ("_logs_failures", "_tasks")

    def __init__(self, *, logs_failures: bool = True) -> None:
        self._logs_failures = logs_failures
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and self._logs_failures:
            log.error("background task failed: %s", task.get_coro(), exc_info=error)

    async def finish(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        await cancel(*self._tasks)


async def cancel(*tasks: asyncio.Future[Any]) -> None:
    """Cancel tasks and wait for their clean-up."""
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)


async def all_of(works: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but when one fails the others have ended before the error is passed on."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel(*(task for task in tasks if not task.done()))


async def forever() -> None:
    await asyncio.get_running_loop().create_future()


async def readable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    await _ready(fd, loop.add_reader, loop.remove_reader)


async def writable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    await _ready(fd, loop.add_writer, loop.remove_writer)


async def _ready(fd: int, watch: Callable[..., object], unwatch: Callable[[int], object]) -> None:
    ready = asyncio.Event()
    watch(fd, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(fd)


async def exit_of(process: subprocess.Popen[bytes]) -> int:
    """Wait for a child without a thread or a SIGCHLD handler."""
    if process.poll() is None:
        pidfd = os.pidfd_open(process.pid)
        try:
            await readable(pidfd)
        finally:
            os.close(pidfd)
    return process.wait()
