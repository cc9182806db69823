"""One network for the cluster. Nothing of it exists until the first pod needs a real process."""

import asyncio
import errno
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv4Address

from dryrack.concurrency import Tasks, cancel
from dryrack.kube.informer import Informers
from dryrack.kube.objects import key_of
from dryrack.kube.resources import ENDPOINT_SLICES, SERVICES
from dryrack.node.network.directory import Directory, service_of
from dryrack.node.network.relay import Handler, connected, serve
from dryrack.node.network.router_client import NetworkOff, RouterClient
from dryrack.node.network.service_proxy import ServiceProxy

_ANY, _LOOPBACK = "0.0.0.0", "127.0.0.1"


class PodNetwork:
    def __init__(self, informers: Informers, api: tuple[str, int]) -> None:
        self._informers, self._api = informers, api
        self.router, self._tasks = RouterClient(), Tasks()
        self.obstacle: str | None = None  # as of the last attempt
        self._starting: asyncio.Future[None] | None = None
        self._is_up = False
        self._namespaces: dict[str, int] = {}  # by the pod's address
        self._listeners: dict[str, list[asyncio.Task[None]]] = {}  # those inside each namespace
        self._built_in: dict[str, dict[int, Handler]] = {}
        self._open_ports: set[int] = set()

    async def join(self, address: str) -> tuple[int, int]:
        """The user and network namespaces for a pod's sandboxes. One caller at a time for each pod."""
        if address not in self._namespaces:
            try:
                await self._start()
                self._namespaces[address], self.obstacle = await self.router.attach(address), None
            except NetworkOff as off:
                self.obstacle = str(off)
                raise
            self._listeners[address] = [
                self._tasks.spawn(self._listen(port, address)) for port in self._built_in.get(address, ())
            ]
        return self.router.namespaces[0], self._namespaces[address]

    def leave(self, address: str) -> None:
        for listener in self._listeners.pop(address, ()):
            listener.cancel()
        if address in self._namespaces:
            os.close(self._namespaces.pop(address))

    @contextmanager
    def serving(self, address: str, port: int, handle: Handler) -> Iterator[None]:
        """Lets a pod with no process listen."""
        self._built_in.setdefault(address, {})[port] = handle
        if self._is_up:
            self._open_port(port)
        try:
            yield
        finally:
            self._built_in.pop(address, None)

    async def dial(self, address: str, port: int, origin: str = "") -> socket.socket:
        """From the pod at `origin`, or else as a node would."""
        if handle := self._built_in.get(address, {}).get(port):
            near, far = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
            self._tasks.spawn(handle(far))
            return near
        if not self._is_up:
            raise _refused()
        try:
            IPv4Address(address)
        except ValueError:  # a name would be looked up on the host
            raise OSError(errno.EINVAL, "dryrack dials only addresses") from None
        return await connected(await self.router.open_socket(namespace=self._namespaces.get(origin)), address, port)

    async def dial_loopback(self, address: str, port: int) -> socket.socket:
        """As port forwarding does."""
        if port in self._built_in.get(address, ()):
            return await self.dial(address, port)
        if address not in self._namespaces:
            raise _refused()
        return await self.dial(_LOOPBACK, port, address)

    async def close(self) -> None:
        await cancel(*filter(None, [self._starting]))
        await self._tasks.close()
        self.router.close()

    async def _start(self) -> None:
        if not self._starting or (self._starting.done() and not self._is_up):
            self._starting = asyncio.ensure_future(self._start_services())
        await asyncio.shield(self._starting)

    async def _start_services(self) -> None:
        (await self.router.open_socket()).close()
        from dryrack.node.network.name_server import start_name_server  # slow to import

        services, slices = await self._informers.all_of(SERVICES, ENDPOINT_SLICES)
        directory = Directory(services.get, slices.index(service_of))
        await start_name_server(self.router, directory, self._tasks)
        proxy = ServiceProxy(self.router, directory, self.dial, self._api, self._tasks)
        proxy.queue.follow(services, key_of)
        proxy.queue.follow(slices, service_of)
        self._is_up = True
        for port in {port for ports in self._built_in.values() for port in ports}:
            self._open_port(port)
        await proxy.queue.idle()

    def _open_port(self, port: int) -> None:
        if port not in self._open_ports:
            self._open_ports.add(port)
            self._tasks.spawn(self._listen(port))

    async def _listen(self, port: int, owner: str = "") -> None:
        """In the namespace of the pod `owner`, or else in the router's, for all the pods that have none."""

        async def dispatch(connection: socket.socket) -> None:
            handle = self._built_in.get(owner or connection.getsockname()[0], {}).get(port)
            await handle(connection) if handle else connection.close()

        with suppress(OSError):
            await serve(
                await self.router.open_socket(namespace=self._namespaces.get(owner)), _ANY, port, dispatch, self._tasks
            )


def _refused() -> OSError:
    return ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
