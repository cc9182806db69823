"""Why a pod's DRA claim is not allocated, or not prepared."""

from dryrack.checks.findings import Finding, failed
from dryrack.checks.fleet import DOMAIN_DRIVER, GpuNode, attribute, list_if_served
from dryrack.kube.client import Client
from dryrack.kube.objects import Key, Obj, dig, is_ready, key_of, labels_of, name_of
from dryrack.kube.pods import claim_names, node_of
from dryrack.kube.resources import CLAIMS, DEVICE_CLASSES, NODES, PODS

_DOMAIN_LABEL = "resource.nvidia.com/computeDomain"
_DRIVER_HINT = "Check that NVIDIA's DRA driver is installed, and its kubelet plugin running."


async def explain_allocation(client: Client, pod: Obj, nodes: list[GpuNode]) -> Finding | None:
    """`nodes` are those that the pod may use."""
    templates = {
        entry["name"]: entry.get("resourceClaimTemplateName") for entry in pod["spec"].get("resourceClaims", ())
    }
    for alias, name in claim_names(pod).items():
        if not name or not (claim := await client.find(CLAIMS, Key(key_of(pod).namespace, name))):
            missing = f"ResourceClaim {name}" if name else f"ResourceClaimTemplate {templates[alias]}"
            return failed(
                f"its {missing} does not exist",
                "Create it. A ComputeDomain's template needs the domain in this namespace.",
            )
        for request in (
            [] if dig(claim, "status", "allocation") else dig(claim, "spec", "devices", "requests", default=())
        ):
            if "exactly" in request and (finding := await _explain_request(client, name, request["exactly"], nodes)):
                return finding
    return None


async def _explain_request(client: Client, claim: str, request: Obj, nodes: list[GpuNode]) -> Finding | None:
    if not await client.find(DEVICE_CLASSES, Key("", kind := request["deviceClassName"])):
        return failed(f"the DeviceClass {kind} does not exist", _DRIVER_HINT)
    if kind == "compute-domain-default-channel.nvidia.com":
        return await _explain_channel(client, nodes)
    if kind not in ("gpu.nvidia.com", "mig.nvidia.com"):
        return None
    published, free = (
        [[d for d in devices if attribute(d, "type") == kind[:3]] for devices in lists]
        for lists in ([n.devices for n in nodes], [n.free_devices for n in nodes])
    )
    if not any(published):
        return failed(f"no node that it may use publishes a device of the class {kind}", _DRIVER_HINT)
    if (most := max(map(len, free))) < request.get("count", 1):
        return failed(
            f"claim {claim} needs {request.get('count', 1)} devices, and no node has more than {most} free",
            "Wait, or ask for fewer.",
        )
    if selectors := [selector["cel"]["expression"] for selector in request.get("selectors", ())]:
        offered = sorted(
            {f"{attribute(d, 'productName')} with {dig(d, 'capacity', 'memory', 'value')}" for ds in free for d in ds}
        )
        which = "device" if published == free else "free device"
        return failed(
            f"the selector of claim {claim} matches no {which}: {' && '.join(selectors)}",
            f"Loosen it. On offer: {', '.join(offered)}.",
        )
    return None


async def _explain_channel(client: Client, nodes: list[GpuNode]) -> Finding | None:
    if not (offering := {node.name: node for node in nodes if node.has_channel}):
        return failed("no node that it may use publishes an IMEX channel", _DRIVER_HINT)
    if any((DOMAIN_DRIVER, "channel-0") not in node.claimed for node in offering.values()):
        return None
    holders = [
        f"{key_of(claim).namespace}/{user['name']} on {result['pool']}"
        for claim in await list_if_served(client, CLAIMS)
        for result in dig(claim, "status", "allocation", "devices", "results", default=())
        for user in dig(claim, "status", "reservedFor", default=())
        if result["device"] == "channel-0" and result["pool"] in offering
    ]
    return failed(
        f"the IMEX channel is busy: it is held by {', '.join(holders[:5])}",
        "A node has one channel, so it serves one workload at a time.",
    )


async def explain_preparation(client: Client, pod: Obj, warning: str) -> Finding | None:
    """`warning` is the kubelet's, if it has given one yet."""
    if "not registered" in warning:
        return failed(f"the DRA kubelet plugin is down: {warning}", _DRIVER_HINT)
    uid = labels_of(await client.find(NODES, Key("", node_of(pod))) or {}).get(_DOMAIN_LABEL)
    if uid and "NodePrepareResources failed" not in warning:
        daemons = await client.list(
            PODS, labelSelector=f"{_DOMAIN_LABEL}={uid}", fieldSelector=f"spec.nodeName={node_of(pod)}"
        )
        if not any(map(is_ready, daemons)):
            where = (
                f"`kubectl -n {key_of(daemons[0]).namespace} logs {name_of(daemons[0])}`"
                if daemons
                else "the DRA controller's log"
            )
            return failed(
                "its ComputeDomain's IMEX daemon is not ready", f"Check that IMEX is installed there, and read {where}."
            )
    return failed(warning, "Read the DRA kubelet plugin's log there.") if warning else None
