"""The result of a run of checks. Its JSON form is a stored format: fields are added, never changed."""

from collections import Counter
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

Status = Literal["pass", "fail", "inconclusive", "skip"]
Verdict = Literal["pass", "fail", "inconclusive"]
NOT_ASKED_FOR = "not asked for"
# Healthy peers lie within a few percent of each other; one dead NIC of eight costs 12%.
SHARE_OF_PEERS = 0.9
EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}


class FailedNode(Struct, frozen=True):
    name: str
    reason: str


class Sweep(Struct, frozen=True, rename="camel"):
    """Bus bandwidth in GB/s by message size."""

    label: str
    points: list[tuple[int, float]]
    floor: float | None = None


class Reading(Struct, frozen=True):
    """A node's best bus bandwidth in GB/s on one path, and what share that is of its peers' figure or the floor."""

    node: str
    path: str
    bandwidth: float
    share: float

    @property
    def is_healthy(self) -> bool:
        return self.share >= SHARE_OF_PEERS


class Moment(Struct, frozen=True):
    """Something that happened, so many seconds after the disruption began."""

    seconds: float
    subject: str
    event: str

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s  {self.subject}: {self.event}"


class CheckResult(Struct, kw_only=True, rename="camel"):
    name: str = ""
    status: Status
    seconds: float = 0
    evidence: list[str] = field(default_factory=list)
    cause: str = ""
    hint: str = ""
    layer: str = ""
    nodes: list[str] = field(default_factory=list)  # those that it has evidence about
    failed_nodes: list[FailedNode] = field(default_factory=list)
    sweeps: list[Sweep] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    unproven: list[str] = field(default_factory=list)  # tested, but neither cleared nor to blame
    readings: list[Reading] = field(default_factory=list)
    timeline: list[Moment] = field(default_factory=list)


# Told of each check when it starts, with no result, and when it ends.
Observer = Callable[[str, CheckResult | None], None]


class NodeSummary(Struct, frozen=True):
    name: str
    product: str
    rack: str
    simulated: bool


class Report(Struct, kw_only=True, rename="camel"):
    schema: int = 1
    title: str
    verdict: Verdict
    simulated: bool
    checks: list[CheckResult]
    failed_nodes: list[FailedNode]
    nodes_tested: int
    nodes_expected: int
    rounds: int = 0
    nodes: list[NodeSummary] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    def check(self, name: str) -> CheckResult:
        return {check.name: check for check in self.checks}[name]

    def racks(self) -> dict[str, list[NodeSummary]]:
        racks: dict[str, list[NodeSummary]] = {}
        for node in self.nodes:
            racks.setdefault(node.rack or "No rack", []).append(node)
        return racks

    def readings(self) -> dict[str, dict[str, Reading]]:
        """By path, then by node."""
        paths: dict[str, dict[str, Reading]] = {}
        for reading in (reading for check in self.checks for reading in check.readings):
            paths.setdefault(reading.path, {})[reading.node] = reading
        return paths

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode()


def numbered_apart(checks: list[CheckResult]) -> list[CheckResult]:
    """A name that recurs gets a number."""
    seen = Counter[str]()
    for check in checks:
        seen[check.name] += 1
        check.name += f"#{seen[check.name]}" * (seen[check.name] > 1)
    return checks


def summarise(
    title: str, checks: list[CheckResult], nodes: list[NodeSummary], *, expected: int | None = None
) -> Report:
    """A run passes only if something passed, and nothing failed or lacked evidence."""
    statuses = {check.status for check in checks}
    passed = "pass" in statuses and "inconclusive" not in statuses
    reasons: dict[str, list[str]] = {}
    for check in checks:
        for node in check.failed_nodes:
            reasons.setdefault(node.name, []).append(f"{check.name}: {node.reason}")
    return Report(
        title=title,
        verdict="fail" if "fail" in statuses else "pass" if passed else "inconclusive",
        simulated=any(node.simulated for node in nodes),
        checks=checks,
        failed_nodes=[FailedNode(name, "; ".join(found)) for name, found in sorted(reasons.items())],
        nodes_tested=len({node for check in checks for node in check.nodes}),
        nodes_expected=len(nodes) if expected is None else expected,
        nodes=nodes,
    )
