"""A container's log: timestamped chunks in a file that rotates, so that a flood fills no disk."""

import asyncio
import os
import struct
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dryrack.concurrency import Signal
from dryrack.kube.objects import timestamp

ROTATE_AT = 10 << 20
MAX_BYTES_A_SECOND = 32 << 20
_HEADER = struct.Struct("=QI")

Chunk = tuple[int, bytes]  # nanoseconds since the epoch, and what was written


@dataclass(frozen=True)
class LogQuery:
    follow: bool = False
    tail: int | None = None
    since: float = 0
    timestamps: bool = False


class ContainerLog:
    def __init__(self, path: Path) -> None:
        self._path, self._rotated = path, path.with_name(f"{path.name}.1")
        self._size = self._rotations = 0
        self._open = False
        self._grew = Signal()

    def begin(self) -> None:
        self._open = True

    def end(self) -> None:
        self._open = False
        self._grew.notify()

    def append(self, data: bytes) -> None:
        if self._size >= ROTATE_AT:
            self._path.replace(self._rotated)
            self._size, self._rotations = 0, self._rotations + 1
        if not self._size:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            self._size += file.write(_HEADER.pack(time.time_ns(), len(data)) + data)
        self._grew.notify()

    async def write(self, data: bytes) -> None:
        self.append(data)
        if len(data) > 4096:
            # Slowing a flood leaves the rest of the cluster its share of this process.
            await asyncio.sleep(len(data) / MAX_BYTES_A_SECOND)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
        self._rotated.unlink(missing_ok=True)

    def last_lines(self, count: int) -> bytes:
        return b"".join(data for _, data in _tail(self._stored()[0], count))

    async def read(self, query: LogQuery) -> AsyncIterator[bytes]:
        chunks, position = self._stored()
        if query.tail is not None:
            chunks = _tail(chunks, query.tail)
        at_line_start = True
        while True:
            for written, data in chunks:
                if written >= query.since * 1e9:
                    yield _stamped(written, data, at_line_start) if query.timestamps else data
                    at_line_start = data.endswith(b"\n")
            if not query.follow:
                return
            was_open = self._open
            chunks, position = self._stored(position)
            if not chunks and not was_open:
                return
            if not chunks:
                await self._grew.wait()

    def _stored(self, position: tuple[int, int] = (-2, 0)) -> tuple[list[Chunk], tuple[int, int]]:
        """The chunks after a position, which is a count of rotations and an offset; and the position after them."""
        rotations, offset = position
        older = b""
        if rotations < self._rotations:
            older, offset = _read(self._rotated, offset if rotations == self._rotations - 1 else 0), 0
        newer = _read(self._path, offset)
        return [*_chunks(older), *_chunks(newer)], (self._rotations, offset + len(newer))


def _read(path: Path, offset: int) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset, os.SEEK_SET)
        return file.read()
    return b""


def _chunks(data: bytes) -> Iterator[Chunk]:
    at = 0
    while at + _HEADER.size <= len(data):
        written, size = _HEADER.unpack_from(data, at)
        at += _HEADER.size + size
        yield written, data[at - size : at]


def _tail(chunks: list[Chunk], count: int) -> list[Chunk]:
    kept: deque[Chunk] = deque()
    for written, data in reversed(chunks if count else []):
        cut = len(data) - (not kept and data.endswith(b"\n"))
        while count and (cut := data.rfind(b"\n", 0, cut)) >= 0:
            count -= 1
        if rest := data[cut + 1 :]:
            kept.appendleft((written, rest))
        if not count:
            break
    return list(kept)


def _stamped(written: int, data: bytes, at_line_start: bool) -> bytes:
    stamp = f"{timestamp(written // 10**9)[:-1]}.{written % 10**9:09d}Z ".encode()
    return stamp * at_line_start + data[:-1].replace(b"\n", b"\n" + stamp) + data[-1:]
