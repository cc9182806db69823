"""`inventory`: every GPU node is Ready, offers all that it has, and matches its peers or the order."""

from collections import Counter
from collections.abc import Callable, Iterator

from dryrack.checks.findings import Finding, conclude, failed, passed, unsure
from dryrack.checks.fleet import GpuNode
from dryrack.checks.report import CheckResult
from dryrack.checks.smoke.check import Check, Plan, Situation
from dryrack.checks.smoke.order import compare_with_order
from dryrack.kube.objects import is_ready

_PLUGIN_HINT = (
    "Check that the GPU Operator's driver, toolkit and device plugin pods are Ready there, and read the plugin's log."
)
# What to compare. With a weight, the heaviest value is the right one; without, the most common.
_TRAITS: tuple[tuple[str, Callable[[GpuNode], str], Callable[[str], int] | None, str], ...] = (
    (
        "GPU count",
        lambda node: node.label("gpu.count"),
        lambda count: int(count) if count.isdecimal() else 0,
        "A GPU may be off the bus; see lspci and dmesg.",
    ),
    ("driver", lambda node: node.driver, None, "Finish the driver upgrade."),
    ("RDMA", lambda node: ", ".join(node.rdma()), len, "Check the RDMA device plugin and the NICs there."),
    (
        "clique label",
        lambda node: "present" if node.clique else "",
        len,
        "Its GPUs have not joined the NVLink fabric; see `nvidia-smi -q`.",
    ),
)


async def plan(situation: Situation) -> Plan:
    async def run() -> CheckResult:
        return conclude(examine(situation))

    return Plan([], run)


def examine(situation: Situation) -> list[Finding]:
    nodes, order = situation.nodes, situation.options.order()
    problems = [problem.on(node.name) for node in nodes if (problem := _own_problem(node))]
    problems += compare_with_order(nodes, order) if order else _compare_with_peers(nodes)
    troubled = {problem.node for problem in problems}
    return [*problems, *(passed(_describe(node)).on(node.name) for node in nodes if node.name not in troubled)]


def _own_problem(node: GpuNode) -> Finding | None:
    if not is_ready(node.obj):
        return failed("it is not Ready", "Check its kubelet, its power and its network.")
    if node.label("gpu.product").endswith("-MIG-INVALID"):
        return failed(
            "its MIG layout does not suit the single strategy",
            "Split every GPU the same way, or use the mixed strategy.",
        )
    if not node.offered:
        return failed("it offers no GPU to pods", _PLUGIN_HINT)
    if node.uses_dra and node.offered < len(node.devices):
        return failed(
            f"{len(node.devices) - node.offered} of its {len(node.devices)} devices are tainted",
            "Look for Xid errors in its kernel log.",
        )
    allocatable = node.gpus("allocatable")
    # A resource that a MIG change retired keeps its capacity for five minutes, with nothing allocatable.
    for resource, capacity in node.gpus("capacity").items():
        if 0 < allocatable.get(resource, 0) < capacity and not node.uses_dra:
            return failed(
                f"only {allocatable[resource]} of {capacity} {resource} are allocatable",
                "Look for Xid errors in its kernel log.",
            )
    if not node.board or not node.driver:
        return unsure("it has no product or driver label", "Check that GPU Feature Discovery runs there.")
    return None


def _compare_with_peers(nodes: list[GpuNode]) -> Iterator[Finding]:
    groups: dict[object, list[GpuNode]] = {}
    for node in (node for node in nodes if node.board and node.driver):
        groups.setdefault((node.label("gpu.product"), node.uses_dra, node.is_partitioned, node.is_shared), []).append(
            node
        )
    for peers in groups.values():
        for name, trait, weight, hint in _TRAITS:
            counts = Counter(map(trait, peers))
            leaders = [value for value, count in counts.items() if count == max(counts.values())]
            if len(leaders) > 1 and weight is None:
                found = ", ".join(f"{trait(node)} on {node.name}" for node in peers[:6])
                yield failed(f"the {peers[0].board} nodes disagree on their {name}: {found}", hint)
                continue
            # Having more than most is no fault: then it is the others that lack something.
            usual = max(counts, key=weight) if weight else leaders[0]
            for node in (node for node in peers if trait(node) != usual):
                yield failed(
                    f"its {name} is {trait(node) or 'absent'}, but {usual} on {counts[usual]} of its peers", hint
                ).on(node.name)


def _describe(node: GpuNode) -> str:
    extras = [
        *node.rdma(),
        *([f"clique {node.clique}"] if node.clique else []),
        *(["through DRA"] if node.uses_dra else []),
    ]
    return ", ".join([f"{node.offered} x {node.label('gpu.product') or node.board}", f"driver {node.driver}", *extras])


INVENTORY = Check("inventory", "nodes and device plugin", plan)
