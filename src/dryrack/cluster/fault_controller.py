"""Applies `Fault` objects to the simulated nodes, and repairs a node when its fault goes."""

import time
from contextlib import suppress
from datetime import UTC, datetime

from dryrack.cluster.roster import Roster
from dryrack.errors import InputError, choose
from dryrack.hardware.fault_kinds import KINDS
from dryrack.hardware.faults import Fault, checked
from dryrack.kube.client import ApiError
from dryrack.kube.informer import Informer
from dryrack.kube.objects import (
    Key,
    Obj,
    condition_of,
    dig,
    key_of,
    name_of,
    parse_duration,
    parse_timestamp,
    timestamp,
    uid_of,
)
from dryrack.kube.resources import FAULTS, NODES
from dryrack.kube.workqueue import WorkQueue
from dryrack.stack.addon import StackContext

_TARGETS = ("node", "rack", "selector")
_LONGEST_SECONDS = 10 * 365 * 86400


class FaultController:
    def __init__(self, context: StackContext, roster: Roster, objects: Informer) -> None:
        self._client, self._roster, self._objects = context.client, roster, objects
        self._on_node: dict[str, dict[str, Obj]] = {}
        self._nodes = WorkQueue(roster.refresh, context.tasks, workers=64)
        self._faults = WorkQueue(self._reconcile, context.tasks)
        roster.faults_of = self._faults_of
        objects.subscribe(self._changed)

    def resync(self) -> None:
        """The set of nodes has changed, and a fault may name a new one."""
        for fault in self._objects:
            self._faults.add(key_of(fault))

    async def settled(self) -> None:
        await self._faults.idle()
        await self._nodes.idle()

    async def add(self, spec: Obj) -> Obj:
        """Refuses at once what `kubectl apply` would report in the status."""
        nodes = await self._targets(spec)
        kind = checked(_as_fault(spec), self._roster.plans[nodes[0]].build).kind
        manifest = {"apiVersion": FAULTS.api_version, "kind": FAULTS.kind, "metadata": {"generateName": f"{kind}-"}}
        created = await self._objects.catch_up(await self._client.create(manifest | {"spec": spec | {"kind": kind}}))
        await self.settled()
        return summary(self._objects.get(key_of(created)) or created)

    async def clear(self, names: list[str], node: str | None) -> list[Obj]:
        """A name is a fault's own or its kind; with none, every fault goes."""
        wanted = {choose("fault", name, [*map(name_of, self._objects), *KINDS]) for name in names}
        node = node and choose("node", node, self._roster.plans)
        doomed = [
            fault
            for fault in self._objects
            if (not wanted or wanted & {name_of(fault), fault["spec"]["kind"].lower()})
            and (not node or node in _nodes_of(fault))
        ]
        for fault in doomed:
            await self._client.delete(FAULTS, fault)
        await self._objects.changed.within(5, lambda: not any(self._objects.get(key_of(fault)) for fault in doomed))
        await self.settled()
        return [summary(fault) for fault in doomed]

    def summaries(self) -> list[Obj]:
        return [summary(fault) for fault in sorted(self._objects, key=_applied_at)]

    def _changed(self, old: Obj | None, new: Obj | None) -> None:
        for name in _nodes_of(old):
            self._on_node[name].pop(uid_of(old or {}), None)
        for name in _nodes_of(new):
            self._on_node.setdefault(name, {})[uid_of(new or {})] = new or {}
        for name in {*_nodes_of(old), *_nodes_of(new)}:
            self._nodes.add(name)
        if new:
            self._faults.add(key_of(new))

    def _faults_of(self, name: str) -> list[Fault]:
        faults = []
        for obj in sorted(self._on_node.get(name, {}).values(), key=_applied_at):
            with suppress(InputError):  # the node was replaced by one that cannot have it
                faults.append(
                    checked(
                        _as_fault(obj["spec"], id=uid_of(obj), since=_applied_at(obj)), self._roster.plans[name].build
                    )
                )
        return faults

    async def _reconcile(self, key: Key) -> None:
        if not (fault := self._objects.get(key)) or not self._roster.plans:
            return
        if not _nodes_of(fault):
            status = await self._status(fault)
            if (status["observedGeneration"], condition_of({"status": status}, "Applied")["message"]) != (
                dig(fault, "status", "observedGeneration"),
                condition_of(fault, "Applied").get("message"),
            ):
                written = await self._client.patch_unchanged(FAULTS, fault, {"status": status}, subresource="status")
                await self._objects.catch_up(written)
        elif expiry := fault["status"].get("expiresAt"):
            if (remaining := parse_timestamp(expiry) - time.time()) > 0:
                self._faults.add_after(key, remaining)
            else:
                await self._client.delete(FAULTS, fault)

    async def _status(self, fault: Obj) -> Obj:
        status: Obj = {
            "observedGeneration": fault["metadata"]["generation"],
            "nodes": None,
            "appliedAt": None,
            "expiresAt": None,
        }
        condition = {"type": "Applied", "lastTransitionTime": timestamp()}
        try:
            nodes, now, seconds = await self._targets(fault["spec"]), time.time(), _lifetime(fault["spec"])
        except InputError as error:
            return status | {
                "conditions": [condition | {"status": "False", "reason": "Invalid", "message": str(error)}]
            }
        condition |= {
            "status": "True",
            "reason": "Applied",
            "message": f"on {len(nodes)} simulated node{'s' * (len(nodes) > 1)}",
        }
        times = {"appliedAt": _precisely(now), "expiresAt": seconds and _precisely(now + seconds)}
        return status | times | {"nodes": nodes, "conditions": [condition]}

    async def _targets(self, spec: Obj) -> list[str]:
        plans = self._roster.plans
        if sum(bool(spec.get(field)) for field in _TARGETS) != 1:
            raise InputError("a fault needs exactly one of node, rack and selector")
        if spec.get("node"):
            nodes = [choose("node", spec["node"], plans)]
        elif spec.get("rack"):
            rack = choose(
                "rack", spec["rack"], dict.fromkeys(plan.build.rack for plan in plans.values() if plan.build.rack)
            )
            nodes = [name for name, plan in plans.items() if plan.build.rack == rack]
        else:
            nodes = await self._selected(spec["selector"])
        _lifetime(spec)
        for name in nodes:
            checked(_as_fault(spec), plans[name].build)
        return nodes

    async def _selected(self, selector: str) -> list[str]:
        try:
            matching = {name_of(node) for node in await self._client.list(NODES, labelSelector=selector)}
        except ApiError as error:
            if error.status != 400:
                raise
            raise InputError(f"selector: {error}") from None
        if nodes := [name for name in self._roster.plans if name in matching]:
            return nodes
        raise InputError(f"no simulated node matches {selector!r}")


def summary(fault: Obj) -> Obj:
    condition = condition_of(fault, "Applied")
    state = {
        "nodes": _nodes_of(fault),
        "expiresAt": dig(fault, "status", "expiresAt"),
        "applied": condition.get("status") == "True",
    }
    return {"name": name_of(fault), **fault["spec"], **state, "message": condition.get("message", "")}


def _nodes_of(fault: Obj | None) -> list[str]:
    """None until the status has caught up with the spec."""
    is_current = dig(fault, "status", "observedGeneration") == dig(fault, "metadata", "generation")
    return list(dig(fault, "status", "nodes", default=())) if is_current else []


def _as_fault(spec: Obj, *, id: str = "", since: float = 0) -> Fault:
    return Fault(
        kind=spec["kind"],
        gpu=spec.get("gpu"),
        nic=spec.get("nic"),
        code=spec.get("code"),
        factor=spec.get("factor"),
        id=id,
        since=since,
    )


def _lifetime(spec: Obj) -> float | None:
    try:
        seconds = parse_duration(spec["for"]) if "for" in spec else None
    except ValueError as error:
        raise InputError(f"for: {error}") from None
    if seconds is not None and not 0 < seconds < _LONGEST_SECONDS:
        raise InputError("for: must be more than zero, and less than ten years")
    return seconds


def _applied_at(fault: Obj) -> float:
    return parse_timestamp(dig(fault, "status", "appliedAt", default=fault["metadata"]["creationTimestamp"]))


def _precisely(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
