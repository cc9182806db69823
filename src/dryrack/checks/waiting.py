"""Waits for a check's pod, and gives up at once when waiting cannot help."""

import asyncio
from collections.abc import Callable

from dryrack.checks.findings import Concluded, Finding, failed, unsure
from dryrack.checks.workspace import Workspace
from dryrack.kube.objects import Key, Obj, condition_of, dig
from dryrack.kube.pods import has_ended, phase_of

_HOPELESS = {
    "ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull",
    "CreateContainerConfigError", "CreateContainerError", "RunContainerError",
}  # fmt: skip
# The scheduler may refuse a pod once while its claim is still being made.
_SCHEDULING_GRACE_SECONDS = 3


async def wait_for_pod(
    workspace: Workspace, name: str, timeout: float, reached: Callable[[Obj], bool] = has_ended
) -> Obj:
    """The pod once it has `reached` its goal or ended. Raises Concluded if it will not."""
    pods, key, loop = workspace.pods, Key(workspace.namespace, name), asyncio.get_running_loop()
    deadline, refused_since = loop.time() + timeout, None
    pod = await asyncio.wait_for(pods.changed.until(lambda: pods.get(key)), timeout)
    while not reached(pod) and not has_ended(pod):
        refused_since = (refused_since or loop.time()) if _refusal(pod) else None
        limit = min(deadline, refused_since + _SCHEDULING_GRACE_SECONDS) if refused_since else deadline
        if finding := _cannot_start(pod) or (loop.time() >= limit and _overdue(pod, timeout)):
            raise Concluded(finding)
        await pods.changed.within(limit - loop.time(), lambda: pods.get(key) is not pod)  # noqa: B023
        if (latest := pods.get(key)) is None:
            raise Concluded(unsure("the check's pod was deleted by something else", "Run the check again."))
        pod = latest
    return pod


async def output_of(workspace: Workspace, name: str, timeout: float) -> tuple[Obj, str]:
    """The pod and its log, once its command has run to its end, well or badly."""
    pod = await wait_for_pod(workspace, name, timeout)
    ended = dig(next(iter(dig(pod, "status", "containerStatuses", default=())), {}), "state", "terminated", default={})
    if not ended or ended.get("reason") == "StartError":
        cause = ended.get("message") or dig(pod, "status", "message", default="no reason was given")
        raise Concluded(
            failed(
                f"the pod did not start: {cause}",
                "Look at the device plugin's and the container toolkit's logs on the node.",
            )
        )
    return pod, await workspace.client.logs(Key(workspace.namespace, name))


def _refusal(pod: Obj) -> str:
    scheduled = condition_of(pod, "PodScheduled")
    return str(scheduled.get("message", "")) if scheduled.get("status") == "False" else ""


def _cannot_start(pod: Obj) -> Finding | None:
    for status in dig(pod, "status", "containerStatuses", default=()):
        if (waiting := dig(status, "state", "waiting", default={})).get("reason") in _HOPELESS:
            hint = "Point the check at an image that the node can pull; see the --*-image and --pull-secret flags."
            return failed(f"{waiting['reason']}: {waiting.get('message', '')}", hint * ("Image" in waiting["reason"]))
    return None


def _overdue(pod: Obj, timeout: float) -> Finding:
    if "untolerated taint" in (refusal := _refusal(pod)):
        return unsure(f"the pod cannot be placed: {refusal}", "Allow the node's taint with --toleration.")
    if refusal:
        return unsure(f"the pod cannot be placed: {refusal}", "Something else may have taken the node's resources.")
    return failed(
        f"the pod was still {phase_of(pod)} after {timeout:g} s", "Look at the node's kubelet, or raise --timeout."
    )
