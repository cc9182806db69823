"""Gives the nodes of a new cluster the pods of the stack's DaemonSets, before Kubernetes' controllers start.

Left to Kubernetes, each pod costs a create, a binding and two Events, and the DaemonSet controller looks at every node
again whenever one pod changes. Here a pod is created bound. The controller then finds it as it would have made it, and
does all later work itself. It also makes any pod that is missing here.
"""

import asyncio
import hashlib
import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from http import HTTPStatus

from dryrack.concurrency import all_of
from dryrack.kube.client import ApiError, Client, Conflict
from dryrack.kube.objects import MANAGED_LABEL, Obj, annotations_of, key_of, name_of, owner_reference
from dryrack.kube.resources import CONTROLLER_REVISIONS, DAEMON_SETS, PRIORITY_CLASSES
from dryrack.nodeapi.node import NodeHandle

log = logging.getLogger(__name__)
_REVISION_LABEL = "controller-revision-hash"
_GENERATION_LABEL = "pod-template-generation"
_GENERATION_ANNOTATION = "deprecated.daemonset.template.generation"
# This is half of what the client sends at once, so that the statuses of the first pods do not queue behind the rest.
_AT_ONCE = 16
_ADMISSION_POLL_SECONDS = 0.02
_ADMISSION_ATTEMPTS = 100
# The API server creates this class itself, but only a second after it has begun to answer.
_NODE_CRITICAL = {
    "apiVersion": PRIORITY_CLASSES.api_version,
    "kind": PRIORITY_CLASSES.kind,
    "metadata": {"name": "system-node-critical"},
    "description": "Used for system critical pods that must not be moved from their current node.",
    "value": 2_000_001_000,
}


async def place_first_pods(client: Client, nodes: Iterable[NodeHandle]) -> None:
    """A refusal is no failure, since the DaemonSet controller tries again and reports its own."""
    daemon_sets = await client.list(DAEMON_SETS, labelSelector=MANAGED_LABEL)
    if not daemon_sets:
        return
    pods = _pods_on(nodes, daemon_sets)  # the workers share this iterator, so each pod is created once

    async def create_some() -> None:
        for pod in pods:
            await client.create(pod)

    try:
        with suppress(Conflict):
            await client.create(_NODE_CRITICAL)
        await all_of(client.create(first_revision(daemon_set)) for daemon_set in daemon_sets)
        if first := next(pods, None):
            await _create_once_admitted(client, first)
        await all_of(create_some() for _ in range(_AT_ONCE))
    except ApiError as error:
        log.warning("the stack's first pods are left to Kubernetes: %s", error)


def first_revision(daemon_set: Obj) -> Obj:
    """The controller takes a revision for its own if the patch in it is the same byte for byte, with sorted keys."""
    template = daemon_set["spec"]["template"]
    patch = {"spec": {"template": template | {"$patch": "replace"}}}
    digest = _template_hash(daemon_set)
    metadata = {
        "name": f"{name_of(daemon_set)}-{digest}",
        "namespace": key_of(daemon_set).namespace,
        "labels": template["metadata"]["labels"] | {_REVISION_LABEL: digest},
        "annotations": annotations_of(daemon_set),
        "ownerReferences": [_as_owner(daemon_set)],
    }
    data = json.loads(json.dumps(patch, sort_keys=True))
    kind = {"apiVersion": CONTROLLER_REVISIONS.api_version, "kind": CONTROLLER_REVISIONS.kind}
    return kind | {"metadata": metadata, "revision": 1, "data": data}


def unbound_pod(daemon_set: Obj) -> Obj:
    """By its generation label the controller knows that the pod is up to date, and does not replace it."""
    template = daemon_set["spec"]["template"]
    versions = {
        _REVISION_LABEL: _template_hash(daemon_set),
        _GENERATION_LABEL: annotations_of(daemon_set)[_GENERATION_ANNOTATION],
    }
    metadata = {
        "generateName": f"{name_of(daemon_set)}-",
        "namespace": key_of(daemon_set).namespace,
        "labels": template["metadata"]["labels"] | versions,
        "ownerReferences": [_as_owner(daemon_set)],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def _pods_on(nodes: Iterable[NodeHandle], daemon_sets: list[Obj]) -> Iterator[Obj]:
    """The stack's pods tolerate every taint, so the node selector alone says where they belong."""
    pods = [unbound_pod(daemon_set) for daemon_set in daemon_sets]
    for node in nodes:
        for pod in pods:
            if pod["spec"]["nodeSelector"].items() <= node.labels.items():
                yield pod | {"spec": pod["spec"] | _binding_to(node.name)}


def _binding_to(node: str) -> Obj:
    """The controller pins its pods with such an affinity, and tools that read them may look for it."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"nodeName": node, "affinity": {"nodeAffinity": required}}


async def _create_once_admitted(client: Client, pod: Obj) -> None:
    """Admission reads the priority classes from a cache, which takes a moment to learn of a new one."""
    for _ in range(_ADMISSION_ATTEMPTS):
        try:
            await client.create(pod)
            return
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
        await asyncio.sleep(_ADMISSION_POLL_SECONDS)
    await client.create(pod)


def _template_hash(daemon_set: Obj) -> str:
    return hashlib.sha256(json.dumps(daemon_set["spec"]["template"], sort_keys=True).encode()).hexdigest()[:10]


def _as_owner(daemon_set: Obj) -> Obj:
    return owner_reference(DAEMON_SETS, daemon_set) | {"blockOwnerDeletion": True}
