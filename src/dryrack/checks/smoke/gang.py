"""`gang`: a gang that cannot fit starts no pod, and one that fits starts whole."""

import asyncio

from dryrack.checks.diagnose.gang import explain_gang
from dryrack.checks.findings import Concluded, Finding, conclude, failed, passed, skipped, unsure
from dryrack.checks.fleet import GpuNode
from dryrack.checks.placement import manifest, pod, with_whole_gpus
from dryrack.checks.report import CheckResult
from dryrack.checks.smoke.check import Check, Plan, Situation
from dryrack.checks.waiting import wait_for_pod
from dryrack.kube.client import NotFound
from dryrack.kube.objects import Obj, condition_of, is_ready, name_of
from dryrack.kube.pods import node_of
from dryrack.kube.resources import POD_GROUPS

SIZE = 4
# Volcano looks once a second; the rest is room for a busy scheduler and its retries.
PLACEMENT_SECONDS = 30
_LAST_LOOK_SECONDS = 1


async def plan(situation: Situation) -> Plan:
    workspace = situation.workspace
    try:
        await workspace.client.list(POD_GROUPS, workspace.namespace)
    except NotFound:
        raise Concluded(
            unsure(
                "Volcano is not installed: there is no PodGroup kind",
                "The default scheduler places a gang's pods one by one.",
            )
        ) from None
    whole = [node for node in situation.nodes if not node.obstacle and not node.is_shared and not node.is_partitioned]
    free = [node for node in whole if node.available]
    seats = [node for turn in range(SIZE) for node in free if turn < node.available][:SIZE]
    if sum(node.offered for node in whole) < 2:
        raise Concluded(skipped("a gang needs two whole GPUs on healthy nodes"))
    if len(seats) < 2:
        raise Concluded(unsure("fewer than two GPUs are free", "Run again when some are."))
    # One more than a node has can never fit there, yet most of the pods could start, which is the temptation.
    smallest = min(free, key=lambda node: node.offered)
    too_large, fitting = (
        _gang(situation, "too-large", [smallest] * (smallest.offered + 1)),
        _gang(situation, "gang", seats),
    )

    async def run() -> CheckResult:
        if (held_back := await _stays_out(situation, too_large)).status != "pass":
            return conclude([held_back])
        await workspace.clear()
        return conclude([held_back, await _starts_whole(situation, fitting)])

    return Plan([*too_large, *fitting], run)


def _gang(situation: Situation, base: str, seats: list[GpuNode]) -> list[Obj]:
    options, group = situation.options, situation.workspace.name(base)
    objects = [
        manifest(POD_GROUPS.api_version, POD_GROUPS.kind, group, spec={"minMember": len(seats), "queue": options.queue})
    ]
    for index, node in enumerate(seats):
        spec = options.pod_spec(["sleep", "3600"], [node.name]) | {"schedulerName": options.gang_scheduler}
        objects += [*with_whole_gpus(spec, f"{group}-{index}", node, 1), member := pod(f"{group}-{index}", spec)]
        member["metadata"]["annotations"] = {"scheduling.k8s.io/group-name": group}
    return objects


async def _create(situation: Situation, gang: list[Obj]) -> set[str]:
    return {name_of(obj) for obj in await situation.workspace.create(gang) if obj["kind"] == "Pod"}


def _present(situation: Situation, names: set[str]) -> list[Obj]:
    return [one for one in situation.workspace.pods if name_of(one) in names]


async def _stays_out(situation: Situation, gang: list[Obj]) -> Finding:
    names, changed = await _create(situation, gang), situation.workspace.pods.changed

    def placed() -> int:
        return sum(bool(node_of(one)) for one in _present(situation, names))

    def all_judged() -> bool:
        return sum(
            bool(node_of(one) or condition_of(one, "PodScheduled")) for one in _present(situation, names)
        ) == len(names)

    judged = await changed.within(PLACEMENT_SECONDS, all_judged)
    if await changed.within(_LAST_LOOK_SECONDS, placed):
        hint = "That scheduler has no gang semantics: the pods must name Volcano's, and its gang plugin must be on."
        return failed(
            f"{situation.options.gang_scheduler} placed {placed()} pods of a gang of {len(names)} that cannot fit", hint
        )
    if not judged:
        return failed(
            f"no scheduler named {situation.options.gang_scheduler} looked at the pods",
            "Check that volcano-scheduler is running.",
        )
    return passed(f"a gang of {len(names)} that cannot fit started no pod")


async def _starts_whole(situation: Situation, gang: list[Obj]) -> Finding:
    names, workspace = await _create(situation, gang), situation.workspace
    if not await workspace.pods.changed.within(
        PLACEMENT_SECONDS, lambda: sum(bool(node_of(one)) for one in _present(situation, names)) == len(names)
    ):
        waiting = next(one for one in _present(situation, names) if not node_of(one))
        why = await explain_gang(workspace.client, waiting)
        return failed(f"a gang of {len(names)} that fits was not placed: {why.text}", why.hint)
    started = await asyncio.gather(
        *(wait_for_pod(workspace, name, situation.options.timeout, is_ready) for name in names)
    )
    if not all(map(is_ready, started)):
        return failed(
            f"only {sum(map(is_ready, started))} pods of a gang of {len(names)} started", "Describe the others."
        )
    return passed(f"a gang of {len(names)} that fits started whole, on {', '.join(sorted(set(map(node_of, started))))}")


GANG = Check("gang", "gang scheduler", plan)
