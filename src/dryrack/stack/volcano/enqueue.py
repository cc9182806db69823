"""Volcano's `enqueue` action, which moves PodGroups from Pending to Inqueue, oldest first.

A job gets no pods until its group is in its queue. So a job that the cluster or the queue could never hold costs the
scheduler nothing.
"""

from collections import Counter
from collections.abc import Iterable
from fractions import Fraction

from dryrack.kube.informer import Informer
from dryrack.kube.objects import Obj, condition_of, is_ready
from dryrack.kube.workqueue import WorkQueue
from dryrack.stack.addon import Presence, StackContext
from dryrack.stack.volcano.groups import Amounts, Groups, amounts, demand, exceeded, holds_resources, phase_of_group
from dryrack.stack.volcano.pod_groups import GroupReporter

# This is the default factor of Volcano's `overcommit` plugin.
_OVERCOMMIT = Fraction(6, 5)
# Pending groups compete for the same resources, so one pass under this key decides on them all.
_ALL_GROUPS = "all"


class EnqueueController:
    """Lets a PodGroup into its queue when its `minResources` fit both the cluster and the queue."""

    def __init__(
        self, context: StackContext, groups: Groups, presence: Presence, reporter: GroupReporter, nodes: Informer
    ) -> None:
        self._groups = groups
        self._presence = presence
        self._reporter = reporter
        self._nodes = nodes
        self._in_phase = groups.pod_groups.index(phase_of_group)
        work = WorkQueue(self._reconcile, context.tasks, pause=0.02)
        for informer in (groups.pod_groups, groups.queues, groups.pods, nodes):
            work.follow(informer, self._key_if_any_pending)

    def _key_if_any_pending(self, _: Obj) -> str | None:
        return _ALL_GROUPS if self._in_phase("Pending") else None

    async def _reconcile(self, _: str) -> None:
        await self._presence.wait()
        usable = [node for node in self._nodes if is_ready(node) and not node["spec"].get("unschedulable")]
        total = total_allocatable(usable)
        used = demand(pod["spec"] for pod in self._groups.pods if holds_resources(pod))
        for group in sorted(self._in_phase("Pending"), key=lambda group: group["metadata"]["creationTimestamp"]):
            if refusal := self._refusal(group, total, used):
                self._reporter.record_event(group, "Unschedulable", refusal)
            else:
                await self._reporter.set_status(group, group.get("status", {}) | {"phase": "Inqueue"})

    def _refusal(self, group: Obj, total: Amounts, used: Amounts) -> str | None:
        """Why the group must stay Pending, given what the cluster has in total and what its pods use."""
        queue_name = group["spec"]["queue"]
        queue = self._groups.queue(queue_name)
        if queue is None:
            return f"queue {queue_name} not found"
        wanted = amounts(group["spec"].get("minResources"))

        cluster_limits = {name: total[name] * _OVERCOMMIT for name in wanted}
        taken_in_cluster = used + _promised_to(self._groups.pod_groups)
        if lacking := exceeded(wanted, taken_in_cluster, cluster_limits):
            return f"resource in cluster is overused: overused {', '.join(lacking)}"

        capability = amounts(queue["spec"].get("capability"))
        queue_limits = {name: min(total[name], capability.get(name, total[name])) for name in wanted}
        taken_in_queue = self._groups.allocated(queue_name) + _promised_to(self._groups.in_queue(queue_name))
        if lacking := exceeded(wanted, taken_in_queue, queue_limits):
            return f"queue resource quota insufficient: insufficient {', '.join(lacking)}"
        return None


def total_allocatable(nodes: Iterable[Obj]) -> Amounts:
    """Most nodes are alike, so the quantities of each kind of node are parsed and added only once."""
    kinds = Counter(tuple(node["status"].get("allocatable", {}).items()) for node in nodes)
    total: Amounts = Counter()
    for allocatable, count in kinds.items():
        for name, amount in amounts(dict(allocatable)).items():
            total[name] += amount * count
    return total


def _promised_to(groups: Iterable[Obj]) -> Amounts:
    """What enqueued groups are about to take. Unlike in Volcano, one that turned out not to fit keeps no other out."""
    promised: Amounts = Counter()
    for group in groups:
        if phase_of_group(group) == "Inqueue" and not condition_of(group, "Unschedulable"):
            promised += amounts(group["spec"].get("minResources"))
    return promised
