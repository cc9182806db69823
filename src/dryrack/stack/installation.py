"""Runs the parts of the stack that a cluster wants, and tells when they have settled."""

import asyncio
from collections.abc import Mapping

from aiohttp import web

from dryrack.concurrency import cancel
from dryrack.config.plan import NodePlan
from dryrack.kube.objects import Obj, dig, is_deleting, is_ready, name_of
from dryrack.kube.pods import restarts_of
from dryrack.kube.resources import PODS
from dryrack.node.components import Component, ComponentRun, run_component
from dryrack.node.node_object import kubelet_labels
from dryrack.node.simulated_node import SimulatedNode
from dryrack.stack.addon import Presence, StackContext
from dryrack.stack.manifests import wanted_addons
from dryrack.stack.operator.node_labels import pool_labels

_RESTART_SECONDS = 10
_NOT_READY = "node.kubernetes.io/not-ready"


def declared_labels(plan: NodePlan) -> dict[str, str]:
    return pool_labels(plan.pool) | kubelet_labels(plan.build, plan.pool.name) | plan.pool.labels


def _command_of(pod: Obj) -> str:
    return str(pod["spec"]["containers"][0].get("command", [""])[0])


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
        if not self._context.role.is_alone and any(
            taint["key"] == _NOT_READY for taint in dig(node.obj, "spec", "taints", default=())
        ):
            return "the node controller to lift its taint"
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
