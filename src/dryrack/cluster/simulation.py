"""Wires the control plane, the simulated nodes and the stack together, and brings them in line with a spec."""

import asyncio
import gc
import socket
import ssl
from collections.abc import Callable, Collection, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import msgspec
from aiohttp import web

from dryrack.cluster.certification_controller import CertificationController
from dryrack.cluster.children import Children, log_tail
from dryrack.cluster.folders import ClusterFolder, cache_folder
from dryrack.cluster.ground import Ground
from dryrack.cluster.memory import return_memory
from dryrack.cluster.ports import Listeners, port_of
from dryrack.cluster.roster import Roster
from dryrack.concurrency import Tasks, cancel
from dryrack.config.cluster_file import ClusterSpec
from dryrack.errors import StartError
from dryrack.kube.client import Client
from dryrack.kube.events import Recorder
from dryrack.kube.informer import Informers
from dryrack.kube.objects import dig, key_of
from dryrack.kube.resources import CERTIFICATIONS, CONFIG_MAPS, FAULTS, NODES, PODS, SERVICES
from dryrack.node.endpoint.server import NodeEndpoint
from dryrack.node.heartbeats import Heartbeats
from dryrack.node.images import Images
from dryrack.node.kubelet import Kubelet
from dryrack.node.logins import Logins
from dryrack.node.network.pod_network import PodNetwork
from dryrack.node.runtime import Runtime
from dryrack.node.sandbox.bubblewrap import Sandboxes
from dryrack.node.sources import Sources
from dryrack.stack.addon import StackContext
from dryrack.stack.fault_controller import FaultController
from dryrack.stack.installation import Stack

# `up` gives up when what it waits for has not changed for this long.
STALL_SECONDS = 90
_LOOK_EVERY = 0.02


class Simulation:
    def __init__(
        self,
        folder: ClusterFolder,
        spec: ClusterSpec,
        ground: Ground,
        children: Children,
        bwrap: Path,
        listeners: Listeners,
    ) -> None:
        self.folder, self.spec, self.ground, self.children = folder, spec, ground, children
        self.metrics_url = f"http://127.0.0.1:{port_of(listeners.metrics)}/metrics"
        self._listeners, self._tasks, self._cleanup = listeners, Tasks(), AsyncExitStack()
        self._certifications: CertificationController | None = None
        self.sandboxes = Sandboxes(bwrap, folder.path / "sandboxes", secrets=[Path.home(), folder.home])

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as cleanup:
            self.client, self._lease_client = [
                await cleanup.enter_async_context(
                    Client(self.ground.connection, is_ours=not self.ground.attachment_id, at_once=at_once)
                )
                for at_once in (32, 8)
            ]
            cleanup.push_async_callback(self._tasks.close)
            self._tasks.spawn(self.sandboxes.obstacle())
            await self.ground.open(self.client, self._tasks, self.spec)
            self.spec = self.ground.adapted(self.spec)
            await self._start_nodes_and_stack(cleanup)
            self._cleanup = cleanup.pop_all()
        gc.freeze()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    async def _start_nodes_and_stack(self, cleanup: AsyncExitStack) -> None:
        client, ground, self._informers = (
            self.client,
            self.ground,
            Informers(self.client, self._tasks, self.ground.filters),
        )
        (nodes, pods, config_maps, services), secrets = await asyncio.gather(
            self._informers.all_of(NODES, PODS, CONFIG_MAPS, SERVICES),
            ground.secrets(client, self._informers, self._tasks),
        )
        services_in, server = (
            services.index(lambda service: key_of(service).namespace),
            urlsplit(client.connection.server),
        )
        runtime = Runtime(
            client=client,
            recorder=Recorder(client),
            heartbeats=Heartbeats(self._lease_client, ground.grace_seconds),
            sources=Sources(client, config_maps, secrets),
            services_in=services_in,
            logins=Logins(services_in, services.changed),
            network=PodNetwork(self._informers, (server.hostname or "", server.port or 443)),
            images=Images(cache_folder() / "images"),
            sandboxes=self.sandboxes,
            addresses=ground.addresses,
            folder=self.folder.path / "kubelet",
            endpoint=ground.endpoint,
            kubelet_version=msgspec.json.decode(await client.request("GET", "/version"))["gitVersion"],
        )
        cleanup.push_async_callback(runtime.network.close)
        self._tasks.spawn(runtime.recorder.run())
        self._tasks.spawn(return_memory(runtime.recorder, nodes, pods))
        self.kubelet = Kubelet(runtime, nodes, pods)
        self._context = StackContext(
            spec=self.spec,
            client=client,
            informers=self._informers,
            recorder=runtime.recorder,
            kubelet=self.kubelet,
            tasks=self._tasks,
            role=ground.role,
        )
        self.stack = Stack(self._context, ground.manifests(self.spec).node_selectors())
        await self.stack.start()
        self.roster = Roster(self.kubelet, self.stack, ground.attachment_id)
        cleanup.push_async_callback(self.roster.close)
        self.faults = FaultController(client, self._tasks, self.roster, await self._informers.of(FAULTS))
        if self._listeners.endpoint:
            routes = [*NodeEndpoint(self.kubelet).routes(), *self.stack.routes]
            await _serve(routes, self._listeners.endpoint, cleanup, *ground.guards(client))
        await _serve(self.stack.open_routes, self._listeners.metrics, cleanup)

    async def converge(self, asked: ClusterSpec, report: Callable[[str], None]) -> None:
        """Returns when a GPU pod can run on every node."""
        self.roster.check(spec := self.ground.adapted(asked))
        self.spec = self._context.spec = spec
        self.kubelet.runtime.images.rules = spec.images
        manifests, config_maps = self.ground.manifests(spec), await self._informers.of(CONFIG_MAPS)
        report("Installing the GPU stack")
        await self.ground.install(self.client, manifests)
        for wanted in (obj for obj in manifests.objects if obj["kind"] == CONFIG_MAPS.kind):
            await config_maps.changed.until(
                lambda: wanted["data"].items() <= dig(config_maps.get(key_of(wanted)), "data", default={}).items()  # noqa: B023
            )
        await self._converge_nodes(spec, report)
        self.faults.resync()
        await self.faults.settled()
        await self.ground.ready(self.client)
        await self.wait_until_settled(self.kubelet.nodes, report)
        self.children.restart = True
        # Only now, or a run that resumes would find nodes that are still starting, and blame them.
        if "certification" not in spec.without and not self._certifications:
            self._certifications = CertificationController(self._context, await self._informers.of(CERTIFICATIONS))

    async def _converge_nodes(self, spec: ClusterSpec, report: Callable[[str], None]) -> None:
        converging, total = asyncio.ensure_future(self.roster.converge(spec)), spec.node_count
        try:
            while not (await asyncio.wait([converging], timeout=1))[0]:
                count = len(self.kubelet.nodes)
                report(
                    f"Removing nodes ({count - total} left)"
                    if count > total
                    else f"Registering nodes ({count} of {total})"
                )
        finally:
            await cancel(converging)
        converging.result()

    async def wait_until_settled(
        self, names: Collection[str], report: Callable[[str], None] = lambda text: None
    ) -> None:
        loop, total = asyncio.get_running_loop(), len(names)
        waiting, before, deadline = dict.fromkeys(names, ""), None, 0.0
        while True:
            nodes = [node for name in waiting if (node := self.kubelet.nodes.get(name))]
            waiting = {node.name: what for node in nodes if (what := self.stack.unsettled_on(node))}
            if not waiting and not (self.kubelet.nodes and (controller := self.stack.absent_controller())):
                return
            what = next((f"{what} on {name}" for name, what in waiting.items()), None) or controller
            if (len(waiting), what) != before:
                before, deadline = (len(waiting), what), loop.time() + STALL_SECONDS
                report(f"Starting nodes ({total - len(waiting)} of {total} ready)")
            if loop.time() > deadline:
                tail = "\n".join(
                    f"{path.stem}:\n{log_tail(path, 4)}" for path in sorted(self.folder.logs.glob("*.log"))
                )
                raise StartError(f"still waiting for {what} after {STALL_SECONDS} s:\n{tail}")
            await asyncio.sleep(_LOOK_EVERY * (1 + len(waiting) / 50))


async def _serve(
    routes: Sequence[web.RouteDef],
    listener: socket.socket,
    cleanup: AsyncExitStack,
    tls: ssl.SSLContext | None = None,
    middlewares: Sequence[Any] = (),
) -> None:
    application = web.Application(client_max_size=64 << 20, middlewares=middlewares)
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    cleanup.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener, ssl_context=tls, backlog=1024).start()
