"""A running command and its standard streams, the same for a built-in and for a real process."""

import asyncio
from dataclasses import dataclass
from typing import Protocol

from dryrack.concurrency import Signal
from dryrack.driver.process import Sink


class StartFailure(Exception):
    """The command could not be started; the text says why."""


class Command(Protocol):
    def signal(self, number: int) -> None: ...

    async def wait(self) -> int:
        """The exit code, once the output has been delivered."""


class Terminal:
    def __init__(self) -> None:
        self.columns, self.rows = 80, 24
        self.resized = Signal()

    def resize(self, columns: int, rows: int) -> None:
        self.columns, self.rows = columns & 0xFFFF, rows & 0xFFFF
        self.resized.notify()


@dataclass(frozen=True)
class Streams:
    stdout: Sink
    stderr: Sink
    stdin: asyncio.Queue[bytes] | None = None  # an empty chunk is the end of input
    terminal: Terminal | None = None


def new_stdin() -> asyncio.Queue[bytes]:
    return asyncio.Queue(maxsize=16)


async def discard(data: bytes) -> None:
    pass


class Capture:
    """A sink that keeps the beginning of the output."""

    def __init__(self, limit: int = 10240) -> None:
        self._data, self._limit = b"", limit

    async def __call__(self, data: bytes) -> None:
        self._data += data[: self._limit - len(self._data)]

    def __str__(self) -> str:
        return self._data.decode(errors="replace")
