"""The result of a run of checks. Its JSON form is a stored format: fields are added, never changed."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import replace

from dryrack.checks.names import natural_order

Status = Literal["pass", "fail", "inconclusive", "skip"]
Verdict = Literal["pass", "fail", "inconclusive"]
Blame = Literal["hardware", "configuration", "unknown"]

WORST_FIRST: tuple[Status, ...] = ("fail", "inconclusive", "pass", "skip")
NOT_ASKED_FOR = "not asked for"
# Healthy peers lie within a few percent of each other; one dead NIC of eight costs 12%.
SHARE_OF_PEERS = 0.9
EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}


class Part(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """A GPU or a NIC, as a vendor's ticket names it. What the evidence does not show is left out."""

    kind: Literal["gpu", "nic"]
    index: int | None = None
    serial: str | None = None
    uuid: str | None = None
    bus_id: str | None = None
    tray: int | None = None
    chassis_serial: str | None = None
    name: str | None = None
    port: int | None = None
    guid: str | None = None
    # These three are filled in when a failure names the part.
    blame: Blame | None = None
    problem: str = ""
    action: str = ""

    @property
    def label(self) -> str:
        if self.kind == "nic":
            return f"NIC {self.name}" if self.port is None else f"NIC {self.name} port {self.port}"
        if self.index is None:
            return f"GPU {self.bus_id or self.uuid}"
        return f"GPU {self.index}"

    @property
    def identifiers(self) -> list[str]:
        known = {
            "serial": self.serial,
            "UUID": self.uuid,
            "bus": self.bus_id,
            "tray": self.tray,
            "chassis": self.chassis_serial,
            "GUID": self.guid,
        }
        return [f"{title} {value}" for title, value in known.items() if value is not None]


class FailedNode(Struct, frozen=True):
    """A node that the evidence sets apart from the others."""

    name: str
    reason: str
    blame: Blame = "unknown"
    parts: tuple[Part, ...] = ()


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


class Measurement(Struct, frozen=True, omit_defaults=True):
    """One cell of the heat map of parts. `share` is of its peers' figure. A test that gives no figure has neither."""

    node: str
    part: str  # as in Part.label
    name: str
    status: Status
    value: float | None = None
    unit: str = ""
    share: float | None = None


class Moment(Struct, frozen=True):
    """Something that happened, so many seconds after the disruption began."""

    seconds: float
    subject: str
    event: str

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s  {self.subject}: {self.event}"


class CheckResult(Struct, kw_only=True, rename="camel"):
    """What one check concluded, and from what."""

    name: str = ""
    status: Status
    blame: Blame | None = None  # only a failure has one
    seconds: float = 0
    evidence: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # the lines of the evidence that failed or were inconclusive
    cause: str = ""
    hint: str = ""
    layer: str = ""
    nodes: list[str] = field(default_factory=list)  # those that it has evidence about
    failed_nodes: list[FailedNode] = field(default_factory=list)
    sweeps: list[Sweep] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    unproven: list[str] = field(default_factory=list)  # tested, but neither cleared nor to blame
    readings: list[Reading] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    timeline: list[Moment] = field(default_factory=list)

    @property
    def was_asked_for(self) -> bool:
        return self.cause != NOT_ASKED_FOR


# Told of each check when it starts, with no result, and when it ends.
Observer = Callable[[str, CheckResult | None], None]


class NodeSummary(Struct, frozen=True):
    """A node as its labels describe it."""

    name: str
    product: str
    rack: str
    simulated: bool
    driver: str = ""


class Run(Struct, kw_only=True):
    """When and where the checks ran, and with what."""

    started: str
    cluster: str
    version: str  # of dryrack
    kubernetes: str
    platform: str = ""  # the recipe that built the pods
    images: list[str] = field(default_factory=list)
    interrupted: bool = False
    resumed: list[str] = field(default_factory=list)  # when each later sitting started


class Change(Struct, frozen=True):
    """One difference from the baseline."""

    kind: Literal["worse", "slower", "better", "changed"]
    subject: str
    before: str
    now: str

    def __str__(self) -> str:
        return f"{self.subject}: was {self.before}, now {self.now}"


class Comparison(Struct, frozen=True):
    """How a report differs from an earlier one."""

    started: str | None  # when the baseline did; the first reports did not say
    changes: list[Change]


class Report(Struct, kw_only=True, rename="camel"):
    """The verdict of one command, with the result of each of its checks."""

    schema: int = 1
    title: str
    verdict: Verdict
    simulated: bool
    run: Run | None = None
    checks: list[CheckResult]
    failed_nodes: list[FailedNode]
    nodes_tested: int
    nodes_expected: int
    rounds: int = 0
    nodes: list[NodeSummary] = field(default_factory=list)
    baseline: Comparison | None = None
    logs: dict[str, bytes] | UnsetType = UNSET  # gzipped, by their path in a bundle; the JSON leaves them out

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    def check(self, name: str) -> CheckResult:
        return {check.name: check for check in self.checks}[name]

    def worst_checks_first(self) -> list[CheckResult]:
        return sorted(self.checks, key=lambda check: WORST_FIRST.index(check.status))

    def unproven(self) -> list[str]:
        """The nodes that some check could not clear, and that none has blamed."""
        failed = {node.name for node in self.failed_nodes}
        return list(dict.fromkeys(node for check in self.checks for node in check.unproven if node not in failed))

    def racks(self) -> dict[str, list[NodeSummary]]:
        racks: dict[str, list[NodeSummary]] = {}
        for node in self.nodes:
            racks.setdefault(node.rack or "No rack", []).append(node)
        return racks

    def readings(self) -> dict[str, dict[str, Reading]]:
        """By path, then by node."""
        paths: dict[str, dict[str, Reading]] = {}
        for check in self.checks:
            for reading in check.readings:
                paths.setdefault(reading.path, {})[reading.node] = reading
        return paths

    def measurements(self) -> dict[str, dict[str, dict[str, Measurement]]]:
        """By what was measured, then by node, then by part."""
        found: dict[str, dict[str, dict[str, Measurement]]] = {}
        for check in self.checks:
            for one in check.measurements:
                found.setdefault(one.name, {}).setdefault(one.node, {})[one.part] = one
        return found

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(replace(self, logs=UNSET))).decode()


def joint_blame(blames: Iterable[Blame]) -> Blame:
    """One proven hardware failure decides. It is configuration only if nothing else is in question."""
    found = set(blames)
    if "hardware" in found:
        return "hardware"
    return "configuration" if found == {"configuration"} else "unknown"


def merged_by_node(failures: Iterable[FailedNode]) -> list[FailedNode]:
    """One entry for each node, with all its reasons and parts."""
    by_name: dict[str, list[FailedNode]] = {}
    for failure in failures:
        by_name.setdefault(failure.name, []).append(failure)
    return [
        FailedNode(
            name,
            "; ".join(dict.fromkeys(failure.reason for failure in found)),
            joint_blame(failure.blame for failure in found),
            _merged_parts(part for failure in found for part in failure.parts),
        )
        for name, found in by_name.items()
    ]


def _merged_parts(parts: Iterable[Part]) -> tuple[Part, ...]:
    """One entry for each part, with all its problems, and the action for the first."""
    by_label: dict[str, list[Part]] = {}
    for part in parts:
        by_label.setdefault(part.label, []).append(part)
    return tuple(
        replace(
            found[0],
            problem="; ".join(dict.fromkeys(part.problem for part in found)),
            blame=joint_blame(part.blame or "unknown" for part in found),
        )
        for found in by_label.values()
    )


def summarise(
    title: str, checks: list[CheckResult], nodes: list[NodeSummary], *, expected: int | None = None
) -> Report:
    failures = [replace(node, reason=f"{check.name}: {node.reason}") for check in checks for node in check.failed_nodes]
    return Report(
        title=title,
        verdict=_verdict(checks),
        simulated=any(node.simulated for node in nodes),
        checks=checks,
        failed_nodes=sorted(merged_by_node(failures), key=lambda node: natural_order(node.name)),
        nodes_tested=len({node for check in checks for node in check.nodes}),
        nodes_expected=len(nodes) if expected is None else expected,
        rounds=max((check.facts.get("rounds", 0) for check in checks), default=0),
        nodes=nodes,
    )


def _verdict(checks: list[CheckResult]) -> Verdict:
    """A run passes only if something passed, and nothing failed or lacked evidence."""
    statuses = {check.status for check in checks}
    if "fail" in statuses:
        return "fail"
    if "pass" in statuses and "inconclusive" not in statuses:
        return "pass"
    return "inconclusive"
