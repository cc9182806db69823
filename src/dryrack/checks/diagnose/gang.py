"""Why a gang's pod has no node."""

from dryrack.checks.findings import Finding, failed
from dryrack.checks.fleet import GPU
from dryrack.kube.client import ApiError, Client
from dryrack.kube.objects import Key, Obj, annotations_of, condition_of, count_of, dig, key_of
from dryrack.kube.pods import requests_of
from dryrack.kube.resources import EVENTS, POD_GROUPS, PODS, QUEUES

GROUP_ANNOTATION = "scheduling.k8s.io/group-name"


async def explain_gang(client: Client, pod: Obj) -> Finding:
    key = Key(key_of(pod).namespace, annotations_of(pod)[GROUP_ANNOTATION])
    if (group := await client.find(POD_GROUPS, key)) is None:
        return failed(f"its PodGroup {key.name} does not exist", "Create it, and check that Volcano is installed.")
    members = [
        one for one in await client.list(PODS, key.namespace) if annotations_of(one).get(GROUP_ANNOTATION) == key.name
    ]
    events = await client.list(
        EVENTS, key.namespace, fieldSelector=f"involvedObject.kind=PodGroup,involvedObject.name={key.name}"
    )
    refusal, minimum = (
        condition_of(group, "Unschedulable").get("message", ""),
        dig(group, "spec", "minMember", default=0),
    )
    said = [
        *(condition_of(one, "PodScheduled").get("message", "") for one in members),
        *(event["message"] for event in reversed(events)),
    ]
    quota = next((text for text in said if "queue resource quota" in text), None)
    if quota := quota or await _beyond_capability(client, group, members[:minimum]):
        return failed(
            f"its queue {dig(group, 'spec', 'queue')} has no room: {quota}",
            "Raise the Queue's capability, or use another.",
        )
    if len(members) < minimum:
        return failed(
            f"its gang has {len(members)} of the {minimum} pods that it needs", "Create the others, or lower minMember."
        )
    if cause := refusal or next((text for text in said if "overused" in text), None):
        return failed(f"its gang of {minimum} does not fit: {cause}", "Free some GPUs, or lower minAvailable.")
    return failed(
        next(filter(None, said), "no scheduler has looked at its gang"), "Check that volcano-scheduler is running."
    )


async def _beyond_capability(client: Client, group: Obj, members: list[Obj]) -> str | None:
    """Volcano names the queue only for a group that declares its minResources."""
    try:
        queue = await client.get(QUEUES, Key("", dig(group, "spec", "queue", default="default")))
    except ApiError:
        return None  # a tenant may not be allowed to read queues
    if GPU not in (capability := dig(queue, "spec", "capability", default={})):
        return None
    left = count_of(capability, GPU) - count_of(dig(queue, "status", "allocated"), GPU)
    wanted = sum(requests_of(member["spec"]).get(GPU, 0) for member in members)
    return f"the gang needs {wanted} {GPU}, and {left} are left" if wanted > left else None
