"""What a smoke check consists of."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from dryrack.checks.findings import Concluded, Finding
from dryrack.checks.fleet import GpuNode
from dryrack.checks.report import CheckResult
from dryrack.checks.smoke.options import SmokeOptions
from dryrack.checks.workspace import Workspace
from dryrack.kube.objects import Obj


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
