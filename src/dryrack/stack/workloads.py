"""Completes the stack's manifests with what all of its pods have in common."""

from pathlib import Path
from typing import Any

from dryrack.kube.manifests import load_manifests
from dryrack.kube.objects import SIMULATED_LABEL, Obj

WORKLOAD_KINDS = ("DaemonSet", "Deployment")


def stack_manifests(path: Path, /, **values: Any) -> list[Obj]:
    documents = load_manifests(path, **values)
    namespaces = [document["metadata"]["name"] for document in documents if document["kind"] == "Namespace"]
    # Declared here, so that the first pods need not wait for the controller that would create it.
    accounts = [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}}
        for name in namespaces
    ]
    return [
        _workload(document) if document["kind"] in WORKLOAD_KINDS else document for document in documents
    ] + accounts


def _workload(document: Obj) -> Obj:
    """The pods go to simulated nodes only, whatever their taints. The selector's labels need not be repeated."""
    template, selector = document["spec"]["template"], document["spec"]["selector"]["matchLabels"]
    labels = selector | template.get("metadata", {}).get("labels", {})
    template["metadata"] = {"labels": labels}
    document["metadata"]["labels"] = labels | document["metadata"].get("labels", {})
    template["spec"] |= {
        "nodeSelector": template["spec"].get("nodeSelector", {}) | {SIMULATED_LABEL: "true"},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "system-node-critical" if document["kind"] == "DaemonSet" else "system-cluster-critical",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }
    return document
