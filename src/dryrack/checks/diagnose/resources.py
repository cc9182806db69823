"""Why no node has the GPUs that a pod asks the device plugin for."""

from dryrack.checks.findings import Finding, failed
from dryrack.checks.fleet import GpuNode
from dryrack.kube.client import Client
from dryrack.kube.objects import Obj, count_of, dig, is_ready
from dryrack.kube.pods import node_of, requests_of
from dryrack.kube.resources import PODS

_OPERATOR_HINT = (
    "Check that the GPU Operator's driver, toolkit and device plugin pods are Ready, and read the plugin's log."
)
_MIG_HINT = (
    "Under the single strategy slices are nvidia.com/gpu; under mixed, "
    "nvidia.com/mig-<profile>. Match the request, or set nvidia.com/mig.config."
)


async def explain_resources(client: Client, pod: Obj, nodes: list[GpuNode]) -> Finding | None:
    """`nodes` are those that the pod may use."""
    for resource, amount in requests_of(pod["spec"]).items():
        if not resource.startswith(("nvidia.com/", "rdma/")):
            continue
        most = max((count_of(dig(node.obj, "status", "allocatable"), resource) for node in nodes), default=0)
        if not most:
            return await _explain_absence(client, resource, nodes)
        if most < amount:
            return failed(
                f"it asks for {amount} {resource}, and no node has more than {most} allocatable",
                "Ask for fewer, or look for unhealthy GPUs.",
            )
        if (free := max(node.free(resource) for node in nodes)) < amount:
            return failed(
                f"the GPUs are busy: it asks for {amount} {resource}, and no node has more than {free} free",
                "Wait for other pods to end.",
            )
    return None


async def _explain_absence(client: Client, resource: str, nodes: list[GpuNode]) -> Finding:
    if resource.startswith("rdma/"):
        offered = sorted({name for node in nodes for name in node.rdma()})
        return failed(
            f"no node offers {resource}; they have {', '.join(offered) or 'no RDMA resource'}",
            "Match the name to the NicClusterPolicy.",
        )
    offered = sorted({name for node in nodes for name, count in node.gpus("allocatable").items() if count})
    if invalid := next((node for node in nodes if node.label("gpu.product").endswith("-MIG-INVALID")), None):
        return failed("MIG mismatch: its layout does not suit the single strategy", _MIG_HINT).on(invalid.name)
    if offered:
        mismatch = "MIG mismatch: " * any("/mig-" in name for name in (resource, *offered))
        return failed(
            f"{mismatch}it asks for {resource}, but its nodes offer {', '.join(offered)}",
            _MIG_HINT if mismatch else "Ask for one of those.",
        )
    if all(node.uses_dra for node in nodes) and nodes:
        return failed(f"no node offers {resource}: the GPUs are offered through DRA", "Use a ResourceClaim.")
    plugins = await client.list(PODS, labelSelector="app=nvidia-device-plugin-daemonset")
    served = {node_of(plugin) for plugin in plugins if is_ready(plugin)}
    for node in (node for node in nodes if not node.uses_dra):
        state = (
            "the device plugin is Ready, but offers no GPUs"
            if node.name in served
            else "the device plugin is down, so no GPUs are offered"
        )
        return failed(state, _OPERATOR_HINT).on(node.name)
    return failed("no node in the cluster offers any GPU", _OPERATOR_HINT)
