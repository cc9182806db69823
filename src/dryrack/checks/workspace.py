"""Everything that one run creates in a cluster, and its removal however the run ends.

A run marks itself with a heartbeat on its namespace, or on a ConfigMap in the user's. A later run removes what
belongs to a mark whose process is gone or whose heartbeat has stopped, and leaves concurrent runs alone.
"""

import asyncio
import json
import os
import secrets
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from dryrack.checks.placement import manifest
from dryrack.concurrency import Signal, Tasks
from dryrack.errors import InputError
from dryrack.kube.client import ApiError, Client, NotFound
from dryrack.kube.informer import Informer
from dryrack.kube.objects import Key, Obj, annotations_of, is_deleting, key_of, labels_of, name_of
from dryrack.kube.resources import (
    COMPUTE_DOMAINS,
    CONFIG_MAPS,
    EVENTS,
    NAMESPACES,
    PODS,
    SERVICE_ACCOUNTS,
    Resource,
    resource_of,
)

RUN_LABEL = "dryrack.dev/run"
_HEARTBEAT, _PROCESS, _KINDS = "dryrack.dev/heartbeat", "dryrack.dev/process", "dryrack.dev/kinds"
_BEAT_SECONDS, _STALE_SECONDS = 20, 120
_RELEASE_SECONDS = 60
PRIORITY_CLASSES = resource_of("scheduling.k8s.io/v1", "PriorityClass")
# The lowest priority there is cannot preempt anything, whatever the cluster's default class says.
PRIORITY_CLASS = "dryrack-checks"
_LOWEST_PRIORITY = -(2**31)


class Workspace:
    def __init__(self, client: Client, namespace: str | None, purpose: str) -> None:
        self.client, self.id = client, secrets.token_hex(3)
        self._is_borrowed = namespace is not None
        self.namespace = namespace or f"dryrack-{purpose}-{self.id}"
        self.changed = Signal()
        self._tasks, self._writes = Tasks(), Tasks(logs_failures=False)
        self._kinds: set[Resource] = {PODS}
        self._priority_class: str | None = f"{PRIORITY_CLASS}-{self.id}"
        self._mark_kind = CONFIG_MAPS if self._is_borrowed else NAMESPACES
        self._mark_key = Key(self.namespace, f"dryrack-{self.id}") if self._is_borrowed else Key("", self.namespace)

    def name(self, base: str) -> str:
        return f"{base}-{self.id}"

    def stamped(self, obj: Obj) -> Obj:
        """The object as it is created: in the run's namespace, under its label, with no power to preempt."""
        metadata = obj["metadata"] | {"namespace": self.namespace, "labels": labels_of(obj) | {RUN_LABEL: self.id}}
        priority = (
            {"priorityClassName": self._priority_class} if obj["kind"] == "Pod" and self._priority_class else None
        )
        return obj | {"metadata": metadata} | ({"spec": obj["spec"] | priority} if priority else {})

    def preamble(self) -> list[Obj]:
        """The mark, and the class of the run's pods."""
        mark = manifest("v1", self._mark_kind.kind, self._mark_key.name)
        mark["metadata"] |= {"labels": {RUN_LABEL: self.id}, "annotations": self._vitals()}
        if self._is_borrowed:
            mark["metadata"]["namespace"] = self.namespace
        priority = manifest(
            PRIORITY_CLASSES.api_version,
            PRIORITY_CLASSES.kind,
            f"{PRIORITY_CLASS}-{self.id}",
            value=_LOWEST_PRIORITY,
            preemptionPolicy="Never",
        )
        priority["metadata"]["labels"] = {RUN_LABEL: self.id}
        return [mark, priority]

    async def __aenter__(self) -> Self:
        mark, priority = self.preamble()
        try:
            await asyncio.shield(self._writes.spawn(self._open(mark, priority)))
            await self._watch()
        except BaseException:
            await self.__aexit__()
            raise
        self._tasks.spawn(self._beat())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._writes.finish()
        await self._tasks.close()
        with suppress(ApiError):
            if mark := await self.client.find(self._mark_kind, self._mark_key):
                await self._remove(mark)

    async def create(self, objects: Sequence[Obj]) -> list[Obj]:
        """Pods go last, after what they name. A cancelled call still finishes, or clean-up could miss something."""
        return await asyncio.shield(self._writes.spawn(self._create(objects)))

    async def _create(self, objects: Sequence[Obj]) -> list[Obj]:
        if not (kinds := {resource_of(obj["apiVersion"], obj["kind"]) for obj in objects}) <= self._kinds:
            self._kinds |= kinds
            await self._renew()
        created: list[Obj] = []
        for pods in (False, True):
            batch = (obj for obj in objects if (obj["kind"] == PODS.kind) == pods)
            created += await asyncio.gather(*(self.client.create(self.stamped(obj)) for obj in batch))
        return created

    async def clear(self) -> None:
        """Remove all that was created so far, and wait until its GPUs are free."""
        await _delete_objects(self.client, self.namespace, self.id, self._kinds)

    async def remove(self, created: Sequence[Obj]) -> None:
        """Like `clear`, for one of several jobs that run at once."""
        pods = [obj for obj in created if obj["kind"] == PODS.kind]
        await asyncio.gather(*(self.client.delete(PODS, one) for one in pods))
        await self.pods.changed.within(_RELEASE_SECONDS, lambda: not any(self.pods.get(key_of(one)) for one in pods))
        await asyncio.gather(*(self._remove_one(obj) for obj in created if obj["kind"] != PODS.kind))

    async def _remove_one(self, obj: Obj) -> None:
        resource = resource_of(obj["apiVersion"], obj["kind"])
        await self.client.delete(resource, obj)
        if resource == COMPUTE_DOMAINS:  # until it is gone, its nodes can join no other
            await self.look(resource, name_of(obj), lambda found: not found, _RELEASE_SECONDS)

    async def look(
        self, resource: Resource, name: str, is_enough: Callable[[Obj | None], object], seconds: float
    ) -> Obj | None:
        """An object once it `is_enough`, or as it is when the time is up."""
        deadline, pause = time.monotonic() + seconds, 0.02
        while not is_enough(found := await self.client.find(resource, Key(self.namespace, name))):
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(pause := min(pause * 1.3, 1))
        return found

    def as_planned(self, manifests: Sequence[Obj]) -> list[Obj]:
        """Through JSON, so that no two manifests share a part, which YAML would print as an alias."""
        return list(json.loads(json.dumps([*self.preamble(), *map(self.stamped, manifests)])))

    async def _watch(self) -> None:
        self.pods = Informer(self.client, PODS, self.namespace, labelSelector=f"{RUN_LABEL}={self.id}")
        # Only an event tells why a pod's claims cannot be prepared.
        warnings = Informer(self.client, EVENTS, self.namespace, fieldSelector="reason=FailedPrepareDynamicResources")
        for informer in (self.pods, warnings):
            await informer.start(self._tasks)
            informer.subscribe(self.changed.notify)
        self.unprepared = warnings.index(lambda event: event["involvedObject"].get("name"))

    async def _open(self, mark: Obj, priority: Obj) -> None:
        try:
            await self.client.create(mark)
        except NotFound:
            raise InputError(f"--namespace: there is no namespace {self.namespace!r}") from None
        try:
            await self.client.create(priority)
        except ApiError as error:
            if error.status != 403 or not self._is_borrowed:
                raise
            self._priority_class = None  # a tenant cannot create one; their pods have the namespace's usual rank
        with suppress(TimeoutError):
            async with asyncio.timeout(30):
                while not self._is_borrowed and not await self.client.find(
                    SERVICE_ACCOUNTS, Key(self.namespace, "default")
                ):
                    await asyncio.sleep(0.02)

    async def remove_leftovers(self) -> list[str]:
        """The runs that were killed before they could clean up."""
        marks = await self.client.list(self._mark_kind, self._mark_key.namespace, labelSelector=RUN_LABEL)
        abandoned = [
            mark
            for mark in marks
            if _HEARTBEAT in annotations_of(mark) and not is_deleting(mark) and _is_abandoned(mark)
        ]
        await asyncio.gather(*map(self._remove, abandoned))
        return [name_of(mark) for mark in abandoned]

    async def _remove(self, mark: Obj) -> None:
        run, namespace = labels_of(mark)[RUN_LABEL], key_of(mark).namespace or name_of(mark)
        kinds = {resource_of(*kind.split(" ")) for kind in annotations_of(mark)[_KINDS].split(",")}
        await _delete_objects(self.client, namespace, run, kinds)
        with suppress(ApiError):
            await self.client.request("DELETE", PRIORITY_CLASSES.path(name=f"{PRIORITY_CLASS}-{run}"))
        await self.client.delete(self._mark_kind, mark)

    def _vitals(self) -> dict[str, str]:
        kinds = ",".join(sorted(f"{kind.api_version} {kind.kind}" for kind in self._kinds))
        return {_HEARTBEAT: str(int(time.time())), _PROCESS: f"{_process_space()}/{os.getpid()}", _KINDS: kinds}

    async def _renew(self) -> None:
        await self.client.patch(self._mark_kind, self._mark_key, {"metadata": {"annotations": self._vitals()}})

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            with suppress(ApiError):
                await self._renew()


async def _delete_objects(client: Client, namespace: str, run: str, kinds: set[Resource]) -> None:
    """Pods go first: a ComputeDomain must outlive the pods that use it."""
    selector = f"{RUN_LABEL}={run}"
    for batch in ({PODS}, kinds - {PODS}):
        with suppress(TimeoutError):
            async with asyncio.timeout(_RELEASE_SECONDS):
                await asyncio.gather(*(_delete_all(client, kind, namespace, selector) for kind in batch))


async def _delete_all(client: Client, kind: Resource, namespace: str, selector: str) -> None:
    pause = 0.02
    with suppress(NotFound):
        while remaining := await client.list(kind, namespace, labelSelector=selector):
            fresh = [
                obj
                for obj in remaining
                if not is_deleting(obj) and (kind == PODS or _HEARTBEAT not in annotations_of(obj))
            ]
            if not fresh and not any(map(is_deleting, remaining)):
                return
            await asyncio.gather(*(client.delete(kind, obj) for obj in fresh))
            await asyncio.sleep(pause := min(pause * 1.5, 1))


def _process_space() -> str:
    """Two processes with the same answer can see each other's ids."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}-{os.stat('/proc/self/ns/pid').st_ino}"
    return socket.gethostname()


def _is_abandoned(mark: Obj) -> bool:
    space, _, pid = annotations_of(mark).get(_PROCESS, "").rpartition("/")
    beat = annotations_of(mark)[_HEARTBEAT]
    died = space == _process_space() and pid.isdigit() and not Path("/proc", pid).exists()
    return died or (beat.isdigit() and time.time() - int(beat) > _STALE_SECONDS)
