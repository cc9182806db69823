"""`dryrack diagnose pod`: why a GPU pod is not running."""

from dryrack.checks.diagnose.claims import explain_allocation, explain_preparation
from dryrack.checks.diagnose.gang import GROUP_ANNOTATION, explain_gang
from dryrack.checks.diagnose.resources import explain_resources
from dryrack.checks.findings import Finding, conclude, failed, passed, unsure
from dryrack.checks.fleet import survey
from dryrack.checks.report import Report, summarise
from dryrack.errors import InputError, unknown
from dryrack.kube.client import Client
from dryrack.kube.objects import Key, Obj, annotations_of, condition_of, dig, key_of, name_of, uid_of
from dryrack.kube.pods import node_of, phase_of
from dryrack.kube.resources import EVENTS, PODS
from dryrack.kube.selectors import selects

IMAGE_PROBLEMS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_STARTING = ("ContainerCreating", "PodInitializing")


async def diagnose_pod(client: Client, key: Key) -> Report:
    if (pod := await client.find(PODS, key)) is None:
        raise InputError(
            f"namespace {key.namespace}: "
            f"{unknown('pod', key.name, map(name_of, await client.list(PODS, key.namespace)))}"
        )
    result = conclude([await explain_pod(client, pod)])
    result.name, result.layer = "pod", str(key)
    nodes = [node.summary() for node in await survey(client)]
    return summarise("dryrack diagnose pod", [result], nodes, expected=0)


async def explain_pod(client: Client, pod: Obj) -> Finding:
    return await (_explain_bound if node_of(pod) else _explain_unbound)(client, pod)


async def _explain_unbound(client: Client, pod: Obj) -> Finding:
    spec, everyone = pod["spec"], await survey(client)
    refusal = condition_of(pod, "PodScheduled").get("message", "")
    if gates := [gate["name"] for gate in spec.get("schedulingGates", ())]:
        return failed(
            f"it is held by the scheduling gates {', '.join(gates)}",
            "The controller that set them, such as Kueue, says why.",
        )
    allowed = [node for node in everyone if selects(spec, node.obj)]
    if everyone and not allowed:
        if any(
            key.startswith("nvidia.com/mig.") or "-MIG-" in value for key, value in spec.get("nodeSelector", {}).items()
        ):
            return failed(
                "MIG mismatch: no node has the MIG geometry that it selects",
                "Set nvidia.com/mig.config on a node, and check its state label.",
            )
        return failed(
            "no GPU node matches its node selector or affinity", "Compare them with `kubectl get nodes --show-labels`."
        )
    usable = [node for node in allowed if not node.obstacle]
    if allowed and not usable:
        return failed(f"it is the pod's only choice, and {allowed[0].obstacle}", "Bring the node back.").on(
            allowed[0].name
        )
    in_gang = GROUP_ANNOTATION in annotations_of(pod) and spec.get("schedulerName") != "default-scheduler"
    finding = await explain_resources(client, pod, usable)
    if "untolerated taint" not in refusal or "cannot allocate" in refusal:
        finding = finding or await explain_allocation(client, pod, usable)
    if in_gang and not (finding and "busy" not in finding.text):
        return await explain_gang(client, pod)
    if finding or refusal:
        return finding or unsure(
            f"it cannot be placed: {refusal}",
            "A taint needs a toleration; otherwise something else holds the resources.",
        )
    return unsure(
        f"the scheduler {spec.get('schedulerName')} has not looked at it", "Check that a scheduler of that name runs."
    )


async def _explain_bound(client: Client, pod: Obj) -> Finding:
    status, node = pod["status"], node_of(pod)
    if phase_of(pod) == "Failed" and status.get("reason"):
        hint = "A rejected pod stays Failed. Check the device plugin and the kernel log there, then create it again."
        return failed(
            f"{status['reason']}: {status.get('message', '')}", hint * ("rejected" in status.get("message", ""))
        ).on(node)
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        if finding := container_problem(container):
            return finding
    if phase_of(pod) in ("Running", "Succeeded"):
        return passed(f"it is {phase_of(pod)} on {node}")
    events = await client.list(
        EVENTS, key_of(pod).namespace, fieldSelector=f"involvedObject.uid={uid_of(pod)},type=Warning"
    )
    warnings = {event["reason"]: event["message"] for event in events}
    if pod["spec"].get("resourceClaims") and (
        finding := await explain_preparation(client, pod, warnings.get("FailedPrepareDynamicResources", ""))
    ):
        return finding.on(node)
    for reason, message in warnings.items():
        if reason != "FailedScheduling":
            return failed(f"{reason}: {message}", "")
    return unsure(f"it is still starting on {node}", "Look again in a moment, or at that node's kubelet.")


def container_problem(container: Obj) -> Finding | None:
    waiting, ended = (dig(container, "state", state, default={}) for state in ("waiting", "terminated"))
    if waiting and waiting.get("reason") not in _STARTING:
        hint = (
            "Check the image's name and the pull secrets."
            if waiting.get("reason") in IMAGE_PROBLEMS
            else "Read its log."
        )
        return failed(f"{waiting.get('reason')}: {waiting.get('message', '')}", hint)
    if ended.get("exitCode"):
        no_gpu = "nvidia-smi" in ended.get("message", "")
        hint = "The runtime adds nvidia-smi only to a container that asks for a GPU." if no_gpu else "Read its log."
        return failed(
            f"container {container['name']} ended with code {ended['exitCode']}: "
            f"{ended.get('message') or ended.get('reason')}",
            hint,
        )
    return None
