"""Turns a log from anywhere into clean lines, a bounded piece at a time."""

import codecs
import re
from collections.abc import Iterator
from typing import IO

MAX_LINE = 1 << 14
_CHUNK = 1 << 20
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Launchers and log viewers each add their own, and they stack.
_PREFIXES = re.compile(
    r"""(?:\s*(?:
        \d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)(?:\ std(?:out|err)\ [FP])?\ ?   # kubectl --timestamps, CRI logs
      | \[pod/[^\]]*\]\ ?                                                      # kubectl --prefix
      | \[[\w@.,-]+\]<std(?:out|err)>:                                         # Open MPI
      | \([^()]*\bpid=\d+[^()]*\)                                              # SkyPilot and Ray
      | \d+:(?=\ |$)                                                           # Slurm
      | \[\d+\](?=[\ \#])                                                      # Intel MPI and MPICH
    ))+""",
    re.VERBOSE,
)


def decoded_lines(stream: IO[bytes]) -> Iterator[str]:
    """A line longer than MAX_LINE is cut."""
    chunk, rest = stream.read(_CHUNK), ""
    is_utf16 = chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoder = codecs.getincrementaldecoder("utf-16" if is_utf16 else "utf-8-sig")(errors="replace")
    while chunk:
        *lines, rest = (rest + decoder.decode(chunk)).replace("\r", "\n").split("\n")
        yield from (line[:MAX_LINE] for line in lines if line)
        chunk, rest = stream.read(_CHUNK), rest[:MAX_LINE]
    yield rest


def without_decoration(line: str) -> str:
    if "\x1b" in line:
        line = _COLOUR.sub("", line)
    return line[prefix.end() :] if (prefix := _PREFIXES.match(line)) else line
