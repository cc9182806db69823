"""The part of SPDY/3.1 that Kubernetes uses for exec: one stream a channel, and no flow control.

No maintained Python library speaks it, and Go clients still send it.
"""

import asyncio
import struct
import zlib
from collections import deque
from contextlib import suppress

from aiohttp import web

from dryrack.node.endpoint.session import ERROR, RESIZE, STDERR, STDIN, STDOUT
from dryrack.node.endpoint.spdy_dictionary import DICTIONARY

_PROTOCOL = "v4.channel.k8s.io"
_CHANNELS = {b"stdin": STDIN, b"stdout": STDOUT, b"stderr": STDERR, b"error": ERROR, b"resize": RESIZE}
_HEADER = struct.Struct(">II")
_CONTROL = 0x80030000
_SYN_STREAM, _SYN_REPLY, _RST_STREAM, _PING, _GOAWAY = (_CONTROL | kind for kind in (1, 2, 3, 6, 7))
_FIN = 1
_MAX_DATA = 1 << 16
_HANDSHAKE_SECONDS = 30
_GOODBYE_SECONDS = 5


class SpdyChannels:
    def __init__(self) -> None:
        self.response = web.Response()  # never sent: the connection is taken away from aiohttp
        self._inflate, self._deflate = zlib.decompressobj(zdict=DICTIONARY), zlib.compressobj(zdict=DICTIONARY)
        self._streams: dict[int, int] = {}  # by channel
        self._inbox: deque[tuple[int, bytes]] = deque()

    async def accept(self, request: web.Request, wanted: set[int]) -> None:
        offered = ",".join(request.headers.getall("X-Stream-Protocol-Version", ()))
        if _PROTOCOL not in offered or request.transport is None:
            raise web.HTTPForbidden(text=f"unable to upgrade: the only supported protocol is {_PROTOCOL}")
        self._http, self._reader = request.protocol, asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(self._reader)
        request.transport.set_protocol(protocol)
        protocol.connection_made(request.transport)
        self._writer = asyncio.StreamWriter(request.transport, protocol, self._reader, asyncio.get_running_loop())
        self._writer.write(
            b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n"
            + f"X-Stream-Protocol-Version: {_PROTOCOL}\r\n\r\n".encode()
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                while not wanted | {ERROR} <= self._streams.keys() and await self._read_frame():
                    pass
        if not wanted | {ERROR} <= self._streams.keys():
            self._close()
            raise web.HTTPBadRequest(text="the client did not open its streams")

    async def receive(self) -> tuple[int, bytes] | None:
        while not self._inbox:
            if not await self._read_frame():
                return None
        return self._inbox.popleft()

    async def send(self, channel: int, data: bytes) -> None:
        for start in range(0, len(data), _MAX_DATA):
            self._write(self._streams[channel], 0, data[start : start + _MAX_DATA])
        await self._writer.drain()

    async def finish(self) -> None:
        for stream in self._streams.values():
            self._write(stream, _FIN, b"")
        # Closing with input unread would reset the connection, and the client could lose the last frames.
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(_GOODBYE_SECONDS):
                while await self._reader.read(_MAX_DATA):
                    pass
        self._close()

    def _close(self) -> None:
        self._writer.close()
        asyncio.get_running_loop().call_soon(self._http.connection_lost, None)

    def _write(self, first_word: int, flags: int, payload: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(_HEADER.pack(first_word, flags << 24 | len(payload)) + payload)

    async def _read_frame(self) -> bool:
        """False once the client has gone."""
        try:
            kind, rest = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
            payload = await self._reader.readexactly(rest & 0xFFFFFF)
        except (asyncio.IncompleteReadError, OSError):
            return False
        if kind == _SYN_STREAM:
            self._open_stream(payload)
        elif kind == _PING:
            self._write(_PING, 0, payload)
        elif kind == _RST_STREAM:
            self._deliver(int.from_bytes(payload[:4]), b"", closed=True)
        elif kind < _CONTROL:
            self._deliver(kind, payload, closed=bool(rest >> 24 & _FIN))
        return bool(kind != _GOAWAY)

    def _open_stream(self, payload: bytes) -> None:
        block, strings = self._inflate.decompress(payload[10:])[4:], []
        while block:
            end = 4 + int.from_bytes(block[:4])
            strings.append(block[4:end])
            block = block[end:]
        name = dict(zip(strings[::2], strings[1::2], strict=False)).get(b"streamtype", b"")
        if name in _CHANNELS:
            self._streams[_CHANNELS[name]] = int.from_bytes(payload[:4])
        no_headers = self._deflate.compress(bytes(4)) + self._deflate.flush(zlib.Z_SYNC_FLUSH)
        self._write(_SYN_REPLY, 0, payload[:4] + no_headers)

    def _deliver(self, stream: int, data: bytes, *, closed: bool) -> None:
        for channel in (channel for channel, known in self._streams.items() if known == stream):
            self._inbox += [(channel, data)] * bool(data) + [(channel, b"")] * closed
