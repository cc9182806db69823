"""Accepts connections, and copies between two of them."""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from dryrack.concurrency import Tasks, all_of, readable

CHUNK = 1 << 16
# Takes over a connection, and closes it.
Handler = Callable[[socket.socket], Coroutine[Any, Any, None]]


async def serve(listener: socket.socket, address: str, port: int, handle: Handler, tasks: Tasks) -> None:
    """Until it is cancelled. The connections are `tasks`, and outlive that."""
    with listener:
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):  # a wildcard and a Service may share a port
            listener.setsockopt(socket.SOL_SOCKET, option, 1)
        listener.bind((address, port))
        listener.listen(1024)
        while True:
            await readable(listener.fileno())
            with suppress(BlockingIOError, ConnectionError):
                connection, _ = listener.accept()
                connection.setblocking(False)
                tasks.spawn(handle(connection))


async def connected(unconnected: socket.socket, address: str, port: int) -> socket.socket:
    try:
        await asyncio.get_running_loop().sock_connect(unconnected, (address, port))
    except BaseException:
        unconnected.close()
        raise
    return unconnected


async def relay(near: socket.socket, far: Coroutine[Any, Any, socket.socket]) -> None:
    with near, suppress(OSError), await far as other:
        for end in (near, other):
            if end.family == socket.AF_INET:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await all_of([_copy(near, other), _copy(other, near)])


async def _copy(source: socket.socket, target: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    while data := await loop.sock_recv(source, CHUNK):
        await loop.sock_sendall(target, data)
    target.shutdown(socket.SHUT_WR)
