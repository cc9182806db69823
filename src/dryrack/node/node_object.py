"""The Node and Lease objects of a simulated node."""

import json
from collections.abc import Mapping, Sequence

from dryrack.hardware.machine import Build, stable_uuid
from dryrack.kube.objects import (
    SIMULATED_LABEL,
    Obj,
    annotations_of,
    condition_of,
    dig,
    label_changes,
    labels_of,
    timestamp,
)

DECLARED = "dryrack.dev/declared"
POOL_LABEL, PROFILE_LABEL, RACK_LABEL = "dryrack.dev/pool", "dryrack.dev/profile", "dryrack.dev/rack"
# On what `attach` made; and on its nodes, which attachment they belong to.
ATTACHED_LABEL, ATTACHMENT_LABEL = "dryrack.dev/attached", "dryrack.dev/attachment"
KERNEL_VERSION = "6.8.0-dryrack"
MAX_PODS = 250
_CONDITIONS = {
    "MemoryPressure": ("False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
    "DiskPressure": ("False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    "PIDPressure": ("False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
    "Ready": ("True", "KubeletReady", "kubelet is posting ready status"),
}


def host_resources(build: Build) -> dict[str, str]:
    host = build.profile.host
    return {"cpu": str(host.cpus), "memory": host.memory, "ephemeral-storage": "3500Gi", "pods": str(MAX_PODS)}


def kubelet_labels(build: Build, pool: str) -> dict[str, str]:
    return {
        "kubernetes.io/hostname": build.name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": build.profile.host.arch,
        # Without these two, the node controller would patch every node to add them.
        "beta.kubernetes.io/os": "linux",
        "beta.kubernetes.io/arch": build.profile.host.arch,
        SIMULATED_LABEL: "true",
        POOL_LABEL: pool,
        PROFILE_LABEL: build.profile.name,
    } | ({RACK_LABEL: build.rack} if build.rack else {})


def declaration_patch(node: Obj, labels: Mapping[str, str], taints: Sequence[Obj]) -> Obj:
    """Bring over what changed in the cluster file since last time, and leave what users did with kubectl."""
    declared = json.dumps({"labels": labels, "taints": taints}, sort_keys=True)
    before_text = annotations_of(node).get(DECLARED, '{"labels": {}, "taints": []}')
    if declared == before_text:
        return {}
    before = json.loads(before_text)
    edits = label_changes(before["labels"], dict.fromkeys(before["labels"]) | dict(labels))
    ours = {(taint["key"], taint["effect"]) for taint in (*before["taints"], *taints)}
    foreign = [
        taint for taint in dig(node, "spec", "taints", default=()) if (taint["key"], taint["effect"]) not in ours
    ]
    return {
        "metadata": {"labels": label_changes(labels_of(node), edits), "annotations": {DECLARED: declared}},
        "spec": {"taints": [*foreign, *taints]},
    }


def resource_status(build: Build, devices: Mapping[str, tuple[int, int]], retired: set[str]) -> Obj:
    """Capacity and allocatable. A resource that was once offered keeps its key, at zero."""
    counts = dict.fromkeys(retired, (0, 0)) | dict(devices)
    return {
        field: host_resources(build) | {name: str(pair[side]) for name, pair in counts.items()}
        for side, field in enumerate(("capacity", "allocatable"))
    }


def boot_status(node: Obj, build: Build, endpoint: tuple[str, int] | None, kubelet_version: str, boot_id: str) -> Obj:
    """With no endpoint it has no address, so that `kubectl logs` fails at once, and dials no stranger."""
    addresses = (
        [{"type": "InternalIP", "address": endpoint[0]}, {"type": "Hostname", "address": build.name}]
        if endpoint
        else []
    )
    now, machine_id = timestamp(), stable_uuid(build.name, "machine")
    conditions = []
    for kind, (status, reason, message) in _CONDITIONS.items():
        before = condition_of(node, kind)
        since = before["lastTransitionTime"] if before.get("status") == status else now
        times = {"lastHeartbeatTime": now, "lastTransitionTime": since}
        conditions.append({"type": kind, "status": status, "reason": reason, "message": message, **times})
    return {
        "conditions": conditions,
        "addresses": [*addresses, {"$patch": "replace"}] if "uid" in node["metadata"] else addresses,
        "daemonEndpoints": {"kubeletEndpoint": {"Port": endpoint[1] if endpoint else 0}},
        "nodeInfo": {
            "architecture": build.profile.host.arch,
            "operatingSystem": "linux",
            "osImage": "dryrack (simulated)",
            "kernelVersion": KERNEL_VERSION,
            "containerRuntimeVersion": "dryrack://1",
            "kubeletVersion": kubelet_version,
            "machineID": machine_id.replace("-", ""),
            "systemUUID": machine_id,
            "bootID": boot_id,
        },
    }
