"""Manifests for DRA claims and ComputeDomains."""

from harness import container, eventually, obj, pod

from dryrack.kube.objects import dig
from dryrack.kube.resources import CLAIM_TEMPLATES, CLAIMS, CLIQUES, COMPUTE_DOMAINS, DAEMON_SETS, NODES, PODS

DOMAIN_LABEL = "resource.nvidia.com/computeDomain"
DRA_PLUGIN = "dra-driver-nvidia-gpu-component=kubelet-plugin"


def request(name="gpu", device_class="gpu.nvidia.com", cel=None, **fields):
    selectors = {"selectors": [{"cel": {"expression": cel}}]} if cel else {}
    return {"name": name, "exactly": {"deviceClassName": device_class, **selectors, **fields}}


def config(kind, driver="gpu.nvidia.com", requests=(), **parameters):
    parameters |= {"apiVersion": "resource.nvidia.com/v1beta1", "kind": kind}
    return {"requests": list(requests), "opaque": {"driver": driver, "parameters": parameters}}


def claim(name, *requests, **devices):
    return obj(CLAIMS.api_version, CLAIMS.kind, name, spec={"devices": {"requests": list(requests), **devices}})


def using(*command, name="main", part=None, **fields):
    made = container(*command, name=name, **fields)
    made["resources"]["claims"] = [{"name": "it"} | ({"request": part} if part else {})]
    return made


def claimant(name, claim_name, *containers, **fields):
    return pod(name, *containers, resourceClaims=[{"name": "it", "resourceClaimName": claim_name}], **fields)


def domain(name, nodes=None, mode=None):
    channel = {"resourceClaimTemplate": {"name": name}} | ({"allocationMode": mode} if mode else {})
    spec = {"channel": channel} | ({} if nodes is None else {"numNodes": nodes})
    return obj(COMPUTE_DOMAINS.api_version, COMPUTE_DOMAINS.kind, name, spec=spec)


def member(name, domain_name, on=None, command=("sleep", "infinity"), **fields):
    claims = [{"name": "it", "resourceClaimTemplateName": domain_name}]
    return pod(name, using(*command, **fields), resourceClaims=claims, on=on)


def domain_state(space, name):
    """The domain's status, and each node's index."""
    status = dig(space.get(name, COMPUTE_DOMAINS), "status", default={})
    return status.get("status"), {entry["name"]: entry["index"] for entry in status.get("nodes", ())}


def leftovers(space):
    labelled = [
        one
        for kind in (NODES, PODS, DAEMON_SETS, CLAIM_TEMPLATES, CLIQUES)
        for one in space.list(kind, "", labelSelector=DOMAIN_LABEL)
    ]
    return [
        one["metadata"]["name"] for one in (*labelled, *space.list(CLAIMS, "nvidia"), *space.list(COMPUTE_DOMAINS, ""))
    ]


def assert_nothing_left(space):
    def clean():
        assert leftovers(space) == []
        return True

    eventually(clean, timeout=90)
