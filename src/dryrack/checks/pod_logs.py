"""Follows a container's log from its start.

A kubelet rotates a log at 10 MiB and serves only the newest file, so the log of a large job cannot be fetched after
the job has ended. A stream can also break at any time. The next one then asks for the last seconds again, since the
API takes no finer position, and the lines that come twice are known by their timestamps and their text.
"""

import gzip
import re
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import aclosing
from typing import Self

from dryrack.concurrency import Backoff, Signal, Tasks
from dryrack.kube.client import ApiError, Client
from dryrack.kube.objects import Key

MOST_BYTES_KEPT = 32 << 20  # once compressed
LEFT_OUT = "[dryrack: lines are left out here, since the log is too long to keep]"
ROTATED_AWAY = "[dryrack: lines may be missing here, since the log was rotated while the connection was down]"
_BLOCK_BYTES = 1 << 20
_LONGEST_LINE = 1 << 20
_TAIL_LINES = 20
# A connection can die without a sign, so one that is silent for this long is replaced.
_LONGEST_SILENCE = 30
_CONTAINER_NOT_STARTED = 400
_TIMESTAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.\d+)?(Z|[+-]\d\d:\d\d) ")


class PodLog:
    """The log of a container that does not restart. It is followed for the length of an `async with`.

    What was read stays available afterwards, even if the block ended with an error.
    """

    def __init__(self, client: Client, pod: Key, container: str = "main", *, most_bytes: int = MOST_BYTES_KEPT) -> None:
        self._client = client
        self._pod = pod
        self._container = container
        self._kept = _KeptLines(most_bytes)
        self._recent = _RecentLines()
        self._tail: deque[bytes] = deque(maxlen=_TAIL_LINES)
        self._tasks = Tasks(logs_failures=False)
        self._container_has_ended = False
        self._changed = Signal()
        self._give_up_at = float("inf")
        self._failure: ApiError | None = None
        self._was_rotated_away = False

    async def __aenter__(self) -> Self:
        self._following = self._tasks.spawn(self._follow())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._tasks.close()

    async def read_to_end(self) -> None:
        """Call this once the container has ended. Raises ApiError if the rest of its log cannot be had."""
        self._container_has_ended = True
        self._note_progress()
        self._changed.notify()
        await self._following
        if self._failure:
            raise self._failure

    @property
    def has_gap(self) -> bool:
        """Whether lines may be missing from the middle. The log then has a line that says so in their place."""
        return self._was_rotated_away or self._kept.has_left_out

    def lines(self) -> Iterator[str]:
        """The lines so far, without their ends. Only a small part of them is uncompressed at any time."""
        for block in self._kept.blocks():
            yield from gzip.decompress(block).decode(errors="replace").splitlines()

    def gzipped(self) -> bytes:
        return b"".join(self._kept.blocks())

    def tail(self) -> str:
        """The last lines so far, with their timestamps, so that it changes whenever the container prints a line."""
        return b"\n".join(self._tail).decode(errors="replace")

    async def is_caught_up(self) -> bool:
        """Whether the kubelet confirms that we have its newest whole line.

        Silence alone does not show that, since a stream that lags or is down delivers nothing either.
        """
        # Two lines are asked for, since the last may be unfinished.
        try:
            text = await self._client.logs(self._pod, container=self._container, timestamps="true", tailLines="2")
        except ApiError:
            return False
        whole_lines = text.encode().split(b"\n")[:-1]
        if not whole_lines:
            return True
        return _timestamp_of(whole_lines[-1]) in map(_timestamp_of, self._tail)

    async def _follow(self) -> None:
        """A stream that ends well may still have been cut by a proxy, so one more is read after the container's end."""
        backoff = Backoff(0.05, 2)
        while True:
            is_last = self._container_has_ended
            try:
                unfinished_line = await self._read_stream(follow=not is_last)
            except ApiError as error:
                if not _is_temporary(error) or time.monotonic() > self._give_up_at:
                    self._failure = error
                    return
            else:
                if is_last:
                    self._take_last(unfinished_line)
                    return
            if is_last:
                await backoff.wait()
            else:
                await self._changed.within(backoff.next_pause(), lambda: self._container_has_ended)

    async def _read_stream(self, *, follow: bool) -> bytes:
        """Keeps each new line, and returns what came after the last line's end."""
        query = {"container": self._container, "timestamps": "true", "follow": str(follow).lower()}
        if since := self._recent.since():
            query["sinceTime"] = since
        repeats = self._recent.all()
        is_resuming = bool(repeats)
        unfinished_line = b""
        async with aclosing(self._client.stream_log(self._pod, _LONGEST_SILENCE, **query)) as stream:
            async for chunk in stream:
                *lines, unfinished_line = (unfinished_line + chunk).split(b"\n")
                unfinished_line = unfinished_line[:_LONGEST_LINE]
                for whole_line in lines:
                    line = whole_line[:_LONGEST_LINE]
                    if repeats.get(hash(line)):
                        repeats[hash(line)] -= 1
                        is_resuming = False
                    elif not is_resuming:
                        self._take(line)
                    # An unknown line that is not newer is the second half of one that began before `sinceTime`.
                    elif _timestamp_of(line) > _timestamp_of(self._tail[-1]):
                        self._note_gap()
                        self._take(line)
                        is_resuming = False
        return unfinished_line

    def _note_gap(self) -> None:
        """A new stream should have begun with a line that was read before, and did not."""
        self._was_rotated_away = True
        self._kept.add(f"{ROTATED_AWAY}\n".encode())

    def _take(self, line: bytes) -> None:
        self._recent.add(line)
        self._tail.append(line)
        self._kept.add(_without_timestamp(line) + b"\n")
        if self._container_has_ended:
            self._note_progress()

    def _take_last(self, unfinished_line: bytes) -> None:
        if unfinished_line:
            self._tail.append(unfinished_line)
            self._kept.add(_without_timestamp(unfinished_line))

    def _note_progress(self) -> None:
        self._give_up_at = time.monotonic() + self._client.retry_timeout


class _RecentLines:
    """The hashes of the lines of the last two seconds in which the container printed anything.

    One second would not do: stdout and stderr are stamped apart, so a line can be a little older than the one before.
    """

    def __init__(self) -> None:
        self._by_second: dict[bytes, Counter[int]] = {}
        self._has_forgotten = False

    def add(self, line: bytes) -> None:
        match = _TIMESTAMP.match(line)
        second = match[1] + match[2] if match else max(self._by_second, default=b"")
        if second not in self._by_second:
            if len(self._by_second) == 2:
                del self._by_second[min(self._by_second)]
                self._has_forgotten = True
            self._by_second[second] = Counter()
        self._by_second[second][hash(line)] += 1

    def since(self) -> str | None:
        """The time from which every line that was read is remembered, or None if that is the log's start."""
        return min(self._by_second).decode() if self._has_forgotten else None

    def all(self) -> Counter[int]:
        return sum(self._by_second.values(), Counter())


class _KeptLines:
    """Lines in gzipped blocks, which make a gzip file when they are joined.

    Beyond `most_bytes` the middle goes, since a job says at its start what it is, and at its end how it went.
    """

    def __init__(self, most_bytes: int) -> None:
        self.has_left_out = False
        self._half = most_bytes // 2
        self._first: list[bytes] = []
        self._last: deque[bytes] = deque()
        self._open_block = bytearray()

    def add(self, line: bytes) -> None:
        self._open_block += line
        if len(self._open_block) >= _BLOCK_BYTES:
            self._close_block()

    def blocks(self) -> list[bytes]:
        notice = [_compressed(f"{LEFT_OUT}\n".encode())] if self.has_left_out else []
        return [*self._first, *notice, *self._last, _compressed(self._open_block)]

    def _close_block(self) -> None:
        block = _compressed(self._open_block)
        self._open_block.clear()
        if sum(map(len, self._first)) < self._half:
            self._first.append(block)
            return
        while sum(map(len, self._last)) > self._half:
            self._last.popleft()
            self.has_left_out = True
        self._last.append(block)


def _is_temporary(error: ApiError) -> bool:
    return error.status in (0, _CONTAINER_NOT_STARTED, 429) or error.status >= 500


def _timestamp_of(line: bytes) -> bytes:
    """The timestamps of one log have one width and one time zone, so they sort as text."""
    match = _TIMESTAMP.match(line)
    return match[0] if match else b""


def _without_timestamp(line: bytes) -> bytes:
    return line.removeprefix(_timestamp_of(line))


def _compressed(data: bytes | bytearray) -> bytes:
    return gzip.compress(data, compresslevel=1)
