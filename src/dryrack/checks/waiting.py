"""Waits for a check's pod, and gives up as soon as waiting cannot help.

Kubernetes tries most things again, so a first failure to place a pod, pull its image or prepare its claim is not final.
"""

import asyncio
from collections.abc import Callable
from enum import Enum, auto

from dryrack.checks.attempts import NODE_NOT_READY, disruption_of
from dryrack.checks.capacity.snapshot import take_snapshot
from dryrack.checks.findings import BUSY, UNTOLERATED_TAINT, Concluded, Finding, failed, faulty, misconfigured, unsure
from dryrack.checks.pod_diagnosis.containers import (
    IMAGE_PROBLEM,
    INITIALISING,
    PULL_FAILED,
    SHORT_IMAGE_NAME,
    Container,
    container_problem,
    containers_of,
    is_pulling,
)
from dryrack.checks.pod_diagnosis.explanation import events_of, explain_bound, explain_unbound
from dryrack.checks.pod_diagnosis.gates import NO_QUEUE, QUEUE_LABEL, explain_gates, gates_of
from dryrack.checks.workspace import Workspace
from dryrack.kube.objects import Key, Obj, condition_of, dig, is_ready, key_of, name_of, uid_of
from dryrack.kube.pods import has_ended, node_of
from dryrack.kube.resources import NODES, PODS

PROBE_HUNG = "ProbeHung"
POD_DID_NOT_START = "PodDidNotStart"
NOT_READY_HINT = "Check its kubelet, its power and its network."
# The kubelet tries again after a minute or so, and NVIDIA's plugin then takes 45 s to fail.
_MOST_FAILED_PREPARATIONS = 3
_MOST_SIDECAR_RUNS = 3
_NODE_LOOK_SECONDS = 5
_MOST_NODE_LOOKS_A_SECOND = 20
# Without persistence mode, nvidia-smi takes a few seconds for each GPU before it prints anything.
_LONGEST_SILENCE = 30
_FIRST_LOOK_SECONDS = 2

_QUEUE_HINT = f"Pick a --namespace that has a LocalQueue, and name that in the label {QUEUE_LABEL} with --pod-patch."

Goal = Callable[[Obj], object]


class Setback(Enum):
    """A state in which a pod gets no further, and from which it may recover."""

    REFUSED = auto()
    GATED = auto()
    PULL_FAILED = auto()


# How long a setback lasts before it is looked into.
GRACE_SECONDS = {
    Setback.REFUSED: 2.0,  # the scheduler may refuse a pod once while its claim is still being made
    Setback.GATED: 2.0,
    Setback.PULL_FAILED: 45.0,  # the kubelet pulls again after 10 s, and after 20 s more
}


async def wait_for_pod(workspace: Workspace, name: str, timeout: float, reached: Goal) -> Obj:
    """The pod once it has `reached` its goal or ended. Raises Concluded if it will not."""
    pod = await _watch(workspace, name, timeout, reached)
    if _is_done(pod, reached):
        return pod
    raise Concluded(await _explain(workspace, pod, timeout))


async def output_of(workspace: Workspace, name: str, timeout: float) -> tuple[Obj, str]:
    """The pod and the log of its main container, once that has run to its end, well or badly."""
    return await _with_log(workspace, await wait_for_pod(workspace, name, timeout, ending_of))


async def answer_of(workspace: Workspace, name: str, timeout: float, *, until: str = "") -> tuple[Obj, str]:
    """Like `output_of`, for a probe that needs only seconds once it has started. One that goes silent has hung.

    It also returns, with the pod still running, once the log holds `until`.
    """
    await wait_for_pod(workspace, name, timeout, has_started)
    silence = min(timeout, _LONGEST_SILENCE)
    wait = min(timeout, _FIRST_LOOK_SECONDS)
    printed = None
    while True:
        pod = await _watch(workspace, name, wait, ending_of)
        if _is_done(pod, ending_of):
            return await _with_log(workspace, pod)
        now = await workspace.client.logs(key_of(pod), container="main")
        if until and until in now:
            return pod, now
        if now == printed:
            hint = "A GPU or the driver is stuck. Look for Xid errors in the kernel log, then reboot the node."
            raise Concluded(faulty(f"nvidia-smi hung: it printed nothing for {silence:g} s", hint, reason=PROBE_HUNG))
        printed = now
        wait = silence


def has_started(pod: Obj) -> bool:
    return bool(dig(_main(pod), "state", default={}).keys() & {"running", "terminated"})


def ending_of(pod: Obj) -> Obj:
    return dict(dig(_main(pod), "state", "terminated", default={}))


def require_ran(ended: Obj) -> None:
    """Raises Concluded for a pod that has ended without running its main container."""
    ending = ending_of(ended)
    if not ending or ending.get("reason") == "StartError":
        raise Concluded(_start_failure(ended))


async def _with_log(workspace: Workspace, ended: Obj) -> tuple[Obj, str]:
    require_ran(ended)
    return ended, await workspace.read_log(ended)


async def _watch(workspace: Workspace, name: str, timeout: float, reached: Goal) -> Obj:
    """The pod when it is done, when it is stuck, or when the time is up."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + timeout
    setback = None
    look_at = deadline
    while True:
        pod = workspace.pod(name)
        if _is_done(pod, reached):
            return pod
        if loop.time() >= deadline:
            return await workspace.fresh_pod(name)
        if _is_never_prepared(workspace, pod):
            fresh = await workspace.fresh_pod(name)
            if _is_never_prepared(workspace, fresh):
                return fresh
        if _setback_of(pod) != setback:
            setback = _setback_of(pod)
            look_at = loop.time() + GRACE_SECONDS[setback] if setback else deadline
        if setback and loop.time() >= look_at:
            fresh = await workspace.fresh_pod(name)
            if _setback_of(fresh) == setback and await _is_final(workspace, fresh, setback):
                return fresh
            look_at = loop.time() + _NODE_LOOK_SECONDS
        seconds_left = min(look_at, deadline) - loop.time()
        has_news = await _await_news(workspace, pod, min(seconds_left, _node_look_seconds(workspace)))
        if not has_news:
            await _require_live_node(workspace, pod)


def _node_look_seconds(workspace: Workspace) -> float:
    """How long a pod may be quiet before its node is read. A large run reads less often, to spare the API server."""
    return max(_NODE_LOOK_SECONDS, workspace.pods.count / _MOST_NODE_LOOKS_A_SECOND)


async def _await_news(workspace: Workspace, pod: Obj, seconds: float) -> bool:
    def has_news() -> bool:
        return workspace.pod(name_of(pod)) is not pod or _is_never_prepared(workspace, pod)

    return await workspace.news_of(name_of(pod)).within(seconds, has_news)


def _is_done(pod: Obj, reached: Goal) -> bool:
    """Raises Concluded for a pod that was disrupted, or one of whose containers has failed for good."""
    if finding := disruption_of(pod):
        raise Concluded(finding)
    if reached(pod):
        return True
    for container, problem in _container_problems(pod):
        if not _may_recover(container, problem):
            raise Concluded(_as_own_problem(pod, container, problem))
    return has_ended(pod)


def _setback_of(pod: Obj) -> Setback | None:
    if gates_of(pod):
        return Setback.GATED
    if _is_refused(pod):
        return Setback.REFUSED
    if any(problem.reason == PULL_FAILED for _, problem in _container_problems(pod)):
        return Setback.PULL_FAILED
    return None


def _is_refused(pod: Obj) -> bool:
    """A pod with a nominated node waits for those that it has preempted. One whose gates were just lifted is next."""
    condition = condition_of(pod, "PodScheduled")
    is_waiting = dig(pod, "status", "nominatedNodeName") or condition.get("reason") == "SchedulingGated"
    return condition.get("status") == "False" and not is_waiting


async def _is_final(workspace: Workspace, pod: Obj, setback: Setback) -> bool:
    if setback == Setback.GATED:
        finding = await explain_gates(workspace.client, pod)
        return finding is not None and finding.reason == NO_QUEUE
    if setback == Setback.PULL_FAILED:
        return not is_pulling(await events_of(workspace.client, pod))
    return True


def _is_never_prepared(workspace: Workspace, pod: Obj) -> bool:
    """The events outlive the trouble, so they count only until the pod has started."""
    failures = sum(event.get("count") or 1 for event in workspace.unprepared(uid_of(pod)))
    return failures >= _MOST_FAILED_PREPARATIONS and not has_started(pod)


async def _require_live_node(workspace: Workspace, pod: Obj) -> None:
    name = node_of(pod)
    if name and not is_ready(await workspace.client.find(NODES, Key("", name)) or {}):
        await workspace.client.delete(PODS, pod, grace=0)  # no kubelet is there to confirm its end
        raise Concluded(failed("it stopped being Ready", NOT_READY_HINT, reason=NODE_NOT_READY).on(name))


def _main(pod: Obj) -> Obj:
    return next((one for one in dig(pod, "status", "containerStatuses", default=()) if one["name"] == "main"), {})


def _container_problems(pod: Obj) -> list[tuple[Container, Finding]]:
    """None once the main container has ended, or the kubelet has ended the pod: the check itself judges those."""
    if ending_of(pod) or dig(pod, "status", "reason"):
        return []
    return [(container, problem) for container in containers_of(pod) if (problem := container_problem(pod, container))]


def _may_recover(container: Container, problem: Finding) -> bool:
    """A sidecar is restarted even in a pod whose other containers are not."""
    has_crashed = dig(container.status, "state", "terminated") or dig(container.status, "lastState", "terminated")
    if container.role == "sidecar" and has_crashed:
        return bool(container.status["restartCount"] + 1 < _MOST_SIDECAR_RUNS)
    return problem.reason == PULL_FAILED


def _as_own_problem(pod: Obj, container: Container, problem: Finding) -> Finding:
    """This is about the check's own pod or the cluster's rules, so it blames no node."""
    [main] = (one for one in containers_of(pod) if one.name == "main")
    has_our_image = container.spec["image"] == main.spec["image"]
    if problem.reason == SHORT_IMAGE_NAME:
        hint = problem.hint
    elif problem.reason in (IMAGE_PROBLEM, PULL_FAILED) and has_our_image:
        hint = "Name an image that the nodes can pull, with --cuda-image or --nccl-image and --pull-secret."
    elif container.name != "main":
        hint = "Correct that container where it comes from: --pod-patch, the platform's recipe or an admission webhook."
    else:
        hint = ""
    return misconfigured(problem.text, hint).about_no_node()


def _start_failure(pod: Obj) -> Finding:
    cause = ending_of(pod).get("message") or dig(pod, "status", "message", default="no reason was given")
    if dig(pod, "status", "reason", default="").startswith("OutOf"):  # the kubelet's word for a full node
        return unsure(f"the pod did not start: {cause}", "Something else took it in the meantime.", reason=BUSY)
    hint = "Read the logs of the device plugin and the container toolkit there."
    return failed(f"the pod did not start: {cause}", hint, reason=POD_DID_NOT_START)


async def _explain(workspace: Workspace, pod: Obj, timeout: float) -> Finding:
    # A slow start alone is no evidence against a node. Its usual cause is a large image.
    if node_of(pod) and not has_started(pod) and is_pulling(await events_of(workspace.client, pod)):
        return unsure(f"the image was still being pulled after {timeout:g} s", "Raise --timeout, or pull it first.")
    for container, problem in _container_problems(pod):
        return _as_own_problem(pod, container, problem)
    if has_started(pod):
        return failed(f"the pod was still running after {timeout:g} s", "Read its log, or allow it more time.")
    finding = await _explain_pod(workspace, pod)
    if finding.reason == UNTOLERATED_TAINT:
        return unsure(finding.text, "Allow the node's taint with --toleration.")
    if finding.reason == BUSY:
        return unsure(finding.text, "Something else took it in the meantime; run again.", reason=BUSY)
    if finding.reason == NO_QUEUE:
        return finding._replace(hint=_QUEUE_HINT).about_no_node()
    if not node_of(pod) or finding.reason == INITIALISING:
        return finding.about_no_node()
    if finding.status == "fail":
        return finding
    text = f"the pod had not started after {timeout:g} s; its image may still be pulling"
    return unsure(text, "Raise --timeout, or look at the node's kubelet.")


async def _explain_pod(workspace: Workspace, pod: Obj) -> Finding:
    if node_of(pod):
        return await explain_bound(workspace.client, pod)
    return await explain_unbound(workspace.client, await take_snapshot(workspace.fleet, workspace.namespace), pod)
