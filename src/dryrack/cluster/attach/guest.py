"""Stands on the user's control plane: finds out what it has, and adds only what it lacks."""

import asyncio
import ipaddress
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from ssl import SSLContext
from typing import Any

from msgspec.structs import replace

from dryrack.cluster.attach.gate import authorizer, gate_tls
from dryrack.cluster.folders import ClusterFolder
from dryrack.cluster.state import Attachment
from dryrack.concurrency import Tasks
from dryrack.config.cluster_file import ClusterSpec, Part, Taint
from dryrack.errors import StartError
from dryrack.kube.client import Client, Conflict, NotFound
from dryrack.kube.informer import Informer, Informers
from dryrack.kube.kubeconfig import load_connection
from dryrack.kube.objects import SIMULATED_LABEL, Key, Obj, condition_of, is_deleting, key_of, labels_of
from dryrack.kube.resources import CONFIG_MAPS, CRDS, SECRETS, SLICES, Resource, resource_of
from dryrack.node.addresses import Addresses
from dryrack.node.node_object import ATTACHED_LABEL, ATTACHMENT_LABEL
from dryrack.stack.addon import Endpoint, Role
from dryrack.stack.manifests import MANAGED_LABEL, Manifests
from dryrack.stack.workloads import WORKLOAD_KINDS

# Volcano's stand-in lives in our own scheduler, and a Certification could run on real nodes.
_NEVER: tuple[Part, ...] = ("volcano", "certification")
_DOMAINS, _MPI_JOBS = "computedomains.resource.nvidia.com", "mpijobs.kubeflow.org"
_NO_WEBHOOKS = Endpoint("", "", Path(), Path())
_OLDEST_DEFAULT_GRACE = 40


def pod_network(attachment_id: str) -> ipaddress.IPv4Network:
    """A block of 240.0.0.0/4, which is reserved, so that a simulated pod never has the address of a real one."""
    return ipaddress.IPv4Network((int(ipaddress.IPv4Address("240.0.0.0")) + (int(attachment_id, 16) % 4095 << 16), 16))


class GuestGround:
    def __init__(self, folder: ClusterFolder, attachment: Attachment) -> None:
        self._folder, self._attachment = folder, attachment
        self.connection = load_connection(folder.kubeconfig, None)[0]
        self.attachment_id: str | None = attachment.id
        self.role, self.grace_seconds = Role(is_alone=False), _OLDEST_DEFAULT_GRACE
        self.addresses = Addresses(network := pod_network(attachment.id), str(network[1]))
        self.listener = attachment.listen and _listen(*attachment.listen)
        self.endpoint: tuple[str, int] | None = self.listener.getsockname()[:2] if self.listener else None
        # The MPI operator's own are the only Secrets that are watched in every namespace.
        self.filters: Mapping[Resource, Mapping[str, str]] = {
            SECRETS: {"labelSelector": "app", "fieldSelector": "type=kubernetes.io/ssh-auth"}
        }
        self.warnings = [] if self.listener else ["Logs and exec are off; --listen and --client-ca turn them on."]
        self._left_out = set(_NEVER)

    async def open(self, client: Client, tasks: Tasks, spec: ClusterSpec) -> None:
        await self._survey(client, spec)
        definitions = [obj for obj in self.manifests(self.adapted(spec)).installed if obj["kind"] == CRDS.kind]
        for stored in await asyncio.gather(*(client.ensure(obj) for obj in definitions)):
            while condition_of(stored, "Established").get("status") != "True":
                await asyncio.sleep(0.05)
                stored = await client.get(CRDS, key_of(stored))

    async def _survey(self, client: Client, spec: ClusterSpec) -> None:
        """A kind that `attach` did not define has a controller of the cluster's own."""
        domains, jobs = [await client.find(CRDS, Key("", name)) for name in (_DOMAINS, _MPI_JOBS)]
        if jobs and ATTACHED_LABEL not in labels_of(jobs):
            self._left_out.add("mpi-operator")
        if domains and ATTACHED_LABEL not in labels_of(domains):
            self.role = Role(is_alone=False, controls_domains=False, joins_domains=MANAGED_LABEL in labels_of(domains))
        if not self.role.joins_domains:
            self.warnings.append("The cluster has NVIDIA's DRA driver, so the simulated nodes join no ComputeDomain.")
        try:
            await client.request("GET", SLICES.path(), query={"limit": "1"})
        except NotFound:
            self._left_out.add("dra")
            self.warnings.append("DRA and ComputeDomains are off; they need Kubernetes 1.34 or newer.")
        for workload in (obj for obj in self.manifests(self.adapted(spec)).installed if obj["kind"] in WORKLOAD_KINDS):
            found = await client.find(resource_of(workload["apiVersion"], workload["kind"]), key_of(workload))
            if found and MANAGED_LABEL not in labels_of(found):
                self._left_out.add("stack-pods")
                self.warnings.append(f"The simulated stack runs without pods, since the cluster has {key_of(found)}.")
                break

    def adapted(self, spec: ClusterSpec) -> ClusterSpec:
        if "dra" in self._left_out and any(pool.allocation == "dra" for pool in spec.pools):
            raise StartError("`allocation: dra` needs Kubernetes 1.34 or newer")
        labels = {
            ATTACHED_LABEL: "true",
            ATTACHMENT_LABEL: self._attachment.id,
            "node.kubernetes.io/exclude-from-external-load-balancers": "true",
        }
        taints = (Taint(key=SIMULATED_LABEL, value="true", effect="NoSchedule"),) * self._attachment.taint
        pools = (
            replace(pool, labels=pool.labels | labels, taints=tuple(dict.fromkeys((*pool.taints, *taints))))
            for pool in spec.pools
        )
        return replace(spec, pools=tuple(pools), without=tuple(sorted({*spec.without, *self._left_out})))

    def manifests(self, spec: ClusterSpec) -> Manifests:
        manifests = Manifests(spec, _NO_WEBHOOKS)
        manifests.objects = [obj for obj in manifests.objects if self.role.controls_domains or not _is_for_domains(obj)]
        for obj in manifests.objects:
            obj["metadata"]["labels"][ATTACHED_LABEL] = "true"
            if obj["kind"] in WORKLOAD_KINDS:  # a real kubelet under our agent counts as simulated too
                obj["spec"]["template"]["spec"]["nodeSelector"][ATTACHED_LABEL] = "true"
        return manifests

    async def install(self, client: Client, manifests: Manifests) -> None:
        rest = [obj for obj in manifests.installed if obj["kind"] != CRDS.kind]
        for first in (True, False):
            await asyncio.gather(*(_provide(client, obj) for obj in rest if (obj["kind"] == "Namespace") == first))

    async def ready(self, client: Client) -> None:
        """It was before we came."""

    async def secrets(self, client: Client, informers: Informers, tasks: Tasks) -> Mapping[str, Informer]:
        return {
            name: await Informer(client, SECRETS, name).start(tasks) for name in self._attachment.trusted_namespaces
        }

    def guards(self, client: Client) -> tuple[SSLContext, Sequence[Callable[..., Awaitable[Any]]]]:
        assert self.endpoint
        return gate_tls(self._folder, self.endpoint[0], self._attachment.client_ca), [authorizer(client)]


def _listen(address: str, port: int) -> socket.socket:
    try:
        return socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        raise StartError(f"--listen: cannot listen on {address} at port {port}: {error.strerror}") from None


def _is_for_domains(obj: Obj) -> bool:
    name = key_of(obj).name
    return name.startswith(("computedomain", "compute-domain")) or name == "dra-driver-nvidia-gpu-controller"


async def _provide(client: Client, wanted: Obj) -> None:
    """What exists stays as it is. Only the device plugin's ConfigMap, which attachments share, gains entries."""
    if is_deleting(stored := await client.ensure(wanted)):
        raise Conflict(409, f"{wanted['kind']} {key_of(wanted)} is still being deleted; try again in a moment")
    if wanted["kind"] == CONFIG_MAPS.kind and not wanted["data"].items() <= stored.get("data", {}).items():
        if MANAGED_LABEL not in labels_of(stored):
            raise StartError(
                f"timeSlicing and mig.strategy need the ConfigMap {key_of(wanted)}, which is the cluster's own"
            )
        await client.patch(CONFIG_MAPS, key_of(wanted), {"data": wanted["data"]})
