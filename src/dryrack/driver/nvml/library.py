"""One container's copy of the library, with its view of the hardware appended and kept current."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from dryrack import native
from dryrack.driver.nvml.gpu_answers import DOUBLE_BIT_EVENT, XID_EVENT, describe
from dryrack.driver.nvml.handles import gpu_handle
from dryrack.driver.nvml.signatures import SIGNATURES
from dryrack.driver.nvml.table import SIGNATURE_BYTES, SLOT_BYTES, encode_signatures, uint, ulong
from dryrack.driver.view import View

NAME = "libnvidia-ml.so.1"
_LARGEST_PAGE, _HEADER_BYTES, _MAGIC = 1 << 16, 4096, b"DRYNVML1"
_NO_INSTANCE = 0xFFFFFFFF
_EVENTS_KEPT = 64


class Library:
    def __init__(self, path: Path, view: View) -> None:
        self._path, self._view, self._generation = path, view, 0
        self._events: list[bytes] = []
        shutil.copyfile(native.FOLDER / NAME, path)
        self._start = -(-path.stat().st_size // _LARGEST_PAGE) * _LARGEST_PAGE
        os.truncate(path, self._start + _HEADER_BYTES + 2 * SLOT_BYTES)
        self._write({0: _MAGIC, _HEADER_BYTES: encode_signatures(SIGNATURES)})
        self._publish()

    def update(self, view: View) -> None:
        if view.machine is not self._view.machine:
            known = set(_events(self._view))
            self._events += [event for identity, event in _events(view) if (identity, event) not in known]
            self._view = view
            self._publish()

    def _publish(self) -> None:
        table, count = describe(self._view), len(self._events)
        table.answer("EventCount", 0, ulong(count))
        for number in range(max(0, count - _EVENTS_KEPT), count):
            table.answer("Event", 0, self._events[number], key=(number,))
        self._generation = (self._generation + 1) % 256
        slot = _HEADER_BYTES + self._generation % 2 * SLOT_BYTES
        self._write({slot + SIGNATURE_BYTES: table.encoded(), len(_MAGIC): bytes([self._generation])})

    def _write(self, parts: dict[int, bytes]) -> None:
        """In place: readers have the file mapped, so a rename would go unseen and a truncation would kill them."""
        with self._path.open("r+b", buffering=0) as file:
            for offset, data in parts.items():
                os.pwrite(file.fileno(), data, self._start + offset)


def _events(view: View) -> Iterator[tuple[object, bytes]]:
    for gpu in (visible.gpu for visible in view.gpus):
        happened: list[tuple[object, int, int]] = [(xid.id, XID_EVENT, xid.code) for xid in gpu.xids]
        happened += [(count, DOUBLE_BIT_EVENT, 0) for count in range(gpu.uncorrectable_errors)]
        yield from (
            (identity, ulong(gpu_handle(gpu), kind, data) + uint(_NO_INSTANCE) * 2) for identity, kind, data in happened
        )
