"""What a job's log shows by itself, and what it shows beside the logs of its peers."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from dryrack.checks.certify.thresholds import violations
from dryrack.checks.certify.trials import Cohort, Trial
from dryrack.checks.findings import Finding, failed, unsure
from dryrack.checks.nccl.log_reader import NcclLog, Samples
from dryrack.checks.nccl.verdict import judge, network_paths, size_text, transports
from dryrack.checks.report import SHARE_OF_PEERS

_SLOW_HINTS = {
    True: "Check the link rates with ibstat, the cables, and the GPUs' clocks.",
    False: "Check `nvidia-smi nvlink -s` and the GPUs' clocks.",
}


@dataclass(eq=False)
class Outcome:
    trial: Trial
    errors: list[Finding]  # one has a node only where the evidence sets that node apart from the rest
    violations: list[Finding] = field(default_factory=list)
    peak: float = 0  # only of a sweep that ran to its end
    size: int = 0
    summary: str = ""
    samples: dict[int, Samples] = field(default_factory=dict)
    adapters: dict[str, int] = field(default_factory=dict)  # by node
    round: int = 0


def outcome_of(trial: Trial, cohort: Cohort, log: NcclLog, exit_code: int, hosts: Mapping[str, str]) -> Outcome:
    """`hosts` gives the node of each host name."""
    found = judge(log, ranks=cohort.gpus * len(trial.nodes), may_use_tcp=not cohort.expects_rdma)
    errors = [one._replace(node=hosts.get(one.node, "")) for one in found if one.status != "pass"]
    # The first host to print an error is often just the first to notice it.
    if log.errors or {one.node for one in errors} >= set(trial.nodes):
        errors = list(dict.fromkeys(one._replace(node="") for one in errors))
    if exit_code and not any(one.status == "fail" for one in errors):
        errors = [failed(f"the launcher exited with code {exit_code}", "Read its log.")]
    if not log.peak or not log.footers or log.is_cut or (log.errors and not log.wrong_rows):
        return Outcome(trial, errors)
    speed = f"{log.peak.bus_bandwidth:g} GB/s at {size_text(log.peak.size)}{' (SIMULATED)' * log.simulated}"
    return Outcome(
        trial,
        [*errors, *_departures(trial, cohort, log, hosts)],
        list(violations(trial.workload.thresholds, log)),
        log.peak.bus_bandwidth,
        log.peak.size,
        f"{speed} over {', '.join(transports(log)) or 'a transport that was not logged'}",
        log.samples,
        {hosts[host]: len(names) for host, names in log.adapters.items() if host in hosts},
    )


def _departures(trial: Trial, cohort: Cohort, log: NcclLog, hosts: Mapping[str, str]) -> Iterator[Finding]:
    """From the job that was asked for."""
    if log.rows != (rows := trial.workload.rows(log.reduced_to)):
        yield failed(f"the log has {log.rows} result rows, not {rows}", "Check that nothing cut or mixed the log.")
    if not log.paths:
        yield unsure("the log does not show the transport", "Something overrides NCCL_DEBUG=INFO.")
    elif trial.expects_mnnvl(cohort) and not log.mnnvl:
        yield failed("the job should have run over MNNVL, but did not", "Check IMEX and the NVLink fabric's state.")
    elif trial.uses_network(cohort) and not any(network_paths(log, host) for host in hosts):
        yield failed("the job should have crossed the network, but did not", "Something overrides NCCL's settings.")


class Scoreboard:
    """Compares each job with its floor, and with those of the same test and shape."""

    def __init__(self, cohort: Cohort, outcomes: Iterable[Outcome], *, has_floors: bool) -> None:
        self._cohort, self.outcomes, self._has_floors = cohort, list(outcomes), has_floors
        peaks = defaultdict(list)
        for outcome in (outcome for outcome in self.outcomes if outcome.peak):
            peaks[self._shape(outcome)].append(outcome.peak)
        self._usual = {shape: _upper_quartile(found) for shape, found in peaks.items() if len(found) > 1}
        counts = [count for outcome in self.outcomes for count in outcome.adapters.values()]
        self._usual_adapters = min(int(_upper_quartile(counts or [0])), cohort.gpus)
        self._problems = {outcome: self._find_problems(outcome) for outcome in self.outcomes}

    def problems(self, outcome: Outcome) -> list[Finding]:
        return self._problems[outcome]

    def failure(self, outcome: Outcome) -> Finding | None:
        return next((one for one in self.problems(outcome) if one.status == "fail"), None)

    def is_only_slow(self, outcome: Outcome) -> bool:
        return bool(outcome.peak) and not outcome.errors

    def floor(self, outcome: Outcome) -> float | None:
        return outcome.trial.floor(self._cohort, outcome.size) if self._has_floors else None

    def share(self, outcome: Outcome) -> float:
        return outcome.peak / max(self._usual.get(self._shape(outcome), outcome.peak), self.floor(outcome) or 0)

    def _shape(self, outcome: Outcome) -> object:
        return outcome.trial.workload, outcome.trial.islands(self._cohort)

    def _find_problems(self, outcome: Outcome) -> list[Finding]:
        networked = outcome.trial.uses_network(self._cohort)
        lacking = [
            failed(
                f"NCCL found {count} active adapters, and {self._usual_adapters} on its peers", "Run ibstat there."
            ).on(node)
            for node, count in outcome.adapters.items()
            if networked and count < self._usual_adapters
        ]
        problems = [*outcome.errors, *lacking, *outcome.violations]
        if not outcome.peak:
            return problems
        floor, usual = self.floor(outcome), self._usual.get(self._shape(outcome))
        if usual and outcome.peak < SHARE_OF_PEERS * usual:
            text = f"{outcome.summary} is {1 - outcome.peak / usual:.0%} under its peers' {usual:g}"
            problems.append(failed(text, _SLOW_HINTS[networked]))
        elif floor and outcome.peak < floor:
            problems.append(failed(f"{outcome.summary} is under the floor of {floor:g}", _SLOW_HINTS[networked]))
        elif not (floor or outcome.trial.workload.thresholds) and outcome.trial.workload.role == "requested":
            text = f"{outcome.summary}, but there is no default floor for {self._cohort.board} on this path"
            problems.append(unsure(text, "Give one under `thresholds`."))
        return problems


def _upper_quartile(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return ordered[math.ceil(0.75 * (len(ordered) - 1))]
