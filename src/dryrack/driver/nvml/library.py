"""A copy of the library, with a view of the hardware appended and kept current."""

import os
from collections.abc import Iterator
from pathlib import Path

from dryrack import native
from dryrack.driver.nvml.gpu_answers import DOUBLE_BIT_EVENT, XID_EVENT, describe
from dryrack.driver.nvml.handles import gpu_handle
from dryrack.driver.nvml.layout import (
    GENERATION_AT,
    HEADER_BYTES,
    IS_SHARED_AT,
    MAGIC,
    NAME,
    RECORD_BYTES,
    STATE_BYTES,
    Record,
    encode_record,
    read_record,
)
from dryrack.driver.nvml.signatures import SIGNATURES
from dryrack.driver.nvml.table import SIGNATURE_BYTES, SLOT_BYTES, encode_signatures, uint, ulong
from dryrack.driver.view import View

_LARGEST_PAGE = 1 << 16
_NO_INSTANCE = 0xFFFFFFFF
_EVENTS_KEPT = 64


class Library:
    def __init__(self, path: Path, view: View, *, is_shared: bool = False) -> None:
        """A shared library serves a whole node. One that is there already is taken over, as containers have it open."""
        self._path, self._view, self._generation, self._is_shared = path, view, 0, is_shared
        self._events: list[bytes] = []
        code = (native.FOLDER / NAME).read_bytes()
        self._start = -(-len(code) // _LARGEST_PAGE) * _LARGEST_PAGE + RECORD_BYTES
        if is_shared and (record := read_record(path)) and (present := path.read_bytes()).startswith(code):
            self._generation, self._events = present[self._start + GENERATION_AT], record.events
            self._view = View(record.machine, view.grant)
            self.update(view)
            return
        path.unlink(missing_ok=True)
        path.write_bytes(code)
        os.truncate(path, self._start + STATE_BYTES)
        self._write({0: MAGIC, IS_SHARED_AT: bytes([is_shared]), HEADER_BYTES: encode_signatures(SIGNATURES)})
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
        slot = HEADER_BYTES + self._generation % 2 * SLOT_BYTES
        self._write({slot + SIGNATURE_BYTES: table.encoded(), GENERATION_AT: bytes([self._generation])})
        if self._is_shared:
            self._write({-RECORD_BYTES: encode_record(Record(self._view.machine, self._events))})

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
