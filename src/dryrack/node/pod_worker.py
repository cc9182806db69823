"""One pod on its node, from admission until its object is gone."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import msgspec

from dryrack.concurrency import Signal, Tasks, cancel
from dryrack.driver.view import Grant
from dryrack.hardware.machine import Load
from dryrack.kube.client import ApiError, Conflict, NotFound
from dryrack.kube.objects import (
    Obj,
    condition_of,
    controller_of,
    dig,
    is_deleting,
    key_of,
    name_of,
    parse_timestamp,
    timestamp,
    uid_of,
)
from dryrack.kube.pods import all_containers, has_ended, is_sidecar
from dryrack.kube.resources import PODS
from dryrack.node.admission import demands_of
from dryrack.node.claims import PrepareError
from dryrack.node.components import STACK_IMAGE_PREFIX
from dryrack.node.confined_paths import remove_tree
from dryrack.node.container import RETRY_SECONDS, Container
from dryrack.node.devices import Allocation
from dryrack.node.load import load_annotations, load_of
from dryrack.node.network.router_client import NetworkOff
from dryrack.node.pod_status import Ending, pod_status
from dryrack.node.probes import network_probes
from dryrack.node.sources import UNTRUSTED, MissingSource, uses_secrets
from dryrack.node.streams import StartFailure
from dryrack.node.volumes import PodVolumes

if TYPE_CHECKING:
    from dryrack.node.simulated_node import SimulatedNode

log = logging.getLogger(__name__)
T = TypeVar("T")
# Changes this close together reach the API server as one write.
MERGE_SECONDS = 0.01
_DEADLINE_EXCEEDED = Ending("DeadlineExceeded", "Pod was active on the node longer than the specified deadline")


class PodWorker:
    def __init__(self, node: "SimulatedNode", pod: Obj) -> None:
        self.node, self.runtime, self.pod, self.uid = node, node.runtime, pod, uid_of(pod)
        self.folder = self.runtime.folder / "pods" / self.uid
        self.tasks = Tasks()
        self.updated = Signal()  # the API object
        self.changed = Signal()  # what the status is made from
        self.gone = False
        self.grants: dict[str, Grant] = {}
        self.awaits_claims = bool(pod["spec"].get("resourceClaims"))
        self.demands = demands_of(pod)
        self.is_trusted = self.runtime.sources.trusts(key_of(pod).namespace)
        self._is_stack = pod["spec"]["containers"][0]["image"].startswith(STACK_IMAGE_PREFIX)
        self.volumes = PodVolumes(self)
        self.containers = self._containers()
        self.ip: str = dig(pod, "status", "podIP", default="")
        self._hidden_address, self._joining = "", asyncio.Lock()
        self.was_admitted = "startTime" in pod["status"] and not has_ended(pod)
        self._start_time = dig(pod, "status", "startTime", default=timestamp())
        self._ending: Ending | None = None
        self._published: Obj = pod["status"]
        self._writing: asyncio.Task[None] | None = None
        if self.was_admitted:
            self._restore()

    @property
    def hostname(self) -> str:
        spec = self.pod["spec"]
        return (
            self.node.name if spec.get("hostNetwork") else spec.get("hostname") or name_of(self.pod)[:63].rstrip("-.")
        )

    @property
    def network_address(self) -> str:
        """A `hostNetwork` pod gets a network of its own all the same, under an address that it does not publish."""
        return self._hidden_address or self.ip

    @property
    def grace_period(self) -> int:
        default = self.pod["spec"].get("terminationGracePeriodSeconds", 30)
        return 0 if self.gone else int(self.pod["metadata"].get("deletionGracePeriodSeconds", default))

    @property
    def is_written_off(self) -> bool:
        """The scheduler already counts this pod's resources as free."""
        return self.gone or has_ended(self.pod)

    @property
    def is_bystander(self) -> bool:
        """A host cluster's DaemonSets come whatever the taints. They only idle: to fail would block their rollouts."""
        return not self.is_trusted and (self._is_stack or controller_of(self.pod).get("kind") == "DaemonSet")

    def update(self, pod: Obj | None) -> None:
        load_before = load_annotations(self.pod)
        self.pod, self.gone = pod or self.pod, pod is None
        if load_annotations(self.pod) != load_before:
            self.node.weigh_load()
        if self._was_overruled():
            self._published = self.pod["status"]
        self.updated.notify()
        self.changed.notify()

    def load(self, total_memory: int) -> Load:
        try:
            return load_of(self.pod, total_memory)
        except ValueError as error:
            self.event("InvalidAnnotation", str(error), warning=True)
            return Load()

    def _was_overruled(self) -> bool:
        """The node controller marks the pods of a silent node unready, but leaves their containers' condition."""
        ready, containers = (condition_of(self.pod, kind) for kind in ("Ready", "ContainersReady"))
        return ready.get("status") == "False" and not ready.get("reason") and containers.get("status") == "True"

    def event(self, reason: str, message: str, *, warning: bool = False, field_path: str = "") -> None:
        if warning or not self._is_stack:
            self.runtime.recorder.record(
                PODS,
                self.pod,
                reason,
                message,
                component="kubelet",
                warning=warning,
                field_path=field_path,
                host=self.node.name,
            )

    async def join_network(self) -> tuple[int, int] | None:
        """Where the kernel allows none, a pod that shows no need of it still runs, with loopback alone."""
        async with self._joining:
            try:
                return await self.runtime.network.join(self.network_address)
            except NetworkOff as off:
                if any(one.get("ports") or network_probes(one) for one in all_containers(self.pod)):
                    raise StartFailure(f"this pod serves on a port, but {off}") from None
                self.event("NetworkUnavailable", f"The pod has only loopback: {off}", warning=True)
                return None

    def leave_network(self) -> None:
        self.runtime.network.leave(self.network_address)
        for address in (self.ip, self._hidden_address):
            self.runtime.addresses.release(address)

    async def run(self) -> None:
        """Cancelling this is pulling the node's plug: processes die, and nothing is reported."""
        try:
            if not has_ended(self.pod):
                await self._live()
        finally:
            await self.tasks.close()
            self.node.vacate(self)
        await self.updated.until(lambda: self.gone or is_deleting(self.pod))
        while not self.gone:
            with suppress(ApiError):
                await self.runtime.client.delete(PODS, self.pod, grace=0)
                break
        await self.updated.until(lambda: self.gone)
        if self.folder.exists():
            await asyncio.to_thread(remove_tree, self.folder)

    def _containers(self) -> list[Container]:
        spec, status = self.pod["spec"], self.pod["status"]
        waiting = "PodInitializing" if spec.get("initContainers") else "ContainerCreating"
        containers = [
            *(
                Container(self, c["name"], "sidecar" if is_sidecar(c) else "init", waiting)
                for c in spec.get("initContainers", ())
            ),
            *(Container(self, c["name"], "app", waiting) for c in spec["containers"]),
        ]
        known = {
            entry["name"]: entry
            for field in ("initContainerStatuses", "containerStatuses")
            for entry in status.get(field, ())
        }
        for container in containers:
            if container.name in known:
                container.restore(known[container.name], interrupted=not has_ended(self.pod))
        return containers

    def _restore(self) -> None:
        allocation = Allocation()
        with suppress(FileNotFoundError, msgspec.DecodeError):
            allocation = msgspec.json.decode((self.folder / "devices.json").read_bytes(), type=Allocation)
        self.node.occupy(self, allocation)
        self.runtime.addresses.reserve(self.ip)

    async def _live(self) -> None:
        if not self.was_admitted and not self._must_stop() and not await self._admit():
            return
        self.grants = dict(self.node.devices.allocations.get(self.uid, Allocation()).grants)
        publisher = self.tasks.spawn(self._keep_publishing())
        work = self.tasks.spawn(self._work())
        work.add_done_callback(self.updated.notify)
        ending = await self._wait_for_end(work)
        await cancel(work)
        await self._stop_containers()
        await self._unprepare()
        self.node.vacate(self)
        await cancel(publisher)
        if self._writing:
            await self._writing  # a write that was abandoned could land after the last one, and undo it
        self._ending = ending
        await self._publish(self._status())

    async def _admit(self) -> bool:
        if rejection := await self.node.admit(self):
            self.event(rejection.reason, rejection.message, warning=True)
            message = f"Pod was rejected: {rejection.message}"
            await self._publish(
                {"phase": "Failed", "reason": rejection.reason, "message": message, "startTime": self._start_time}
            )
            return False
        if (allocation := self.node.devices.allocations[self.uid]).ids:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / "devices.json").write_bytes(msgspec.json.encode(allocation))
        return True

    def _must_stop(self) -> bool:
        return self.is_written_off or is_deleting(self.pod)

    async def _wait_for_end(self, work: asyncio.Task[None]) -> Ending:
        while not work.done() and not self._must_stop():
            limit = self.pod["spec"].get("activeDeadlineSeconds", math.inf)
            # The start time is cut to whole seconds, and no pod should be cut short for that.
            remaining = parse_timestamp(self._start_time) + 1 + limit - time.time()
            if remaining <= 0:
                self.event(*_DEADLINE_EXCEEDED)
                return _DEADLINE_EXCEEDED
            with suppress(TimeoutError):
                async with asyncio.timeout(remaining if limit < math.inf else None):
                    await self.updated.wait()
        if work.done() and (error := work.exception()):
            return Ending("KubeletError", f"dryrack failed to run the pod: {error!r}")
        return Ending()

    async def _work(self) -> None:
        apps = [container for container in self.containers if container.role == "app"]
        if self._must_stop() or not any(container.wants_to_run() for container in apps):
            return
        if not self.is_bystander:
            await self._persist(self.volumes.check, "FailedMount", "", self.runtime.sources.changed)
        if not self.is_trusted and not self.is_bystander and uses_secrets(self.pod):
            self.event("SecretWithheld", f"The pod's Secrets are left empty: {UNTRUSTED}", warning=True)
        if self.awaits_claims:
            prefix, prepare = "Failed to prepare dynamic resources: ", lambda: self.node.claims.prepare(self.pod)
            claimed = await self._persist(prepare, "FailedPrepareDynamicResources", prefix, self.node.claims.changed)
            self.grants |= {name: self.grants.get(name, Grant()) | grant for name, grant in claimed.items()}
            self.awaits_claims = False
            self.node.occupants_changed.notify()
        if any(load_annotations(self.pod)):
            self.node.weigh_load()
        addresses = self.runtime.addresses
        self.ip = self.ip or (addresses.host if self.pod["spec"].get("hostNetwork") else addresses.take())
        self._hidden_address = addresses.take() if self.ip == addresses.host else ""
        for container in self.containers[: -len(apps)]:
            if not await self._initialise(container):
                return
        for task in [container.launch() for container in apps if container.wants_to_run()]:
            await asyncio.shield(task)

    async def _initialise(self, container: Container) -> bool:
        if container.role == "sidecar":
            container.launch()
            return await self.changed.until(lambda: container.started)
        if container.wants_to_run():
            await asyncio.shield(container.launch())
        return container.exit_code == 0

    async def _persist(self, attempt: Callable[[], Awaitable[T]], reason: str, prefix: str, hope: Signal) -> T:
        """Try until it works, with a warning for each failure."""
        while True:
            try:
                return await attempt()
            except (MissingSource, PrepareError, ApiError) as error:
                self.event(reason, f"{prefix}{error}", warning=True)
            with suppress(TimeoutError):
                await asyncio.wait_for(hope.wait(), RETRY_SECONDS)

    async def _stop_containers(self) -> None:
        """Sidecars go last, in reverse order. A later delete with a shorter grace period takes over."""
        sidecars = [container for container in reversed(self.containers) if container.role == "sidecar"]
        others = [container for container in self.containers if container.role != "sidecar"]
        deadline = math.inf

        async def stop_by(moment: float) -> None:
            await asyncio.gather(*(container.stop(moment) for container in others))
            for sidecar in sidecars:
                await sidecar.stop(moment)

        while True:
            grace = self.grace_period
            deadline = min(deadline, time.monotonic() + grace)
            stopping = self.tasks.spawn(stop_by(deadline))
            stopping.add_done_callback(self.updated.notify)
            await self.updated.until(lambda: stopping.done() or self.grace_period < grace)  # noqa: B023
            if stopping.done():
                return
            await cancel(stopping)

    async def _unprepare(self) -> None:
        self.changed.notify()
        await self._persist(lambda: self.node.claims.release(self.uid), "FailedUnprepareDynamicResources", "", Signal())

    def _status(self) -> Obj:
        return pod_status(
            self.pod,
            self.containers,
            ip=self.ip,
            host_ip=self.runtime.addresses.host,
            start_time=self._start_time,
            ending=self._ending,
            previous=self._published,
        )

    async def _keep_publishing(self) -> None:
        async for _ in self.changed.changes():
            await asyncio.sleep(MERGE_SECONDS)
            if (status := self._status()) != self._published:
                self._writing = self.tasks.spawn(self._publish(status))
                await asyncio.shield(self._writing)

    async def _publish(self, status: Obj) -> None:
        patch = {"metadata": {"uid": self.uid}, "status": status}
        while not self.is_written_off:
            try:
                self._published = status
                await self.runtime.client.patch(
                    PODS, key_of(self.pod), patch, subresource="status", kind="strategic-merge"
                )
                return
            except (NotFound, Conflict):
                return
            except ApiError as error:
                log.warning("the status of %s was refused: %s", key_of(self.pod), error)
                if 400 <= error.status < 429:
                    return
