"""Waits for a check's pod, and gives up at once when waiting cannot help."""

import asyncio
from collections.abc import Callable

from dryrack.checks.diagnose.pod import IMAGE_PROBLEMS, container_problem, explain_pod
from dryrack.checks.findings import Concluded, Finding, failed, unsure
from dryrack.checks.workspace import Workspace
from dryrack.kube.objects import Key, Obj, condition_of, dig, is_ready
from dryrack.kube.pods import has_ended, node_of, phase_of
from dryrack.kube.resources import NODES, PODS

# The scheduler may refuse a pod once while its claim is still being made.
_SCHEDULING_GRACE_SECONDS = 2
_NODE_LOOK_SECONDS = 5


async def wait_for_pod(workspace: Workspace, name: str, timeout: float, reached: Callable[[Obj], object]) -> Obj:
    """The pod once it has `reached` its goal or ended. Raises Concluded if it will not."""
    pods, key, loop = workspace.pods, Key(workspace.namespace, name), asyncio.get_running_loop()
    deadline, refused_since = loop.time() + timeout, None
    await pods.changed.within(timeout, lambda: pods.get(key))
    while (pod := pods.get(key)) and not reached(pod) and not has_ended(pod):
        refused = condition_of(pod, "PodScheduled").get("status") == "False"
        refused_since = (refused_since or loop.time()) if refused else None
        limit = min(deadline, refused_since + _SCHEDULING_GRACE_SECONDS) if refused_since else deadline
        if finding := _cannot_start(pod):
            raise Concluded(finding)
        if workspace.unprepared(name) or loop.time() >= limit:
            raise Concluded(await _explain(workspace, pod, timeout, refused=refused))
        pause = min(limit - loop.time(), _NODE_LOOK_SECONDS)
        if not await workspace.changed.within(pause, lambda: pods.get(key) is not pod or workspace.unprepared(name)):
            await _require_live_node(workspace, pod)
    if pod is None:
        raise Concluded(unsure("the check's pod was deleted by something else", "Run the check again."))
    return pod


async def output_of(workspace: Workspace, name: str, timeout: float) -> tuple[Obj, str]:
    """The pod and the log of its main container, once that has run to its end, well or badly."""
    pod = await wait_for_pod(workspace, name, timeout, ending_of)
    if not (ending := ending_of(pod)) or ending.get("reason") == "StartError":
        cause = ending.get("message") or dig(pod, "status", "message", default="no reason was given")
        raise Concluded(
            failed(
                f"the pod did not start: {cause}", "Read the logs of the device plugin and the container toolkit there."
            )
        )
    return pod, await workspace.client.logs(Key(workspace.namespace, name), container="main")


async def _require_live_node(workspace: Workspace, pod: Obj) -> None:
    if (name := node_of(pod)) and not is_ready(await workspace.client.find(NODES, Key("", name)) or {}):
        await workspace.client.delete(PODS, pod, grace=0)  # no kubelet is there to confirm its end
        raise Concluded(failed("it stopped being Ready", "Check its kubelet, its power and its network.").on(name))


def _main(pod: Obj) -> Obj:
    return next((one for one in dig(pod, "status", "containerStatuses", default=()) if one["name"] == "main"), {})


def has_started(pod: Obj) -> bool:
    return bool(dig(_main(pod), "state", default={}).keys() & {"running", "terminated"})


def ending_of(pod: Obj) -> Obj:
    return dict(dig(_main(pod), "state", "terminated", default={}))


def _cannot_start(pod: Obj) -> Finding | None:
    """This is about the check's own image or the cluster's rules, so it blames no node."""
    if not (reason := dig(_main(pod), "state", "waiting", "reason")) or not (finding := container_problem(_main(pod))):
        return None
    hint = "Name an image that the nodes can pull, with --cuda-image or --nccl-image and --pull-secret."
    return finding._replace(hint=hint if reason in IMAGE_PROBLEMS else "", is_about_node=False)


async def _explain(workspace: Workspace, pod: Obj, timeout: float, *, refused: bool) -> Finding:
    finding = await explain_pod(workspace.client, pod)
    if "untolerated taint" in finding.text:
        return unsure(finding.text, "Allow the node's taint with --toleration.")
    if refused and ("busy" in finding.text or " free" in finding.text):
        return unsure(finding.text, "Something else took it in the meantime; run again.")
    if refused or finding.status == "fail":
        return finding._replace(is_about_node=not refused)
    return failed(
        f"the pod was still {phase_of(pod)} after {timeout:g} s", "Look at the node's kubelet, or raise --timeout."
    )
