"""What a smoke check consists of."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from dryrack.checks.findings import Concluded, Finding, conclude
from dryrack.checks.fleet import GpuNode
from dryrack.checks.report import CheckResult
from dryrack.checks.smoke.options import SmokeOptions
from dryrack.checks.waiting import output_of
from dryrack.checks.workspace import Workspace
from dryrack.kube.objects import Obj, name_of


@dataclass(frozen=True)
class Situation:
    options: SmokeOptions
    workspace: Workspace
    nodes: list[GpuNode]  # as they are now, without those that a lower layer has failed
    condemned: list[GpuNode] = field(default_factory=list)


class Plan(NamedTuple):
    """Planning reads the cluster but changes nothing, which is what makes `--dry-run` true."""

    manifests: list[Obj]
    run: Callable[[], Awaitable[CheckResult]]


class Check(NamedTuple):
    name: str
    layer: str
    plan: Callable[[Situation], Awaitable[Plan]]  # may raise Concluded


async def on_each(nodes: Iterable[GpuNode], examine: Callable[[GpuNode], Awaitable[Finding]]) -> list[Finding]:
    async def one(node: GpuNode) -> Finding:
        try:
            return (await examine(node)).on(node.name)
        except Concluded as early:
            return early.finding.on(node.name)

    return await asyncio.gather(*map(one, nodes))


def pod_on_each(
    situation: Situation,
    base: str,
    nodes: list[GpuNode],
    manifests: Callable[[GpuNode, str], list[Obj]],
    judge: Callable[[GpuNode, Obj, str], Awaitable[Finding]],
) -> Plan:
    """The plan of a check that runs one pod a node and judges its log. `manifests` may raise Concluded."""
    workspace, planned, early = situation.workspace, {}, []
    for index, node in enumerate(nodes):
        try:
            planned[node.name] = manifests(node, workspace.name(f"{base}-{index}"))
        except Concluded as reason:
            early.append(reason.finding.on(node.name))

    async def examine(node: GpuNode) -> Finding:
        await workspace.create(planned[node.name])
        return await judge(
            node, *await output_of(workspace, name_of(planned[node.name][-1]), situation.options.timeout)
        )

    async def run() -> CheckResult:
        return conclude([*early, *await on_each((node for node in nodes if node.name in planned), examine)])

    return Plan([obj for objects in planned.values() for obj in objects], run)
