"""Wires the control plane, the simulated nodes and the stack together, and brings them in line with a spec."""

import asyncio
import gc
import socket
import ssl
from collections.abc import Callable, Collection, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

import msgspec
from aiohttp import web

from dryrack.cluster.certification_controller import CertificationController
from dryrack.cluster.children import Children, log_tail
from dryrack.cluster.control_plane import ControlPlane, grace_seconds
from dryrack.cluster.credentials import client_tls, encoded, endpoint_tls
from dryrack.cluster.folders import ClusterFolder, cache_folder
from dryrack.cluster.memory import return_memory
from dryrack.cluster.ports import Listeners, port_of
from dryrack.cluster.roster import Roster
from dryrack.concurrency import Tasks, cancel
from dryrack.config.cluster_file import ClusterSpec
from dryrack.errors import StartError
from dryrack.kube.client import ApiError, Client, Connection
from dryrack.kube.events import Recorder
from dryrack.kube.informer import Informers
from dryrack.kube.objects import Key, dig, key_of
from dryrack.kube.resources import CERTIFICATIONS, CONFIG_MAPS, FAULTS, NODES, PODS, SECRETS, SERVICE_ACCOUNTS, SERVICES
from dryrack.node.endpoint.server import NodeEndpoint
from dryrack.node.heartbeats import Heartbeats
from dryrack.node.images import Images
from dryrack.node.kubelet import Kubelet
from dryrack.node.logins import Logins
from dryrack.node.network.pod_network import PodNetwork
from dryrack.node.runtime import Runtime
from dryrack.node.sandbox.bubblewrap import Sandboxes
from dryrack.node.sources import Sources
from dryrack.stack.addon import Endpoint, StackContext
from dryrack.stack.fault_controller import FaultController
from dryrack.stack.installation import Manifests, Stack, scheduler_settings

API_START_SECONDS = 120
# `up` gives up when what it waits for has not changed for this long.
STALL_SECONDS = 90
_LOOK_EVERY = 0.02


class Simulation:
    def __init__(
        self,
        folder: ClusterFolder,
        spec: ClusterSpec,
        control_plane: ControlPlane,
        children: Children,
        bwrap: Path,
        listeners: Listeners,
    ) -> None:
        self.folder, self.spec, self.control_plane, self.children = folder, spec, control_plane, children
        self.metrics_url = f"http://127.0.0.1:{port_of(listeners.metrics)}/metrics"
        self._listeners, self._tasks, self._cleanup = listeners, Tasks(), AsyncExitStack()
        self._first_size = sum(pool.nodes for pool in spec.pools)
        self._certifications: CertificationController | None = None
        self._endpoint = Endpoint(
            f"https://127.0.0.1:{port_of(listeners.endpoint)}",
            encoded(folder.pki / "endpoint-ca.crt"),
            folder.pki / "endpoint-client.crt",
            folder.pki / "endpoint-client.key",
        )
        self.sandboxes = Sandboxes(bwrap, folder.path / "sandboxes", secrets=[Path.home(), folder.home])

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as cleanup:
            connection = Connection(self.control_plane.server, client_tls(self.folder))
            self.client = await cleanup.enter_async_context(Client(connection, is_ours=True))
            self._lease_client = await cleanup.enter_async_context(Client(connection, is_ours=True))
            cleanup.push_async_callback(self._tasks.close)
            self._tasks.spawn(self.sandboxes.obstacle())
            manifests = Manifests(self.spec, self._endpoint)
            # It serves a second before it is ready, which is time enough for most of our own start.
            await self._wait_for_api_server("/api/v1/namespaces/kube-system")
            self.control_plane.start_scheduler(scheduler_settings(self.spec, self._endpoint))
            # The garbage collector looks for new kinds only every 30 s, so ours must be there when it starts.
            await manifests.install_definitions(self.client)
            self._controllers_started = self._tasks.spawn(self._start_controller_manager())
            await asyncio.gather(manifests.prune(self.client), self._start_nodes_and_stack(manifests, cleanup))
            self._cleanup = cleanup.pop_all()
        gc.freeze()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    async def _start_controller_manager(self) -> None:
        await self._wait_for_api_server("/readyz")  # started earlier, it would look only once a second
        self.control_plane.start_controller_manager(self._first_size)

    async def _wait_for_api_server(self, path: str) -> None:
        deadline = asyncio.get_running_loop().time() + API_START_SECONDS
        async with Client(self.client.connection, patience=0) as impatient:
            while True:
                try:
                    await impatient.request("GET", path)
                    return
                except ApiError:
                    if asyncio.get_running_loop().time() > deadline:
                        tail = log_tail(self.folder.logs / "kube-apiserver.log")
                        raise StartError(f"kube-apiserver was not ready after {API_START_SECONDS} s:\n{tail}") from None
                await asyncio.sleep(2 * _LOOK_EVERY)

    async def _start_nodes_and_stack(self, manifests: Manifests, cleanup: AsyncExitStack) -> None:
        client, self._informers = self.client, Informers(self.client, self._tasks)
        nodes, pods, config_maps, secrets, services = await self._informers.all_of(
            NODES, PODS, CONFIG_MAPS, SECRETS, SERVICES
        )
        services_in = services.index(lambda service: key_of(service).namespace)
        runtime = Runtime(
            client=client,
            recorder=Recorder(client),
            heartbeats=Heartbeats(self._lease_client, grace_seconds(self._first_size)),
            sources=Sources(client, config_maps, secrets),
            services_in=services_in,
            logins=Logins(services_in, services.changed),
            network=PodNetwork(self._informers, self.control_plane.address),
            images=Images(cache_folder() / "images"),
            sandboxes=self.sandboxes,
            folder=self.folder.path / "kubelet",
            endpoint_port=port_of(self._listeners.endpoint),
            kubelet_version=msgspec.json.decode(await client.request("GET", "/version"))["gitVersion"],
        )
        cleanup.push_async_callback(runtime.network.close)
        self._tasks.spawn(runtime.recorder.run())
        self._tasks.spawn(return_memory(nodes, pods))
        self.kubelet = Kubelet(runtime, nodes, pods)
        self._context = StackContext(
            spec=self.spec,
            client=client,
            informers=self._informers,
            recorder=runtime.recorder,
            kubelet=self.kubelet,
            tasks=self._tasks,
        )
        self.stack = Stack(self._context, manifests.node_selectors())
        await self.stack.start()
        self.roster = Roster(self.kubelet, self.stack)
        cleanup.push_async_callback(self.roster.close)
        self.faults = FaultController(client, self._tasks, self.roster, await self._informers.of(FAULTS))
        routes = [*NodeEndpoint(self.kubelet).routes(), *self.stack.routes]
        await _serve(routes, self._listeners.endpoint, endpoint_tls(self.folder), cleanup)
        await _serve(self.stack.open_routes, self._listeners.metrics, None, cleanup)

    async def converge(self, spec: ClusterSpec, report: Callable[[str], None]) -> None:
        """Returns when a GPU pod can run on every node."""
        self.spec = self._context.spec = spec
        self.kubelet.runtime.images.rules = spec.images
        manifests, config_maps = Manifests(spec, self._endpoint), await self._informers.of(CONFIG_MAPS)
        report("Installing the GPU stack")
        await manifests.install(self.client)
        for wanted in (obj for obj in manifests.objects if obj["kind"] == CONFIG_MAPS.kind):
            await config_maps.changed.until(
                lambda: wanted["data"].items() <= dig(config_maps.get(key_of(wanted)), "data", default={}).items()  # noqa: B023
            )
        await self._converge_nodes(spec, report)
        self.faults.resync()
        await self.faults.settled()
        await asyncio.shield(self._controllers_started)
        await self.wait_until_settled(self.kubelet.nodes, report)
        while not await self.client.find(SERVICE_ACCOUNTS, Key("default", "default")):
            await asyncio.sleep(_LOOK_EVERY)
        self.children.restart = True
        # Only now, or a run that resumes would find nodes that are still starting, and blame them.
        if "certification" not in spec.without and not self._certifications:
            self._certifications = CertificationController(self._context, await self._informers.of(CERTIFICATIONS))

    async def _converge_nodes(self, spec: ClusterSpec, report: Callable[[str], None]) -> None:
        converging, total = asyncio.ensure_future(self.roster.converge(spec)), sum(pool.nodes for pool in spec.pools)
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
    routes: Sequence[web.RouteDef], listener: socket.socket, tls: ssl.SSLContext | None, cleanup: AsyncExitStack
) -> None:
    application = web.Application(client_max_size=64 << 20)
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    cleanup.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener, ssl_context=tls, backlog=1024).start()
