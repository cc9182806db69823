"""Runs a Certification's categories against a cluster, for the command and for the controller alike."""

import asyncio
import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from dryrack.checks.certify.campaign import Campaign, RunBatch, isolate, isolation_settings, run_requested
from dryrack.checks.certify.conclusion import result_of
from dryrack.checks.certify.isolation import Isolation
from dryrack.checks.certify.options import CertifyOptions
from dryrack.checks.certify.outcomes import Outcome, outcome_of
from dryrack.checks.certify.selection import Enrolment, by_model, enrol, is_multi_node_nvlink, not_whole, targeted
from dryrack.checks.certify.spec import Category, Options
from dryrack.checks.certify.trials import Trial, Workload, requested_batches, requested_workload
from dryrack.checks.findings import Concluded, conclude, skipped, unsure
from dryrack.checks.fleet import GpuNode, survey
from dryrack.checks.nccl.job import TESTS_FOLDER, NcclJob
from dryrack.checks.nccl.pace import Pace
from dryrack.checks.report import CheckResult, Report, numbered_apart, summarise
from dryrack.checks.workspace import Workspace
from dryrack.concurrency import all_of
from dryrack.errors import InputError
from dryrack.kube.client import ApiError, Client
from dryrack.kube.objects import Obj


class _Plan(NamedTuple):
    enrolment: Enrolment
    wishes: Options
    workload: Workload
    batches: list[list[tuple[str, ...]]]


class Engine:
    def __init__(
        self, workspace: Workspace, options: CertifyOptions, nodes: Sequence[GpuNode], say: Callable[[str], None]
    ) -> None:
        """`nodes` are as they were before the first job, whose own pods would make them look busy."""
        self._workspace, self._options, self._nodes, self._say = workspace, options, nodes, say
        self._numbers = itertools.count()
        self._isolations: dict[object, Isolation] = {}  # its jobs do not depend on the category, so they run once

    async def run(self, category: Category) -> list[CheckResult]:
        """One result for each model."""
        plans = self._plans(category)
        slots = asyncio.Semaphore(self._options.spec.options_for(category).max_concurrent or len(self._nodes))
        results = await all_of(self._certify(category, plan, slots) for plan in plans)
        if divided := not_whole(self._nodes):
            results.append(conclude(divided))
            results[-1].layer = "MIG and time-sliced nodes"
        for result in results:
            result.name = category.variant
        return results

    def manifests(self, category: Category) -> list[Obj]:
        """Of the requested groups. What isolation runs depends on their results."""
        return [
            obj
            for plan in self._plans(category)
            for group in itertools.chain(*plan.batches)
            for obj in self._job(plan, Trial(plan.workload, group)).manifests()
        ]

    def _plans(self, category: Category) -> list[_Plan]:
        plans, wishes = [], self._options.spec.options_for(category)
        spans_nodes = (
            "loopback" not in category.variant and wishes.test_scale != "intra-node" and wishes.nodes_per_job != 1
        )
        for nodes in by_model(self._nodes).values():
            in_racks = is_multi_node_nvlink(nodes)
            workload = requested_workload(category.variant, wishes, is_multi_node_nvlink=in_racks)
            needs_domain = in_racks and workload.mnnvl and spans_nodes and len(nodes) > 1
            enrolment = enrol(nodes, wishes, self._options, needs_domain=needs_domain)
            batches = requested_batches(category.variant, wishes, enrolment.cohort) if enrolment.nodes else []
            plans.append(_Plan(enrolment, wishes, workload, batches))
        return plans

    async def _certify(self, category: Category, plan: _Plan, slots: asyncio.Semaphore) -> CheckResult:
        began, (cohort, _, left_out) = time.monotonic(), plan.enrolment
        if not plan.batches:
            result = conclude(left_out)
        elif all(cohort.gpus * len(group) == 1 for group in plan.batches[0]):
            result = conclude([*left_out, skipped("one GPU alone has nothing to communicate with")])
        else:
            run = partial(self._run_batch, category, plan, slots)
            result = result_of(await self._campaign(plan, run), left_out)
        for node in result.failed_nodes:
            result.facts.setdefault("reasons", {}).setdefault(node.name, "HardwareFailureDetected")
        result.layer, result.seconds = cohort.board or "unlabelled", round(time.monotonic() - began, 2)
        return result

    async def _campaign(self, plan: _Plan, run: RunBatch) -> Campaign:
        cohort = plan.enrolment.cohort
        requested = await run_requested(cohort, plan.workload, plan.batches * (plan.wishes.repeat_count or 1), run)
        if not self._options.isolate or not (settings := isolation_settings(cohort, requested)):
            return Campaign(cohort, requested, None)
        key = (tuple(cohort.nodes), cohort.gpus, plan.wishes.image, *settings.values())
        known = self._isolations.get(key)
        # A group that fails with no known culprit may have met a fault that is newer than the last isolation.
        if not known or any(
            requested.failure(one) and all(map(known.is_cleared, one.trial.nodes)) for one in requested.outcomes
        ):
            self._isolations[key] = await isolate(Isolation(cohort, **settings), run)
        return Campaign(cohort, requested, self._isolations[key])

    async def _run_batch(
        self, category: Category, plan: _Plan, slots: asyncio.Semaphore, trials: list[Trial]
    ) -> list[Outcome]:
        what = category.variant if trials[0].workload.role == "requested" else "isolation"
        self._say(f"{plan.enrolment.cohort.board}: {what}, {len(trials)} job{'s' * (len(trials) > 1)}")
        pace = Pace()

        async def run(trial: Trial) -> Outcome:
            async with slots:
                return await self._run_trial(plan, trial, pace)

        return await all_of(map(run, trials))

    async def _run_trial(self, plan: _Plan, trial: Trial, pace: Pace) -> Outcome:
        job = self._job(plan, trial)
        try:
            return outcome_of(trial, plan.enrolment.cohort, *await job.run(self._workspace, pace), job.hosts)
        except Concluded as early:
            return Outcome(trial, [early.finding])
        except ApiError as error:
            if error.status == 403 and " cannot " in str(error):  # RBAC, rather than a quota or a policy
                raise
            return Outcome(
                trial, [unsure(f"the API server answered: {error}", "Run again, or try another --namespace.")]
            )

    def _job(self, plan: _Plan, trial: Trial) -> NcclJob:
        cohort, workload, image = plan.enrolment.cohort, trial.workload, plan.wishes.image
        # A Certification's image follows NVCRE's convention, and ours that of smoke.
        program = f"{workload.collective}_perf_mpi" if image else f"{TESTS_FOLDER}/{workload.collective}_perf"
        return NcclJob(
            name=self._workspace.name(f"{workload.role}-{next(self._numbers)}"),
            nodes=[plan.enrolment.nodes[name] for name in trial.nodes],
            gpus=cohort.gpus,
            test=(program, *trial.arguments(cohort)),
            env=workload.env,
            image=image or self._options.nccl_image,
            options=self._options,
            seconds=plan.wishes.job_seconds(),
            uses_nics=len(trial.nodes) > 1 or workload.loops_back,
            in_domain=workload.mnnvl and len(trial.nodes) > 1 and all(cohort.cliques[name] for name in trial.nodes),
        )


async def run_certification(
    client: Client, options: CertifyOptions, say: Callable[[str], None] = lambda text: None
) -> Report:
    everyone, workspace = await _everyone(client, options), Workspace(client, options.namespace, "certify")
    if await workspace.remove_leftovers():
        everyone = await _everyone(client, options)
    checks = (
        []
        if everyone
        else [conclude([unsure("no node shows any sign of an NVIDIA GPU", "Is the GPU Operator installed?")])]
    )
    if everyone:
        async with workspace:
            engine = Engine(workspace, options, everyone[: options.max_nodes], say)
            checks = [result for category in options.spec.categories for result in await engine.run(category)]
    report = summarise("dryrack certify", _named_apart(checks), [node.summary() for node in everyone])
    report.rounds = max(check.facts.get("rounds", 0) for check in checks)
    return report


async def planned_manifests(client: Client, options: CertifyOptions) -> list[Obj]:
    workspace = Workspace(client, options.namespace, "certify")
    engine = Engine(workspace, options, (await _everyone(client, options))[: options.max_nodes], lambda text: None)
    return workspace.as_planned([obj for category in options.spec.categories for obj in engine.manifests(category)])


async def _everyone(client: Client, options: CertifyOptions) -> list[GpuNode]:
    fleet, target = await survey(client, options.node_selector), options.spec.target
    if absent := set(target.node_names) - {node.name for node in fleet} if not options.node_selector else None:
        raise InputError(f"spec.target.nodeNames: there is no GPU node {min(absent)!r}")
    if not (nodes := targeted(fleet, options)) and fleet:
        raise InputError(f"spec.target: it matches none of the {len(fleet)} GPU nodes")
    return nodes


def _named_apart(checks: list[CheckResult]) -> list[CheckResult]:
    """A name is the variant; with several models also the model; and a number where a category recurs."""
    has_models = len({check.layer for check in checks}) > 1
    for check in checks:
        model = "skipped" if " " in check.layer else check.layer.removeprefix("NVIDIA-")
        check.name = (check.name or "certify") + f"/{model}" * has_models
    return numbered_apart(checks)
