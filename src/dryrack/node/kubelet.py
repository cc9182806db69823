"""Hands pods and Node updates to the simulated nodes. One watch of each serves them all."""

import asyncio
from contextlib import suppress

from dryrack.kube.client import NotFound
from dryrack.kube.informer import Informer
from dryrack.kube.objects import Key, Obj, key_of, name_of, uid_of
from dryrack.kube.pods import node_of
from dryrack.kube.resources import NODES, PODS
from dryrack.node.confined_paths import remove_tree
from dryrack.node.pod_worker import PodWorker
from dryrack.node.runtime import Runtime
from dryrack.node.simulated_node import SimulatedNode


class Kubelet:
    def __init__(self, runtime: Runtime, nodes: Informer, pods: Informer) -> None:
        self.runtime, self.node_objects = runtime, nodes
        self.nodes: dict[str, SimulatedNode] = {}
        self.down: set[str] = set()  # the nodes that a fault has switched off
        self.pods_on = pods.index(node_of)
        self._workers: dict[Key, PodWorker] = {}
        self._remove_orphans(pods)
        nodes.subscribe(self._node_changed)
        pods.subscribe(self._pod_changed)

    def worker(self, key: Key) -> PodWorker | None:
        return self._workers.get(key)

    def start(self, node: SimulatedNode) -> None:
        """Boot a registered node, with the pods that are bound to it."""
        self.nodes[node.name] = node
        if (known := self.node_objects.get(node.key)) and uid_of(known) == uid_of(node.obj):
            node.observe(known)
        node.boot()
        for pod in sorted(self.pods_on(node.name), key=lambda pod: pod["metadata"]["creationTimestamp"]):
            self._pod_changed(None, pod)

    async def stop(self, name: str) -> None:
        """Cut a node's power."""
        if node := self.nodes.pop(name, None):
            await node.power_off()

    async def remove(self, obj: Obj) -> None:
        """Take a node out of the cluster, with its pods and its files."""
        client, name = self.runtime.client, name_of(obj)
        await self.stop(name)
        await client.delete(NODES, obj)
        # The scheduler may bind a pod for a moment longer; the pod garbage collector takes those.
        for pod in self.pods_on(name):
            with suppress(NotFound):
                await client.delete(PODS, pod, grace=0)
            await asyncio.to_thread(remove_tree, self.runtime.folder / "pods" / uid_of(pod))
        await asyncio.to_thread(remove_tree, self.runtime.folder / "nodes" / name)

    def _node_changed(self, old: Obj | None, new: Obj | None) -> None:
        if new and (node := self.nodes.get(name_of(new))) and uid_of(new) == uid_of(node.obj):
            node.observe(new)

    def _pod_changed(self, old: Obj | None, new: Obj | None) -> None:
        key = key_of(new or old or {})
        if worker := self._workers.get(key):
            worker.update(new)
            if new is None:
                del self._workers[key]
        elif new and (node := self.nodes.get(node_of(new))):
            worker = self._workers[key] = PodWorker(node, new)
            node.tasks.spawn(worker.run()).add_done_callback(lambda _: self._forget(key, worker))

    def _forget(self, key: Key, worker: PodWorker) -> None:
        if self._workers.get(key) is worker:
            del self._workers[key]

    def _remove_orphans(self, pods: Informer) -> None:
        """Pods that were deleted while dryrack was not running leave their folders behind."""
        alive = {uid_of(pod) for pod in pods}
        for folder in (self.runtime.folder / "pods").glob("*"):
            if folder.name not in alive:
                remove_tree(folder)
