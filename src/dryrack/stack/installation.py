"""Installs the parts of the stack that a cluster wants, and tells when they have settled."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from dryrack.concurrency import cancel
from dryrack.config.cluster_file import ClusterSpec
from dryrack.config.plan import NodePlan
from dryrack.kube.client import Client, NotFound
from dryrack.kube.manifests import load_manifests
from dryrack.kube.objects import Obj, condition_of, is_deleting, is_ready, key_of, labels_of, name_of, timestamp
from dryrack.kube.pods import restarts_of
from dryrack.kube.resources import CRDS, DAEMON_SETS, DEVICE_CLASSES, PODS, SLICES, Resource, resource_of
from dryrack.node.components import Component, ComponentRun, run_component
from dryrack.node.node_object import kubelet_labels
from dryrack.node.simulated_node import SimulatedNode
from dryrack.stack.addon import Addon, Endpoint, Presence, StackContext
from dryrack.stack.dra.addon import DRA_DRIVER
from dryrack.stack.mpi.addon import MPI_OPERATOR
from dryrack.stack.operator.addon import GPU_OPERATOR
from dryrack.stack.operator.node_labels import pool_labels
from dryrack.stack.rdma import RDMA_PLUGIN
from dryrack.stack.volcano.addon import VOLCANO
from dryrack.stack.workloads import WORKLOAD_KINDS

ADDONS = (GPU_OPERATOR, RDMA_PLUGIN, DRA_DRIVER, VOLCANO, MPI_OPERATOR)
MANAGED_LABEL = "dryrack.dev/managed"
# What goes when its part is left out. Namespaces stay, since users may have put things there.
_PRUNED = (
    resource_of("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"),
    resource_of("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
    resource_of("apps/v1", "Deployment"),
    DAEMON_SETS,
    DEVICE_CLASSES,
    CRDS,
)
_RESTART_SECONDS = 10


def wanted_addons(spec: ClusterSpec) -> list[Addon]:
    return [addon for addon in ADDONS if addon.part not in spec.without]


def scheduler_settings(spec: ClusterSpec, endpoint: Endpoint) -> Obj:
    return {key: value for addon in wanted_addons(spec) for key, value in addon.scheduler(endpoint).items()}


def declared_labels(plan: NodePlan) -> dict[str, str]:
    return pool_labels(plan.pool) | kubelet_labels(plan.build, plan.pool.name) | plan.pool.labels


class Manifests:
    def __init__(self, spec: ClusterSpec, endpoint: Endpoint) -> None:
        self.objects = [obj for addon in wanted_addons(spec) for obj in addon.manifests(spec, endpoint)]
        self.objects += load_manifests(Path(__file__).with_name("fault_crd.yaml"))
        if "certification" not in spec.without:
            self.objects += load_manifests(Path(__file__).with_name("certification.yaml"))
        self._spec = spec
        for obj in self.objects:
            obj["metadata"]["labels"] = labels_of(obj) | {MANAGED_LABEL: "true"}

    @property
    def _installed(self) -> list[Obj]:
        has_pods = "stack-pods" not in self._spec.without
        return [obj for obj in self.objects if has_pods or obj["kind"] not in WORKLOAD_KINDS]

    async def install_definitions(self, client: Client) -> None:
        async def install(definition: Obj) -> None:
            stored = await client.apply(definition)
            while condition_of(stored, "Established").get("status") != "True":
                await asyncio.sleep(0.02)
                stored = await client.get(CRDS, key_of(definition))
            # For 5 s after that, the API server delays each create by 2 s, for the sake of peers that it lacks here.
            aged = [
                entry | {"lastTransitionTime": timestamp(time.time() - 10)} for entry in stored["status"]["conditions"]
            ]
            await client.patch(CRDS, key_of(stored), {"status": {"conditions": aged}}, subresource="status")

        await asyncio.gather(*(install(obj) for obj in self.objects if obj["kind"] == CRDS.kind))

    async def install(self, client: Client) -> None:
        rest = [obj for obj in self._installed if obj["kind"] != CRDS.kind]
        for first in (True, False):
            await asyncio.gather(*(client.apply(obj) for obj in rest if (obj["kind"] == "Namespace") == first))

    async def prune(self, client: Client) -> None:
        wanted = {(obj["kind"], key_of(obj)) for obj in self._installed}
        for resource in _PRUNED:
            for obj in await client.list(resource, labelSelector=MANAGED_LABEL):
                if (resource.kind, key_of(obj)) not in wanted:
                    await client.delete(resource, obj)
                    if resource == CRDS:
                        await _release_instances(client, obj)
        if "dra" in self._spec.without:
            for published in await client.list(SLICES):
                if published["spec"]["driver"].endswith(".nvidia.com"):
                    await client.delete(SLICES, published)

    def node_selectors(self) -> dict[str, dict[str, str]]:
        """Where each DaemonSet's commands run."""
        pods = [obj["spec"]["template"]["spec"] for obj in self.objects if obj["kind"] == "DaemonSet"]
        return {container["command"][0]: pod["nodeSelector"] for pod in pods for container in pod["containers"]}


def _command_of(pod: Obj) -> str:
    return str(pod["spec"]["containers"][0].get("command", [""])[0])


async def _release_instances(client: Client, definition: Obj) -> None:
    """Their controller is gone, so nobody else would remove their finalizers."""
    spec = definition["spec"]
    resource = Resource(
        f"{spec['group']}/{spec['versions'][0]['name']}", spec["names"]["kind"], spec["names"]["plural"]
    )
    with suppress(NotFound):
        for obj in await client.list(resource):
            if obj["metadata"].get("finalizers"):
                await client.patch(resource, key_of(obj), {"metadata": {"finalizers": None}})


class Stack:
    def __init__(self, context: StackContext, selectors: Mapping[str, Mapping[str, str]]) -> None:
        self._context, self._selectors = context, selectors
        self._on_nodes: dict[str, Component] = {}
        self._controllers: dict[str, Presence] = {}
        self.routes: list[web.RouteDef] = []
        self.open_routes: list[web.RouteDef] = []

    async def start(self) -> None:
        components = self._context.kubelet.runtime.components
        for running in await asyncio.gather(
            *(addon.start(self._context) for addon in wanted_addons(self._context.spec))
        ):
            self._on_nodes |= running.on_nodes
            self._controllers |= running.controllers
            self.routes += running.routes
            self.open_routes += running.open_routes
            components |= {**(running.on_nodes if self._context.has_pods else {}), **running.others}
        components |= {name: presence.component for name, presence in self._controllers.items()}

    async def attend(self, node: SimulatedNode) -> None:
        """Without the stack's pods, its components run straight on each node, under the same selectors."""
        for name in self._on_nodes if not self._context.has_pods else ():
            node.tasks.spawn(self._run_while_selected(name, node))
        for _ in ("they start", "they make their first pass"):
            await asyncio.sleep(0)

    async def _run_while_selected(self, name: str, node: SimulatedNode) -> None:
        while await node.changed.until(lambda: self._selects(name, node)):
            running = node.tasks.spawn(run_component(self._on_nodes[name], ComponentRun(name, node)))
            running.add_done_callback(node.changed.notify)
            await node.changed.until(lambda: running.done() or not self._selects(name, node))  # noqa: B023
            if running.done():
                machine, labels = node.machine, node.labels
                await node.changed.within(_RESTART_SECONDS, lambda: (node.machine, node.labels) != (machine, labels))  # noqa: B023
            await cancel(running)

    def _selects(self, name: str, node: SimulatedNode) -> bool:
        return self._selectors[name].items() <= node.labels.items()

    def unsettled_on(self, node: SimulatedNode) -> str | None:
        """What the node still waits for."""
        for name in self._selectors:
            state = node.components.get(name)
            if name in self._on_nodes and self._selects(name, node) and state not in ("settled", "crashed"):
                return name
            if self._context.has_pods and self._selects(name, node) and state is None:
                return name
        for pod in self._context.kubelet.pods_on(node.name):
            starting = not is_ready(pod) and not restarts_of(pod)
            if starting and not is_deleting(pod) and _command_of(pod) in self._selectors:
                return name_of(pod)
        return None if node.is_reported else "its status"

    def note_down_nodes(self) -> None:
        kubelet = self._context.kubelet
        stranded = {_command_of(pod) for name in kubelet.down for pod in kubelet.pods_on(name)}
        for name, presence in self._controllers.items():
            presence.set_stranded(name in stranded)

    async def restart_crashed(self, node: SimulatedNode) -> None:
        """After a repair, a component need not sit out its back-off."""
        for worker in list(node.occupants.values()):
            if any(
                node.components.get(container.get("command", [""])[0]) == "crashed"
                for container in worker.pod["spec"]["containers"]
            ):
                await self._context.client.delete(PODS, worker.pod)
        for name in [name for name, state in node.components.items() if state == "crashed"]:
            del node.components[name]

    def absent_controller(self) -> str | None:
        return next((name for name, presence in self._controllers.items() if not presence.is_up), None)
