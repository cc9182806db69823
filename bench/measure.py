"""What the benchmarks share."""

import http.client
import json
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple


class Result(NamedTuple):
    what: str
    value: float
    unit: str
    bar: float | None = None
    note: str = ""

    @property
    def is_met(self) -> bool:
        return self.bar is None or self.value <= self.bar

    def __str__(self) -> str:
        verdict = "" if self.bar is None else f"{'ok' if self.is_met else 'MISSED'} (bar {self.bar:g})"
        return f"{self.what:<58}{self.value:>9.2f} {self.unit:<4} {verdict:<18}{self.note}".rstrip()


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    return statistics.median(seconds(work) for _ in range(repeats))


def cpu_seconds(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid: int | str) -> float:
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@contextmanager
def watching(space: Any, path: str, query: str = "") -> Iterator[Iterator[tuple[float, dict[str, Any]]]]:
    """Objects as they change, each with the time at which it arrived."""
    connection = http.client.HTTPSConnection(space.address, context=space.tls, timeout=120)

    def watch_from(version: str) -> http.client.HTTPResponse:
        connection.request("GET", f"{path}?watch=1&resourceVersion={version}&{query}")
        return connection.getresponse()

    def changes(response: http.client.HTTPResponse) -> Iterator[tuple[float, dict[str, Any]]]:
        version = ""
        while True:
            for line in response:
                event = json.loads(line)
                assert event.get("type") in ("ADDED", "MODIFIED", "DELETED"), event
                version = event["object"]["metadata"]["resourceVersion"]
                yield time.perf_counter(), event["object"]
            # The API server ends a watch whose reader falls behind, as one does when both cores are full.
            response = watch_from(version)

    try:
        yield changes(watch_from(""))
    finally:
        connection.close()
