"""The objects of the parts of the stack that a cluster wants, and their installation in a cluster of our own."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from dryrack.config.cluster_file import ClusterSpec
from dryrack.kube.client import Client, NotFound
from dryrack.kube.manifests import load_manifests
from dryrack.kube.objects import Obj, condition_of, key_of, labels_of, timestamp
from dryrack.kube.resources import CRDS, DAEMON_SETS, DEVICE_CLASSES, SLICES, Resource, resource_of
from dryrack.stack.addon import Addon, Endpoint
from dryrack.stack.dra.addon import DRA_DRIVER
from dryrack.stack.mpi.addon import MPI_OPERATOR
from dryrack.stack.operator.addon import GPU_OPERATOR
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


def wanted_addons(spec: ClusterSpec) -> list[Addon]:
    return [addon for addon in ADDONS if addon.part not in spec.without]


def scheduler_settings(spec: ClusterSpec, endpoint: Endpoint) -> Obj:
    return {key: value for addon in wanted_addons(spec) for key, value in addon.scheduler(endpoint).items()}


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
    def installed(self) -> list[Obj]:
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
        rest = [obj for obj in self.installed if obj["kind"] != CRDS.kind]
        for first in (True, False):
            await asyncio.gather(*(client.apply(obj) for obj in rest if (obj["kind"] == "Namespace") == first))

    async def prune(self, client: Client) -> None:
        wanted = {(obj["kind"], key_of(obj)) for obj in self.installed}
        for resource in _PRUNED:
            for obj in await client.list(resource, labelSelector=MANAGED_LABEL):
                if (resource.kind, key_of(obj)) not in wanted:
                    await client.delete(resource, obj)
                    if resource == CRDS:
                        await release_instances(client, obj)
        if "dra" in self._spec.without:
            for published in await client.list(SLICES):
                if published["spec"]["driver"].endswith(".nvidia.com"):
                    await client.delete(SLICES, published)

    def node_selectors(self) -> dict[str, dict[str, str]]:
        """Where each DaemonSet's commands run."""
        pods = [obj["spec"]["template"]["spec"] for obj in self.objects if obj["kind"] == "DaemonSet"]
        return {container["command"][0]: pod["nodeSelector"] for pod in pods for container in pod["containers"]}


async def release_instances(client: Client, definition: Obj, only: str = "") -> None:
    """Their controller is gone, so nobody else would remove their finalizers."""
    resource = defined_by(definition)
    with suppress(NotFound):
        for obj in await client.list(resource):
            if finalizers := obj["metadata"].get("finalizers"):
                kept = [name for name in finalizers if only and name != only]
                await client.patch(resource, key_of(obj), {"metadata": {"finalizers": kept}})


def defined_by(definition: Obj) -> Resource:
    spec = definition["spec"]
    return Resource(f"{spec['group']}/{spec['versions'][0]['name']}", spec["names"]["kind"], spec["names"]["plural"])
