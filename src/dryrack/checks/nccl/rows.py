"""One result row of nccl-tests, in any layout since version 1.0."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

_TYPE = re.compile(r"u?int\d*|half|float|double|bfloat16|char|f8e\dm\d|fp8_e\dm\d")
_STRAY_PREFIX = re.compile(r"\[\d+(?:,\d+)?\](?:<stdout>:)?")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\s*$")


class Row(NamedTuple):
    size: int
    algorithm_bandwidth: float
    bus_bandwidth: float  # the better of the two halves
    wrong: float | None  # None where nothing was checked


def row_tokens(line: str) -> list[str]:
    return _TIMESTAMP.sub("", _STRAY_PREFIX.sub(" ", line)).split()


def starts_row(tokens: Sequence[str]) -> bool:
    return len(tokens) > 2 and tokens[0].isdecimal() and tokens[1].isdecimal() and bool(_TYPE.fullmatch(tokens[2]))


def parse_row(tokens: Sequence[str], *, half_width: int | None, halves: int = 2) -> Row | None:
    """None if the row is not whole. The operation and the root may each be absent."""
    cells = list(tokens[3 + (len(tokens) > 3 and tokens[3].isalpha()) :])
    width = next(
        (width for width in ([half_width] if half_width else (4, 8)) if len(cells) - halves * width in (0, 1)), None
    )
    if width is None:
        return None
    cells = cells[-halves * width :]
    try:
        speeds = [(float(cells[at + 2]), float(cells[at + 1])) for at in range(0, len(cells), width)]
        checked = [float(cell) for cell in cells[3::width] if cell != "N/A"]
        size = int(tokens[0])
    except ValueError:
        return None
    bus, algorithm = max(speeds)
    return Row(size, algorithm, bus, max(checked, default=None)) if math.isfinite(bus + algorithm) else None
