"""`nccl`: pairs of nodes run one job over GPUDirect RDMA, with no wrong value, at a data-sheet floor.

All pairs run at once. A second round pairs the odd node out, and each node of a pair that failed with no sign of
whose fault it was, with a node that has passed.
"""

import asyncio
from dataclasses import dataclass, field
from os.path import commonprefix

from dryrack.checks.findings import Concluded, Finding, conclude, failed, passed, skipped, unsure
from dryrack.checks.fleet import GpuNode
from dryrack.checks.nccl.floors import ring_floor
from dryrack.checks.nccl.job import OVER_NICS, TESTS_FOLDER, NcclJob
from dryrack.checks.nccl.log_reader import NcclLog
from dryrack.checks.nccl.verdict import judge, network_paths
from dryrack.checks.report import CheckResult, Sweep
from dryrack.checks.smoke.check import Check, Plan, Situation
from dryrack.checks.smoke.cuda import unfit
from dryrack.kube.objects import labels_of

Pair = tuple[GpuNode, GpuNode]
_HAS_NIC = "feature.node.kubernetes.io/pci-15b3.present"
_SWEEP = ("-b", "16M", "-e", "8G", "-f", "2", "-g", "1", "-T", "10")


@dataclass
class Outcome:
    pair: Pair
    problems: list[Finding]
    summary: str = ""
    sweeps: list[Sweep] = field(default_factory=list)

    @property
    def needs_second_opinion(self) -> bool:
        return (
            any(problem.status == "fail" and not problem.node and problem.is_about_node for problem in self.problems)
            and not self.names_a_node
        )

    @property
    def names_a_node(self) -> bool:
        return any(problem.node for problem in self.problems)

    def findings(self) -> list[Finding]:
        if self.names_a_node:
            return [problem for problem in self.problems if problem.node]
        found = self.problems or [passed(self.summary)]
        return [
            one._replace(text=f"with {other.name}: {one.text}").on(node.name) if one.is_about_node else one
            for one in found
            for node, other in (self.pair, self.pair[::-1])
        ]


async def plan(situation: Situation) -> Plan:
    groups, left_out = _groups(situation)
    pairs = [(nodes[at], nodes[at + 1]) for nodes in groups for at in range(0, len(nodes) - 1, 2)]

    async def run_round(number: int, pairs: list[Pair]) -> list[Outcome]:
        return await asyncio.gather(
            *(_run_pair(situation, f"nccl-{number}-{index}", pair) for index, pair in enumerate(pairs))
        )

    async def run() -> CheckResult:
        first = await run_round(0, pairs)
        again, covered = _second_round(groups, first), {node.name for pair in pairs for node in pair}
        findings, sweeps = [*left_out], [sweep for outcome in first for sweep in outcome.sweeps]
        retested: dict[str, Outcome] = {}
        for number, batch in enumerate(again, 1):
            retested |= {outcome.pair[0].name: outcome for outcome in await run_round(number, batch)}
        for outcome in first:
            # If both turn out fine with others, the fault is between the two, and the first result stands.
            if not (
                outcome.needs_second_opinion
                and any(retested[n.name].problems for n in outcome.pair if n.name in retested)
            ):
                findings += outcome.findings()
        for name, outcome in retested.items():
            findings += [found for found in outcome.findings() if found.node == name or outcome.names_a_node]
            sweeps += outcome.sweeps
        alone = [
            node.name for nodes in groups for node in nodes if node.name not in covered and node.name not in retested
        ]
        result = conclude(
            [*findings, *(skipped("no healthy node of its kind to pair it with").on(name) for name in alone)]
        )
        result.sweeps = sweeps
        return result

    return Plan(
        [obj for index, pair in enumerate(pairs) for obj in _job(situation, f"nccl-0-{index}", pair).manifests()], run
    )


def _groups(situation: Situation) -> tuple[list[list[GpuNode]], list[Finding]]:
    """The nodes that can take part, by kind, and why the others cannot."""
    groups: dict[object, list[GpuNode]] = {}
    left_out, wanted = [], situation.options.rdma_resource
    for node in situation.nodes:
        if node.is_partitioned or node.is_shared:
            reason: Finding | None = skipped("its GPUs are partitioned or shared")
        elif wanted and wanted not in node.rdma():
            reason = failed(
                f"it offers no {wanted}; it has {', '.join(node.rdma()) or 'no RDMA resource'}",
                "Match --rdma-resource to the NicClusterPolicy.",
            )
        elif not node.rdma() and (labels_of(node.obj).get(_HAS_NIC) or node.rdma("capacity")):
            reason = unsure(
                "it has a Mellanox NIC but offers no RDMA resource",
                "Check the RDMA device plugin, or name it with --rdma-resource.",
            )
        else:
            reason = unfit(node) if node.rdma() else skipped("it has no RDMA resource")
        if reason:
            left_out.append(reason.on(node.name))
        else:
            groups.setdefault((node.board, node.offered), []).append(node)
    return list(groups.values()), left_out


def _second_round(groups: list[list[GpuNode]], first: list[Outcome]) -> list[list[Pair]]:
    """Batches of disjoint pairs, each with the node in question first."""
    proven = {node.name for outcome in first if not outcome.problems for node in outcome.pair}
    doubted = {node.name for outcome in first if outcome.needs_second_opinion for node in outcome.pair}
    batches: list[list[Pair]] = []
    for nodes in groups:
        odd, partners = nodes[-1:] if len(nodes) % 2 else [], [node for node in nodes if node.name in proven]
        questioned = [node for node in nodes if node.name in doubted]
        # With nobody proven, the odd node out is the only other witness there is.
        questioned, partners = (questioned + odd, partners) if partners else (questioned, odd)
        for index, node in enumerate(questioned if partners else ()):
            batch, seat = divmod(index, len(partners))
            batches += [[]] if batch == len(batches) else []
            batches[batch].append((node, partners[seat]))
    return batches


def _job(situation: Situation, name: str, pair: Pair) -> NcclJob:
    return NcclJob(
        name=situation.workspace.name(name),
        nodes=pair,
        gpus=pair[0].offered,
        test=(f"{TESTS_FOLDER}/all_reduce_perf", *_SWEEP),
        env=OVER_NICS,
        image=situation.options.nccl_image,
        options=situation.options,
        seconds=situation.options.timeout,
    )


async def _run_pair(situation: Situation, name: str, pair: Pair) -> Outcome:
    job = _job(situation, name, pair)
    try:
        log, _ = await job.run(situation.workspace)
    except Concluded as early:
        return Outcome(pair, [early.finding])
    floor = situation.options.min_busbw or ring_floor(pair[0].board, job.gpus)
    findings = [
        found._replace(node=job.hosts.get(found.node, "")) for found in judge(log, ranks=2 * job.gpus, floor=floor)
    ]
    if log.rows and not log.errors and not log.separate_jobs:
        findings += _network_findings(job, log)
    if floor is None:
        findings.append(unsure(f"there is no default floor for {pair[0].board}", "Give one with --min-busbw."))
    adapters = commonprefix([name for names in log.adapters.values() for name in names])  # noqa: RUF071
    summary = "; ".join(
        [
            *(found.text for found in findings if found.status == "pass"),
            *([f"adapters {adapters}*"] if adapters else []),
        ]
    )
    sweeps = [Sweep(" + ".join(node.name for node in pair), sorted(log.sweep.items()), floor)] if log.sweep else []
    return Outcome(pair, [found for found in findings if found.status != "pass"], summary, sweeps)


def _network_findings(job: NcclJob, log: NcclLog) -> list[Finding]:
    if log.mnnvl:
        return [
            failed("the job ran over MNNVL, so the network was not tested", "Something overrides NCCL_MNNVL_ENABLE=0.")
        ]
    most, findings = max((len(names) for names in log.adapters.values()), default=0), []
    for host, node in job.hosts.items():
        if not network_paths(log, host):
            findings.append(unsure("it logged no network channel", "Something overrides NCCL_DEBUG=INFO.").on(node))
        elif 0 < (count := len(log.adapters.get(host, ()))) < most:
            findings.append(
                failed(f"NCCL found {count} active adapters there, and {most} on its peer", "Run ibstat there.").on(
                    node
                )
            )
    return findings


NCCL = Check("nccl", "RDMA network", plan)
