"""All-or-nothing placement, as an extender of the real kube-scheduler.

The scheduler reserves a node for each pod and then asks us to bind it. We hold those calls until the whole gang
has a place, and fail them all if it does not, which frees every reservation. One gang tries at a time, so two
never hold parts of the cluster against each other.

A pod that must wait is answered with an error, not with "no node fits": the scheduler retries an error after a
second, whereas nothing wakes a pod that an extender found unschedulable.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from aiohttp import web

from dryrack.concurrency import Signal
from dryrack.kube.client import ApiError
from dryrack.kube.objects import Key, Obj, condition_of, dig, key_of, name_of, uid_of
from dryrack.kube.pods import node_of
from dryrack.kube.resources import PODS
from dryrack.stack.addon import Presence, StackContext
from dryrack.stack.volcano.groups import (
    Groups,
    amounts,
    demand,
    exceeded,
    group_key,
    holds_resources,
    is_complete,
    phase_of_group,
)

# Waiting pods come round once a second, and two rounds may pass between one member and the next.
PATIENCE_SECONDS = 2.5
PATIENCE_FOR_NEW_PODS = 0.5
# After a failure a gang lets others go first, then waits for the cluster to change; rarely it tries regardless.
REST_SECONDS, RETRY_SECONDS = 1, 15
# How long the scheduler may be kept waiting for something that is about to happen.
MOMENT_SECONDS = 0.5


class MustWait(Exception):
    pass


@dataclass
class Attempt:
    key: Key
    passed: set[str] = field(default_factory=set)  # pods that got through the filter
    places: dict[str, str] = field(default_factory=dict)  # pod: the node reserved for it
    misfits: set[str] = field(default_factory=set)
    progress: Signal = field(default_factory=Signal)
    outcome: asyncio.Future[bool] = field(default_factory=asyncio.Future)

    def is_lost(self, group: Obj, members: list[Obj]) -> bool:
        fitting = [pod for pod in members if name_of(pod) not in self.misfits]
        all_heard = self.passed <= self.places.keys() | self.misfits
        return all_heard and is_complete(group, members) and not is_complete(group, fitting)


@dataclass(frozen=True)
class Failure:
    at: float
    epoch: int | None
    places: dict[str, str]
    origin: str


class GangScheduler:
    def __init__(self, context: StackContext, groups: Groups) -> None:
        self._context, self._groups = context, groups
        self.presence = Presence(context)
        self.attempt: Attempt | None = None
        self.failures: dict[Key, Failure] = {}
        self.on_outcome: Callable[[Key], None] = lambda key: None
        self._epoch = 0
        self._binding: dict[str, Obj] = {}  # pods on their way to a node, which the informer does not show there yet
        self._greeted: set[str] = set()
        self._news = Signal()
        for informer in (groups.pods, groups.objects):
            informer.subscribe(self._news.notify)
        groups.pods.subscribe(self._pod_changed)
        groups.objects.subscribe(lambda old, new: old and not new and self.failures.pop(key_of(old), None))

    def note_change(self) -> None:
        """Something may fit now that did not before."""
        self._epoch += 1

    def is_placing(self, key: Key) -> bool:
        trying = self.attempt is not None and self.attempt.key == key
        return trying or any(group_key(pod) == key for pod in self._binding.values())

    def _pod_changed(self, old: Obj | None, new: Obj | None) -> None:
        if (old and holds_resources(old) and not (new and holds_resources(new))) or (
            new and not old and group_key(new)
        ):
            self.note_change()
        if old and (not new or node_of(new)):
            self._binding.pop(uid_of(old), None)
            self._greeted.discard(uid_of(old))
        if (attempt := self.attempt) and group_key(new or old or {}) == attempt.key:
            if new and _misfit(new) and not (old and _misfit(old)) and name_of(new) not in attempt.places:
                attempt.misfits.add(name_of(new))
            attempt.progress.notify()

    async def filter(self, request: web.Request) -> web.Response:
        arguments = await request.json()
        try:
            await self._let_through(arguments["Pod"])
        except MustWait as reason:
            return web.json_response({"Error": str(reason)})
        return web.json_response({"NodeNames": arguments["NodeNames"]})

    async def bind(self, request: web.Request) -> web.Response:
        arguments = await request.json()
        key, node = Key(arguments["PodNamespace"], arguments["PodName"]), arguments["Node"]
        try:
            await self._wait_for_gang(key, node)
            target = {"apiVersion": "v1", "kind": "Node", "name": node}
            binding = {"metadata": {"name": key.name, "uid": arguments["PodUID"]}, "target": target}
            await self._context.client.post(PODS.path(*key, "binding"), binding)
        except (MustWait, ApiError) as reason:
            self._binding.pop(arguments["PodUID"], None)
            return web.json_response({"Error": str(reason)})
        return web.json_response({})

    async def _let_through(self, pod: Obj) -> None:
        if not self.presence.is_up:
            raise MustWait("Volcano's scheduler is not running")
        if uid_of(pod) not in self._greeted:
            self._greeted.add(uid_of(pod))
            await self._news.within(MOMENT_SECONDS, lambda: self._admitted_group(pod))
        if not (group := self._admitted_group(pod)):
            raise MustWait("pod group is not ready: it is missing, or still waits to enter its queue")
        if (
            (attempt := self.attempt)
            and attempt.key != key_of(group)
            and len(attempt.passed) >= self._missing(attempt.key)
        ):
            await asyncio.wait([attempt.outcome], timeout=MOMENT_SECONDS)
        self._check_capability(pod, group)
        if self._is_whole(group, {name_of(pod)}) and not (self.attempt and self.attempt.key == key_of(group)):
            self._binding[uid_of(pod)] = pod
            return
        if self.attempt is None:
            self._begin(pod, group)
        if self.attempt is None or self.attempt.key != key_of(group):
            raise MustWait("another pod group is being placed")
        self.attempt.passed.add(name_of(pod))
        self.attempt.misfits.discard(name_of(pod))

    def _admitted_group(self, pod: Obj) -> Obj | None:
        key = group_key(self._groups.pods.get(key_of(pod)) or pod)
        group = self._groups.objects.get(key) if key else None
        return group if phase_of_group(group) != "Pending" else None

    def _placed(self, key: Key, more: set[str]) -> list[Obj]:
        return [
            pod
            for pod in self._groups.members(key)
            if node_of(pod) or uid_of(pod) in self._binding or name_of(pod) in more
        ]

    def _is_whole(self, group: Obj, more: set[str]) -> bool:
        return group["spec"]["minMember"] <= 1 or is_complete(group, self._placed(key_of(group), more))

    def _missing(self, key: Key) -> int:
        return int(dig(self._groups.objects.get(key), "spec", "minMember", default=0)) - len(self._placed(key, set()))

    def _check_capability(self, pod: Obj, group: Obj) -> None:
        queue = group["spec"]["queue"]
        if not (limits := amounts(dig(self._groups.queue(queue), "spec", "capability"))):
            return
        attempt, keys = self.attempt, {key_of(other) for other in self._groups.in_queue(queue)}
        trying = [one for one in self._groups.members(attempt.key) if name_of(one) in attempt.passed] if attempt else []
        coming = (
            one for one in (*trying, *self._binding.values()) if group_key(one) in keys and uid_of(one) != uid_of(pod)
        )
        if lacking := exceeded(
            demand([pod["spec"]]), self._groups.allocated(queue) + demand(one["spec"] for one in coming), limits
        ):
            if attempt and attempt.key == key_of(group):
                attempt.misfits.add(name_of(pod))
                attempt.progress.notify()
            raise MustWait(f"queue resource quota insufficient: insufficient {', '.join(lacking)}")

    def _begin(self, pod: Obj, group: Obj) -> None:
        if failure := self.failures.get(key_of(group)):
            rested = time.monotonic() - failure.at
            hopeful = failure.epoch != self._epoch and is_complete(group, self._groups.members(key_of(group)))
            if rested < (REST_SECONDS if hopeful else RETRY_SECONDS):
                raise _refusal(key_of(pod), failure)
        self.attempt = Attempt(key_of(group))
        self._context.tasks.spawn(self._conduct(self.attempt))

    async def _conduct(self, attempt: Attempt) -> None:
        epoch, whole = self._epoch, False
        while group := self._groups.objects.get(attempt.key):
            members = self._groups.members(attempt.key)
            if (whole := self._is_whole(group, set(attempt.places))) or attempt.is_lost(group, members):
                break
            try:
                await asyncio.wait_for(
                    attempt.progress.wait(), PATIENCE_SECONDS if is_complete(group, members) else PATIENCE_FOR_NEW_PODS
                )
            except TimeoutError:
                break
        members = self._groups.members(attempt.key)
        if whole:
            self.failures.pop(attempt.key, None)
            self._binding |= {
                uid_of(pod): pod for pod in members if name_of(pod) in attempt.passed and not node_of(pod)
            }
        elif group:
            # With no pod refused, a busy scheduler may merely have been slow: every other such try follows at once.
            before, origin = self.failures.get(attempt.key), origin_of(members)
            seen = epoch if attempt.misfits or origin or (before and before.epoch is None) else None
            self.failures[attempt.key] = Failure(time.monotonic(), seen, attempt.places, origin)
        self.attempt = None
        attempt.outcome.set_result(whole)
        self.on_outcome(attempt.key)

    async def _wait_for_gang(self, key: Key, node: str) -> None:
        pod = await asyncio.wait_for(
            self._groups.pods.changed.until(lambda: self._groups.pods.get(key)), PATIENCE_SECONDS
        )
        if (attempt := self.attempt) and attempt.key == group_key(pod) and key.name in attempt.passed:
            attempt.places[key.name] = node
            attempt.progress.notify()
            if await asyncio.shield(attempt.outcome):
                return
        elif uid_of(pod) in self._binding:
            return
        self.on_outcome(group := group_key(pod) or key)
        raise _refusal(key, self.failures.get(group))


def origin_of(members: list[Obj]) -> str:
    """Why the first pod that found no node did not."""
    return next((f"{name_of(pod)}: {_misfit(pod)}" for pod in members if _misfit(pod)), "")


def _misfit(pod: Obj) -> str:
    scheduled = condition_of(pod, "PodScheduled")
    message = scheduled.get("message", "") if scheduled.get("reason") == "Unschedulable" else ""
    return str(message).split(". ")[0].rstrip(".").replace("are available", "are unavailable")


def _refusal(pod: Key, failure: Failure | None) -> MustWait:
    if failure and (node := failure.places.get(pod.name)):
        return MustWait(f"Pod {pod} can possibly be assigned to {node}, once minAvailable is satisfied")
    return MustWait(
        f"pod group is not ready. Origin reason is {failure.origin}."
        if failure and failure.origin
        else "pod group is not ready"
    )
