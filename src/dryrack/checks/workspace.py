"""Everything that one run creates in a cluster, and its removal however the run ends."""

import asyncio
import gzip
import json
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar

from dryrack.checks.admission import POD_SECURITY_LABEL, PodRefused, is_refusal
from dryrack.checks.fleet import Fleet
from dryrack.checks.gpu_node import GpuNode
from dryrack.checks.leftovers import (
    RELEASE_SECONDS,
    delete_objects,
    remove_leftovers,
    remove_run,
    vital_signs,
)
from dryrack.checks.placement import Placement, manifest
from dryrack.checks.pod_builder import PodBuilder
from dryrack.checks.priority import Priority, read_priority
from dryrack.checks.webhooks import WebhookDiagnosis
from dryrack.concurrency import Backoff, Signal, Tasks
from dryrack.errors import InputError
from dryrack.kube.api_errors import WebhookFailure
from dryrack.kube.client import ApiError, Client, NotFound
from dryrack.kube.informer import Informer
from dryrack.kube.objects import RUN_LABEL, Key, Obj, key_of, labels_of, name_of, uid_of
from dryrack.kube.pods import all_containers, node_of
from dryrack.kube.resources import (
    COMPUTE_DOMAINS,
    CONFIG_MAPS,
    EVENTS,
    NAMESPACES,
    PODS,
    SERVICE_ACCOUNTS,
    Resource,
)

T = TypeVar("T")
_BEAT_SECONDS = 20
_ACCOUNT_SECONDS = 30


class Workspace:
    """A run's namespace, or its share of the user's. It keeps the logs of the pods that ran there."""

    def __init__(
        self,
        client: Client,
        namespace: str | None,
        purpose: str,
        options: Placement | None = None,
        priority: Priority | None = None,
    ) -> None:
        options = options or Placement()
        self._priority = priority or Priority()
        self.client = client
        self.fleet = Fleet(client, options.recipes, self._priority.displaces_below)
        self.pod_builder = PodBuilder(self.fleet, options)
        self.webhooks = WebhookDiagnosis(client)
        self.id = secrets.token_hex(3)
        self.namespace = namespace or f"dryrack-{purpose}-{self.id}"
        self.changed = Signal()
        self.images: set[str] = set()
        self.logs: dict[str, bytes] = {}  # gzipped, by their path in a bundle
        self.log_folder = purpose
        self._borrowed = namespace
        self._tasks = Tasks()
        self._writes = Tasks(logs_failures=False)
        self._kinds: set[Resource] = {PODS}
        self._priority_class: str | None = self._priority.class_name(self.id)
        self._mark_kind = CONFIG_MAPS if namespace else NAMESPACES
        self._mark_key = Key(self.namespace, f"dryrack-{self.id}") if namespace else Key("", self.namespace)
        self._refusal: WebhookFailure | None = None  # of the run's mark or its priority
        self._created_pods: dict[str, Obj] = {}  # by name; a retry makes a new pod with an old name
        self._deleted_pods: dict[str, Obj] = {}  # by uid, as they last were
        self._pod_signals: defaultdict[str, Signal] = defaultdict(Signal)  # by name

    @classmethod
    async def for_run(cls, client: Client, options: Placement, purpose: str) -> Self:
        return cls(client, options.namespace, purpose, options, await read_priority(client, options.priority))

    def expect_jobs_on(self, nodes: Sequence[GpuNode]) -> None:
        """Call this before entering, since NCCL jobs may need a namespace that admits their privileges."""
        self.fleet.last_seen |= {node.name: node for node in nodes}
        self.pod_builder.job_nodes = nodes

    async def look_ahead(self) -> None:
        """For a dry run: learns the rules of the namespace, if that exists already."""
        if self._borrowed:
            await self.pod_builder.learn_rules(self.client, self.namespace)

    def name(self, base: str) -> str:
        return f"{base}-{self.id}"

    def as_planned(self, manifests: Sequence[Obj]) -> list[Obj]:
        """Through JSON, so that no two manifests share a part, which YAML would print as an alias."""
        planned = [self._mark(), *self._priority.manifests(self.id), *map(self._stamped, manifests)]
        return list(json.loads(json.dumps(planned)))

    async def remove_leftovers(self) -> None:
        await remove_leftovers(self.client, self._borrowed)

    async def __aenter__(self) -> Self:
        try:
            await asyncio.shield(self._writes.spawn(self._open()))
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
                await remove_run(self.client, mark)

    async def supervise(self, work: Coroutine[Any, Any, T]) -> T:
        """The work's result. If a watch of ours is refused for good, its error ends the work in place of a time-out."""
        return await self._tasks.supervise(work)

    async def create(self, objects: Sequence[Obj]) -> list[Obj]:
        """Pods go last, after what they name. A cancelled call still finishes, or clean-up could miss something."""
        return await asyncio.shield(self._writes.spawn(self._create(objects)))

    async def announce(self, kinds: set[Resource]) -> None:
        """Note on the mark that objects of these kinds will exist, so that any later run can remove them."""
        if self._refusal:
            raise self._refusal
        if not kinds <= self._kinds:
            self._kinds |= kinds
            await self._renew()

    async def clear(self) -> None:
        """Remove all that was created so far, and wait until its GPUs are free."""
        await delete_objects(self.client, self.namespace, self.id, self._kinds)

    async def remove(self, created: Sequence[Obj]) -> None:
        """Like `clear`, for one of several jobs that run at once."""
        pods = [obj for obj in created if obj["kind"] == PODS.kind]
        await asyncio.gather(*(self.client.delete(PODS, one) for one in pods))
        await asyncio.gather(*map(self._await_deletion, pods))
        await asyncio.gather(*(self._remove_one(obj) for obj in created if obj["kind"] != PODS.kind))

    def pod(self, name: str) -> Obj:
        """The latest pod of this name, as it was last seen."""
        created = self._created_pods[name]
        watched = self.pods.get(key_of(created))
        if watched and uid_of(watched) == uid_of(created):
            return watched
        return self._deleted_pods.get(uid_of(created), created)

    def news_of(self, name: str) -> Signal:
        """Like `changed`, for one pod and its events. A run may wait for thousands of pods at once."""
        return self._pod_signals[name]

    async def fresh_pod(self, name: str) -> Obj:
        """Like `pod`, but asks the server. A watch lags, or has died unnoticed, after this machine has slept."""
        found = await self.client.find(PODS, Key(self.namespace, name))
        return found or _as_deleted(self.pod(name))

    async def read_log(self, pod: Obj) -> str:
        """The log of the pod's main container, which is also kept for the report's bundle."""
        text = await self.client.logs(key_of(pod), container="main")
        self.keep_log(pod, gzip.compress(text.encode(), compresslevel=1))
        return text

    def keep_log(self, pod: Obj, gzipped: bytes) -> None:
        """A log that was followed from its start is not given up for what is left of it after a rotation."""
        path = f"logs/{self.log_folder}/{name_of(pod)}_{node_of(pod)}_{uid_of(pod)[:8]}.log"
        self.logs[path] = max(gzipped, self.logs.get(path, b""), key=len)

    async def look(
        self, resource: Resource, name: str, is_enough: Callable[[Obj | None], object], seconds: float
    ) -> Obj | None:
        """An object once it `is_enough`, or as it is when the time is up."""
        deadline = time.monotonic() + seconds
        backoff = Backoff(0.025, 1, factor=1.3)
        while True:
            is_last_look = time.monotonic() > deadline
            found = await self.client.find(resource, Key(self.namespace, name))
            if is_last_look or is_enough(found):
                return found
            await backoff.wait()

    def _stamped(self, obj: Obj) -> Obj:
        """The object as it is created: in the run's namespace, under its label, and with its priority."""
        if obj["kind"] == PODS.kind:
            obj = self.pod_builder.finished(obj)
        metadata = obj["metadata"] | {"namespace": self.namespace, "labels": labels_of(obj) | {RUN_LABEL: self.id}}
        stamped = obj | {"metadata": metadata}
        if obj["kind"] == PODS.kind and self._priority_class:
            stamped["spec"] = {"priorityClassName": self._priority_class} | obj["spec"]
        return stamped

    def _mark(self) -> Obj:
        mark = manifest("v1", self._mark_kind.kind, self._mark_key.name)
        mark["metadata"] |= {"labels": {RUN_LABEL: self.id}, "annotations": vital_signs(self._kinds)}
        if self._borrowed:
            mark["metadata"]["namespace"] = self.namespace
        elif self.pod_builder.needs_privilege():
            mark["metadata"]["labels"][POD_SECURITY_LABEL] = "privileged"
        return mark

    async def _open(self) -> None:
        """A webhook that is down does not end the run. Each check that needs to create something then reports it."""
        try:
            await self._create_basics()
        except WebhookFailure as failure:
            self._refusal = failure

    async def _create_basics(self) -> None:
        try:
            await self.client.create(self._mark())
        except NotFound:
            raise InputError(f"--namespace: there is no namespace {self.namespace!r}") from None
        for priority_class in self._priority.manifests(self.id):
            await self._create_priority_class(priority_class)
        if not self._borrowed:  # no pod is admitted until a new namespace has its service account
            await self.look(SERVICE_ACCOUNTS, "default", bool, _ACCOUNT_SECONDS)
        await self.pod_builder.learn_rules(self.client, self.namespace)

    async def _create_priority_class(self, priority_class: Obj) -> None:
        try:
            await self.client.create(priority_class)
        except ApiError as error:
            if error.status != 403 or not self._borrowed:
                raise
            if self._priority.preempts:
                raise InputError("--priority: you may not create a PriorityClass; name one that exists") from None
            self._priority_class = None  # a tenant cannot create one; their pods have the namespace's usual rank

    async def _watch(self) -> None:
        self.pods = Informer(self.client, PODS, self.namespace, labelSelector=f"{RUN_LABEL}={self.id}")
        self.pods.subscribe(self._remember_if_deleted)
        # Only an event tells why a pod's claims cannot be prepared.
        warnings = Informer(self.client, EVENTS, self.namespace, fieldSelector="reason=FailedPrepareDynamicResources")
        for informer in (self.pods, warnings):
            await informer.start(self._tasks)
            informer.subscribe(self.changed.notify)
        self.pods.on_change(lambda pod: self.news_of(name_of(pod)).notify())
        warnings.on_change(lambda event: self.news_of(event["involvedObject"].get("name", "")).notify())
        self.unprepared = warnings.index(lambda event: event["involvedObject"].get("uid"))

    def _remember_if_deleted(self, old: Obj | None, new: Obj | None) -> None:
        if old and not new:
            self._deleted_pods[uid_of(old)] = _as_deleted(old)

    async def _create(self, objects: Sequence[Obj]) -> list[Obj]:
        await self.announce({await self.client.resource_for(obj["apiVersion"], obj["kind"]) for obj in objects})
        others = [self._stamped(obj) for obj in objects if obj["kind"] != PODS.kind]
        pods = [self._stamped(obj) for obj in objects if obj["kind"] == PODS.kind]
        created_others = await asyncio.gather(*map(self.client.create, others))
        answers = await asyncio.gather(*map(self._create_pod, pods), return_exceptions=True)
        created = [*created_others, *(answer for answer in answers if isinstance(answer, dict))]
        for answer in answers:
            if isinstance(answer, BaseException):
                await self.remove(created)  # half a job would hold its GPUs, and its share of a quota
                raise answer
        return created

    async def _create_pod(self, pod: Obj) -> Obj:
        try:
            created = await self.client.create(pod)
        except ApiError as error:
            if is_refusal(error):
                raise PodRefused(error, self.pod_builder.admission.remedy(pod)) from None
            raise
        self._created_pods[name_of(created)] = created
        self.images.update(container["image"] for container in all_containers(created))
        return created

    async def _await_deletion(self, pod: Obj) -> None:
        await self.news_of(name_of(pod)).within(RELEASE_SECONDS, lambda: uid_of(pod) in self._deleted_pods)

    async def _remove_one(self, obj: Obj) -> None:
        resource = await self.client.resource_for(obj["apiVersion"], obj["kind"])
        await self.client.delete(resource, obj)
        if resource == COMPUTE_DOMAINS:  # until it is gone, its nodes can join no other
            await self.look(resource, name_of(obj), lambda found: not found, RELEASE_SECONDS)

    async def _renew(self) -> None:
        patch = {"metadata": {"annotations": vital_signs(self._kinds)}}
        await self.client.patch(self._mark_kind, self._mark_key, patch)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            with suppress(ApiError):
                await self._renew()


def _as_deleted(pod: Obj) -> Obj:
    """A pod that is deleted with no grace period never gets the timestamp that says so."""
    return pod | {"metadata": {"deletionTimestamp": ""} | pod["metadata"]}
