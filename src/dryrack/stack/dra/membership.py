"""Who is in a ComputeDomain, and whether it is Ready: pure functions of its daemon pods."""

from collections.abc import Iterable
from itertools import count

from dryrack.kube.objects import Obj, dig, is_deleting, is_ready, labels_of
from dryrack.kube.pods import has_ended, node_of

NAMESPACE = "nvidia"
DOMAIN_LABEL = "resource.nvidia.com/computeDomain"  # also the finalizer
CLIQUE_LABEL = "resource.nvidia.com/computeDomain.cliqueID"
MAX_NODES_PER_IMEX_DOMAIN = 18


def domain_of(obj: Obj) -> str:
    return labels_of(obj).get(DOMAIN_LABEL, "")


def joined_daemons(pods: Iterable[Obj]) -> dict[str, list[Obj]]:
    """By clique, oldest first, one a node. A daemon has joined once it has labelled its pod."""
    newest = {
        node_of(pod): pod
        for pod in sorted(pods, key=lambda pod: (pod["metadata"]["creationTimestamp"], node_of(pod)))
        if CLIQUE_LABEL in labels_of(pod)
        and dig(pod, "status", "podIP")
        and not is_deleting(pod)
        and not has_ended(pod)
    }
    cliques: dict[str, list[Obj]] = {}
    for pod in newest.values():
        cliques.setdefault(labels_of(pod)[CLIQUE_LABEL], []).append(pod)
    return cliques


def members(clique: str, pods: list[Obj], previous: Iterable[Obj]) -> list[Obj]:
    """Entries in the form of `status.nodes`. A node keeps its index, and a newcomer takes the lowest free one."""
    nodes = {node_of(pod) for pod in pods}
    indices = {
        entry["name"]: entry["index"] for entry in previous if entry["name"] in nodes and entry["cliqueID"] == clique
    }
    entries = []
    for pod in pods:
        if node_of(pod) not in indices:
            indices[node_of(pod)] = next(index for index in count() if index not in indices.values()) if clique else -1
        if indices[node_of(pod)] < MAX_NODES_PER_IMEX_DOMAIN:
            entry = {"name": node_of(pod), "ipAddress": pod["status"]["podIP"], "cliqueID": clique}
            entries.append(entry | {"index": indices[node_of(pod)], "status": "Ready" if is_ready(pod) else "NotReady"})
    return sorted(entries, key=lambda entry: (entry["index"], entry["name"]))


def clique_members(clique: Obj | None) -> list[Obj]:
    return [_renamed(entry, "nodeName", "name") for entry in dig(clique, "daemons", default=())]


def as_daemons(entries: list[Obj]) -> list[Obj]:
    return [_renamed(entry, "name", "nodeName") for entry in entries]


def domain_status(wanted_nodes: int, entries: list[Obj]) -> Obj:
    ready = len(entries) >= wanted_nodes and all(entry["status"] == "Ready" for entry in entries)
    return {"status": "Ready" if ready else "NotReady"} | ({"nodes": entries} if entries else {})


def _renamed(entry: Obj, old: str, new: str) -> Obj:
    return {new if key == old else key: value for key, value in entry.items()}
