"""Puts Volcano together."""

from pathlib import Path

from aiohttp import web

from dryrack.config.cluster_file import ClusterSpec
from dryrack.kube.objects import Key, Obj, dig, is_ready, key_of, labels_of
from dryrack.kube.resources import CLAIMS, NODES, POD_GROUPS, PODS, QUEUES, SLICES, VOLCANO_JOBS
from dryrack.stack.addon import Addon, Endpoint, Presence, Running, StackContext
from dryrack.stack.volcano.gangs import GangScheduler
from dryrack.stack.volcano.groups import MARKER, SCHEDULER, Groups, group_key
from dryrack.stack.volcano.job_controller import JobController
from dryrack.stack.volcano.pod_groups import PodGroupController
from dryrack.stack.volcano.webhooks import Webhooks
from dryrack.stack.workloads import stack_manifests


def _manifests(spec: ClusterSpec, endpoint: Endpoint) -> list[Obj]:
    return stack_manifests(Path(__file__).with_name("manifests.yaml"), url=endpoint.url, ca_bundle=endpoint.ca_bundle)


def _scheduler(endpoint: Endpoint) -> Obj:
    """Two profiles of one process share its cache; two processes would book the same GPU twice."""
    without_preemption = {"postFilter": {"disabled": [{"name": "DefaultPreemption"}]}}
    extender = {
        "urlPrefix": f"{endpoint.url}/volcano",
        "filterVerb": "filter",
        "bindVerb": "bind",
        "nodeCacheCapable": True,
        "httpTimeout": "10m",
        "enableHTTPS": True,
        "tlsConfig": {
            "caData": endpoint.ca_bundle,
            "certFile": str(endpoint.client_certificate),
            "keyFile": str(endpoint.client_key),
        },
        "managedResources": [{"name": MARKER, "ignoredByScheduler": True}],
    }
    profiles = [{"schedulerName": "default-scheduler"}, {"schedulerName": SCHEDULER, "plugins": without_preemption}]
    return {"profiles": profiles, "extenders": [extender], "podMaxBackoffSeconds": 1}


async def _start(context: StackContext) -> Running:
    *shared, jobs, nodes, claims, slices = await context.informers.all_of(
        POD_GROUPS, QUEUES, PODS, VOLCANO_JOBS, NODES, CLAIMS, SLICES
    )
    groups, controllers, admission = Groups(*shared), Presence(context), Presence(context)
    gangs = GangScheduler(context, groups)
    PodGroupController(context, groups, gangs, controllers, nodes, claims)
    JobController(context, jobs, groups, controllers)

    def node_changed(old: Obj | None, new: Obj | None) -> None:
        if new and (not old or _offer(old) != _offer(new)):
            gangs.note_change()

    def claim_changed(old: Obj | None, new: Obj | None) -> None:
        """Freed devices are news, unless a waiting gang has just given them back."""
        claim = new or old or {}
        users = [*claim["metadata"].get("ownerReferences", ()), *dig(old, "status", "reservedFor", default=())]
        pods = (groups.pods.get(Key(key_of(claim).namespace, user["name"])) for user in users)
        waiting = {key for pod in pods if pod and not pod["spec"].get("nodeName") and (key := group_key(pod))}
        for key in waiting:
            gangs.on_outcome(key)
        if not old or (not waiting and dig(old, "status", "allocation") and not dig(new, "status", "allocation")):
            gangs.note_change()

    nodes.subscribe(node_changed)
    claims.subscribe(claim_changed)
    slices.on_change(lambda _: gangs.note_change())
    return Running(
        controllers={
            "vc-scheduler": gangs.presence,
            "vc-controller-manager": controllers,
            "vc-webhook-manager": admission,
        },
        routes=[
            web.post("/volcano/filter", gangs.filter),
            web.post("/volcano/bind", gangs.bind),
            *Webhooks(context.client, groups, admission).routes(),
        ],
    )


def _offer(node: Obj) -> object:
    return node["spec"], labels_of(node), node["status"].get("allocatable"), is_ready(node)


VOLCANO = Addon("volcano", _manifests, _start, _scheduler)
