"""Unix sockets whose paths may be longer than the kernel's 108 bytes, and the frames that are sent over them."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A channel, then the length of what follows; on EXIT, the exit code and nothing more.
FRAME = struct.Struct("=II")
STDIN, STDOUT, STDERR, EXIT, RESIZE, MESSAGE = range(6)


def frame(channel: int, data: bytes) -> bytes:
    return FRAME.pack(channel, len(data)) + data


def listen_at(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with _short(path) as address:
        listener.bind(address)
    path.chmod(0o600)
    listener.listen(128)
    return listener


def connect_to(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _short(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


@contextmanager
def _short(path: Path) -> Iterator[str]:
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
