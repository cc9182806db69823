"""Runs one NCCL job: its domain, then its workers, then its launcher, whose log is the result."""

import time

from dryrack.checks.attempts import NODE_NOT_READY, Attempt, until_settled
from dryrack.checks.domains import CONTROLLER_HINT, await_template, is_domain_ready, settled_domain
from dryrack.checks.findings import Concluded, Finding, misconfigured, unsure
from dryrack.checks.nccl.job import NcclJob
from dryrack.checks.nccl.log_reader import NcclLog, read_log
from dryrack.checks.nccl.pace import Pace
from dryrack.checks.pod_logs import PodLog
from dryrack.checks.report import WORST_FIRST
from dryrack.checks.waiting import ending_of, has_started, output_of, require_ran, wait_for_pod
from dryrack.checks.workspace import Workspace
from dryrack.concurrency import all_of
from dryrack.kube.objects import Key, is_ready, name_of
from dryrack.ssh_keys import key_pair

_IMAGE_HINT = "The image needs sshd, Open MPI and nccl-tests."


async def run_job(job: NcclJob, workspace: Workspace, pace: Pace) -> tuple[NcclLog, int]:
    """The launcher's log and exit code. By then the job is gone, and its GPUs are free."""

    async def run_once(attempt: Attempt) -> tuple[NcclLog, int]:
        launcher = await _start(job, attempt)
        log, exit_code = await _follow(job, workspace, launcher, pace)
        if exit_code or not log.footers:
            await attempt.require_undisturbed()  # a preempted worker looks like a crash to the launcher
        return log, exit_code

    return await until_settled(workspace, run_once)


async def _start(job: NcclJob, attempt: Attempt) -> str:
    """Returns the name of the launcher's pod."""
    workspace = attempt.workspace
    domain, workers, launcher = job.stages(key_pair(use_rsa=False))
    if domain:
        await attempt.create(domain)
        await await_template(workspace, job.name)
    if workers:
        await attempt.create(workers)
        await _await_workers(job, workspace)
    if domain and not is_domain_ready(await settled_domain(workspace, job.name)):
        raise Concluded(misconfigured("the ComputeDomain did not go Ready", CONTROLLER_HINT))
    await attempt.create(launcher)
    return name_of(launcher[-1])


async def _follow(job: NcclJob, workspace: Workspace, launcher: str, pace: Pace) -> tuple[NcclLog, int]:
    await wait_for_pod(workspace, launcher, job.options.timeout, has_started)
    began = time.monotonic()
    async with PodLog(workspace.client, Key(workspace.namespace, launcher)) as followed:
        try:
            ended = await pace.unless_stalled(wait_for_pod(workspace, launcher, job.seconds, ending_of), followed)
            require_ran(ended)
            await followed.read_to_end()
        finally:
            workspace.keep_log(workspace.pod(launcher), followed.gzipped())
    log = read_log(followed.lines())
    if followed.has_gap and not log.errors:
        raise Concluded(unsure("a part of the launcher's log was lost", "Run again.").about_no_node())
    if log.footers:
        pace.note_finished(time.monotonic() - began)
    return log, ending_of(ended)["exitCode"]


async def _await_workers(job: NcclJob, workspace: Workspace) -> None:
    """A worker that cannot start sets its node apart only if another one can."""
    problems = [one for one in await all_of(_await_worker(job, workspace, host) for host in job.hosts) if one]
    if not problems:
        return
    worst = min(problems, key=lambda problem: WORST_FIRST.index(problem.status))
    is_common = len(problems) == len(job.hosts) and worst.reason != NODE_NOT_READY
    raise Concluded(worst._replace(node="") if is_common else worst)


async def _await_worker(job: NcclJob, workspace: Workspace, host: str) -> Finding | None:
    try:
        if is_ready(await wait_for_pod(workspace, host, job.options.timeout, is_ready)):
            return None
        _, said = await output_of(workspace, host, job.options.timeout)
    except Concluded as early:
        return early.finding.on(job.hosts[host])
    return misconfigured(f"the worker's sshd ended: {said.strip()[-300:]}", _IMAGE_HINT).about_no_node()
