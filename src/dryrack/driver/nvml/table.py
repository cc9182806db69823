"""The table that the library reads: a hash of (function, handle, key) to a return code and output bytes.

A signature has one letter for each argument of a function:

    h  a handle                   o  an output pointer           t  a text buffer, whose length (n) follows
    i  an integer, part of the key    p  an output that may be null
    k  a string, the key              v  a structure whose first field, its version, is part of the key

Three more let a staged library hide what a container has no device node for: x is an index among the devices that it
has, c an output that counts or ranks them, and d an output that is the handle of one.

An answer's data is each output in turn, after one byte that gives its length.
"""

import struct
from functools import cache
from pathlib import Path

OK, INVALID_ARGUMENT, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND, GPU_IS_LOST, VERSION_MISMATCH = 0, 2, 3, 4, 6, 15, 25
_FUNCTIONS, _BUCKETS, _DATA_BYTES, _MAX_ANSWER = 1024, 1 << 14, 1 << 18, 512
_INTERNAL = ("AnyFunction", "FieldValue", "EventTypes", "EventCount", "Event", "DeviceNode", "Parent")
OWN_NODE = 1 << 20  # as the key of DeviceNode: the handle's own, rather than that of its child at an index
_ENTRY = struct.Struct("=QQHHHHI4x")
_ANY_KEY = 2**64 - 1
SIGNATURE_BYTES = _FUNCTIONS * 8
SLOT_BYTES = SIGNATURE_BYTES + _BUCKETS * _ENTRY.size + _DATA_BYTES

Key = tuple[int, ...] | str | None  # None stands for any other


@cache
def function_numbers() -> dict[str, int]:
    """By name, without the `nvml` prefix."""
    names = Path(__file__).with_name("functions.txt").read_text().splitlines()[1:]
    return {name.removeprefix("nvml"): number for number, name in enumerate(names)} | {
        name: _FUNCTIONS + index for index, name in enumerate(_INTERNAL)
    }


def encode_signatures(signatures: dict[str, str]) -> bytes:
    encoded = bytearray(SIGNATURE_BYTES)
    for name, signature in signatures.items():
        struct.pack_into("8s", encoded, function_numbers()[name] * 8, signature.encode())
    return bytes(encoded)


class Table:
    def __init__(self) -> None:
        self._entries = bytearray(_BUCKETS * _ENTRY.size)
        self._taken: set[int] = set()
        self._data = bytearray()
        self._offsets: dict[bytes, int] = {}

    def answer(self, functions: str, handle: int, *outputs: bytes, key: Key = ()) -> None:
        """`functions` may be several names with spaces between."""
        self._put(functions, handle, key, OK, b"".join(bytes([len(output)]) + output for output in outputs))

    def refuse(self, functions: str, handle: int, code: int, key: Key = None) -> None:
        self._put(functions, handle, key, code, b"")

    def encoded(self) -> bytes:
        assert len(self._data) < _DATA_BYTES - _MAX_ANSWER
        return bytes(self._entries + self._data)

    def _put(self, functions: str, handle: int, key: Key, code: int, data: bytes) -> None:
        if data not in self._offsets:
            self._offsets[data] = len(self._data)
            self._data += data
        number = _key_number(key)
        for function in map(function_numbers().__getitem__, functions.split()):
            assert len(self._taken) < _BUCKETS - 1
            bucket = (((handle * 31 + number) * 1031 + function) * 0x9E3779B97F4A7C15 & _ANY_KEY) >> 50
            while bucket in self._taken:
                bucket = (bucket + 1) % _BUCKETS
            self._taken.add(bucket)
            _ENTRY.pack_into(
                self._entries, bucket * _ENTRY.size, handle, number, function, code, len(data), 1, self._offsets[data]
            )


def _key_number(key: Key) -> int:
    if key is None:
        return _ANY_KEY
    number, (parts, factor) = 0, (tuple(key.lower().encode()), 131) if isinstance(key, str) else (key, 1000003)
    for part in parts:
        number = (number * factor + part) & _ANY_KEY
    return number


def uint(*values: float) -> bytes:
    return struct.pack(f"={len(values)}I", *map(int, values))


def ulong(*values: float) -> bytes:
    return struct.pack(f"={len(values)}Q", *map(int, values))


def text(value: str, width: int = 0) -> bytes:
    return value.encode().ljust(width or len(value) + 1, b"\0")


def version(size: int, number: int) -> int:
    """What callers put in a versioned structure's first field."""
    return size | number << 24
