"""ClusterIP Services over TCP. A port listens only while it has a ready endpoint, and so refuses as kube-proxy does."""

import asyncio
import random
import socket
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from dryrack.concurrency import Tasks
from dryrack.kube.objects import Key
from dryrack.kube.workqueue import WorkQueue
from dryrack.node.network.directory import Directory, cluster_ip
from dryrack.node.network.relay import connected, relay, serve
from dryrack.node.network.router_client import RouterClient

API_SERVICE = Key("default", "kubernetes")
# To an address and a port, from the pod that has the last address.
Dial = Callable[[str, int, str], Coroutine[Any, Any, socket.socket]]


class ServiceProxy:
    def __init__(
        self, router: RouterClient, directory: Directory, dial: Dial, api: tuple[str, int], tasks: Tasks
    ) -> None:
        self._router, self._directory, self._dial, self._api, self._tasks = router, directory, dial, api, tasks
        self._listeners: dict[Key, dict[tuple[str, int, str], asyncio.Task[None]]] = {}
        self.queue = WorkQueue(self._reconcile, tasks)

    async def _reconcile(self, key: Key) -> None:
        service, listeners = self._directory.service(key), self._listeners.setdefault(key, {})
        wanted = {
            (cluster_ip(service), port["port"], port.get("name", ""))
            for port in (service["spec"].get("ports", ()) if service else ())
            if service and cluster_ip(service) and port["protocol"] == "TCP"
            if key == API_SERVICE or self._directory.backends(key, port.get("name", ""))
        }
        for stale in listeners.keys() - wanted:
            listeners.pop(stale).cancel()
        for address, number, name in wanted - listeners.keys():
            serving = serve(
                await self._router.open_socket(), address, number, partial(self._forward, key, name), self._tasks
            )
            listeners[address, number, name] = self._tasks.spawn(serving)
        if not listeners:
            del self._listeners[key]

    async def _forward(self, key: Key, port_name: str, client: socket.socket) -> None:
        await relay(client, self._backend(key, port_name, client))

    async def _backend(self, key: Key, port_name: str, client: socket.socket) -> socket.socket:
        if key == API_SERVICE:  # the only way out of the pod network
            outside = socket.socket(socket.AF_INET6 if ":" in self._api[0] else socket.AF_INET)
            outside.setblocking(False)
            return await connected(outside, *self._api)
        if not (backends := self._directory.backends(key, port_name)):
            raise ConnectionRefusedError
        return await self._dial(*random.choice(backends), client.getpeername()[0])
