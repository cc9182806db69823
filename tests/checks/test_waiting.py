"""When a check goes on waiting for its pod, and what it says when it stops.

The simulated kubelet pulls from no registry. So for some states the test plays the kubelet of a node of its own.
"""

import asyncio
import secrets

import pytest
from harness import container, obj, pod, shell

from dryrack.checks import waiting
from dryrack.checks.findings import Concluded
from dryrack.checks.priority import Priority
from dryrack.checks.waiting import GRACE_SECONDS, Setback, has_started, wait_for_pod
from dryrack.checks.workspace import Workspace
from dryrack.cluster.folders import ClusterFolder
from dryrack.cluster.target import run_against, target_of
from dryrack.concurrency import cancel
from dryrack.kube.objects import Key, is_ready, timestamp
from dryrack.kube.resources import CRDS, NODES, PODS

CLUSTER = {"pools": [{"name": "hgx", "profile": "h100"}]}
HOLD = container("sleep", "infinity")
GRACE = 0.3
KUEUE_GATE = [{"name": "kueue.x-k8s.io/admission"}]
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
RUNNING = {"running": {}}


@pytest.fixture(autouse=True)
def short_graces(monkeypatch):
    monkeypatch.setitem(GRACE_SECONDS, Setback.GATED, GRACE)
    monkeypatch.setitem(GRACE_SECONDS, Setback.PULL_FAILED, GRACE)


def outcome(space, manifest, meanwhile=None, goal=has_started, timeout=40, priority=None):
    """None if the pod reaches its goal, or else the finding. `meanwhile` gets a function that proves that we wait."""

    async def scenario(client):
        async with Workspace(client, space.namespace, "test", priority=priority) as workspace:
            await workspace.create([manifest])
            wait = asyncio.create_task(wait_for_pod(workspace, "p", timeout, goal))

            def still_waits(seconds=3 * GRACE):
                asyncio.run_coroutine_threadsafe(asyncio.wait([wait], timeout=seconds), wait.get_loop()).result()
                assert not wait.done(), wait

            try:
                if meanwhile:
                    await asyncio.to_thread(meanwhile, still_waits)
                assert goal(await asyncio.wait_for(wait, 30))
            except Concluded as early:
                return early.finding
            finally:
                await client.delete(PODS, await client.get(PODS, Key(space.namespace, "p")), grace=0)

    return run_against(target_of(ClusterFolder(space.cluster.name)), scenario)


class PlayedKubelet:
    """Reports on the pod `p` in the words of a real kubelet."""

    def __init__(self, space):
        self._space = space

    def pod(self, image="registry.example.test/image:1", **spec):
        return pod("p", HOLD | {"image": image}, nodeName="played", **spec)

    def state(self, state):
        status = {"name": "main", "image": "i", "imageID": "", "ready": False, "restartCount": 0, "state": state}
        path = PODS.path(self._space.namespace, "p", "status")
        self._space.request("PATCH", path, {"status": {"containerStatuses": [status]}})

    def waits(self, reason, message=""):
        self.state({"waiting": {"reason": reason, "message": message}})

    def event(self, reason, message="", at=0, count=1):
        uid = self._space.get("p")["metadata"]["uid"]
        subject = {"kind": "Pod", "namespace": self._space.namespace, "name": "p", "uid": uid}
        kind = "Normal" if reason == "Pulling" else "Warning"
        fields = {
            "reason": reason,
            "message": message,
            "type": kind,
            "count": count,
            "lastTimestamp": timestamp(1e9 + at),
        }
        self._space.create(obj("v1", "Event", secrets.token_hex(4), involvedObject=subject, **fields))


@pytest.fixture
def kubelet(own):
    ready = {"type": "Ready", "status": "True"}
    own.request("POST", NODES.path(), obj("v1", "Node", "played", status={"conditions": [ready]}))
    yield PlayedKubelet(own)
    own.delete("played", NODES, "")


def test_many_quiet_pods_cause_no_flood_of_requests_for_their_nodes(own, kubelet, monkeypatch):
    monkeypatch.setattr(waiting, "_NODE_LOOK_SECONDS", 0.01)
    names = [f"p{index}" for index in range(40)]
    reads = []

    async def scenario(client):
        find = client.find
        monkeypatch.setattr(client, "find", lambda resource, key: reads.append(resource) or find(resource, key))
        async with Workspace(client, own.namespace, "test") as workspace:
            pods = await workspace.create([pod(name, HOLD, nodeName="played") for name in names])
            await workspace.pods.changed.until(lambda: workspace.pods.count == len(names))
            waits = [asyncio.create_task(wait_for_pod(workspace, name, 60, has_started)) for name in names]
            while reads.count(NODES) < len(names):
                await asyncio.sleep(0.01)
            await asyncio.sleep(1)
            await cancel(*waits)
            await asyncio.gather(*(client.delete(PODS, one, grace=0) for one in pods))

    run_against(target_of(ClusterFolder(own.cluster.name)), scenario)
    assert reads.count(NODES) <= 3 * len(names)


def test_one_failed_pull_is_not_final(own, kubelet, monkeypatch):
    monkeypatch.setitem(GRACE_SECONDS, Setback.PULL_FAILED, 20)

    def meanwhile(still_waits):
        kubelet.waits("ErrImagePull", "connection reset")
        still_waits()
        kubelet.state(RUNNING)

    assert outcome(own, kubelet.pod(), meanwhile) is None


def test_a_second_pull_may_take_long_and_one_that_fails_too_ends_with_its_cause(own, kubelet):
    def meanwhile(still_waits):
        kubelet.event("Failed", at=1)
        kubelet.event("Pulling", at=11)
        kubelet.waits("ImagePullBackOff", "connection reset")
        still_waits()
        kubelet.event("Failed", at=90)

    finding = outcome(own, kubelet.pod(), meanwhile)
    assert (finding.blame, finding.is_about_node) == ("configuration", False)
    assert "ImagePullBackOff: connection reset" in finding.text and "--pull-secret" in finding.hint


def test_a_failed_pull_is_also_the_cause_when_the_time_is_up_first(own, kubelet, monkeypatch):
    monkeypatch.setitem(GRACE_SECONDS, Setback.PULL_FAILED, 600)
    finding = outcome(own, kubelet.pod(), lambda _: kubelet.waits("ErrImagePull", "not found"), timeout=2)
    assert "ErrImagePull: not found" in finding.text and not finding.is_about_node


@pytest.mark.parametrize(("image", "is_short"), [("nvidia/cuda:12.4.1", True), ("localhost:5000/cuda:12.4.1", False)])
def test_an_image_that_cannot_be_inspected_is_told_to_name_its_registry_if_it_does_not(own, kubelet, image, is_short):
    finding = outcome(own, kubelet.pod(image), lambda _: kubelet.waits("ImageInspectError", "ambiguous list"))
    assert "ImageInspectError" in finding.text and (finding.blame, finding.is_about_node) == ("configuration", False)
    assert (f"docker.io/ or nvcr.io/ in front of {image}" in finding.hint) == is_short


def test_one_failed_preparation_is_not_final_and_three_are(own, kubelet):
    def recovers(still_waits):
        kubelet.event("FailedPrepareDynamicResources", "NodePrepareResources failed: not ready")
        still_waits()
        kubelet.state(RUNNING)

    def keeps_failing(_):
        kubelet.event("FailedPrepareDynamicResources", "NodePrepareResources failed: bad config", count=3)

    claimant = kubelet.pod(resourceClaims=[{"name": "it", "resourceClaimName": "c"}])
    assert outcome(own, claimant, recovers) is None
    assert "bad config" in outcome(own, claimant, keeps_failing).text


@pytest.fixture
def local_queue(own):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "kueue.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "LocalQueue", "plural": "localqueues"},
        "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
    }
    own.cluster.apply(obj(CRDS.api_version, CRDS.kind, "localqueues.kueue.x-k8s.io", spec=spec))
    own.kubectl("wait", "--for=condition=Established", "crd/localqueues.kueue.x-k8s.io")
    own.create(obj("kueue.x-k8s.io/v1beta1", "LocalQueue", "team"))
    yield "team"
    own.delete("localqueues.kueue.x-k8s.io", CRDS, "")


def test_a_pod_waits_for_kueue_only_in_a_queue_that_exists(own, local_queue):
    def queued(labels):
        return pod("p", HOLD, labels=labels, schedulingGates=KUEUE_GATE)

    def admit(still_waits):
        still_waits(2.5)
        assert own.cluster.diagnose_pod("p", own.namespace).verdict == "inconclusive"
        own.patch("p", {"spec": {"schedulingGates": None}})

    assert outcome(own, queued({QUEUE_LABEL: local_queue}), admit) is None
    late = outcome(own, queued({QUEUE_LABEL: local_queue}), timeout=1)
    assert late.status == "inconclusive" and "not yet admitted it from the LocalQueue team" in late.text
    for labels, cause in (({}, "names no queue"), ({QUEUE_LABEL: "taem"}, "LocalQueue taem, which")):
        finding = outcome(own, queued(labels))
        assert cause in finding.text and (finding.blame, finding.is_about_node) == ("configuration", False)
        assert QUEUE_LABEL in finding.hint and "--pod-patch" in finding.hint


def test_a_pod_that_has_preempted_another_waits_for_it_to_leave(own):
    own.cluster.apply(obj("scheduling.k8s.io/v1", "PriorityClass", "waiting-idle", value=-1))
    everything = container("sleep", "infinity", gpus=8)
    hook = {"lifecycle": {"preStop": {"sleep": {"seconds": 4}}}}
    own.start(pod("idle", everything | hook, priorityClassName="waiting-idle", terminationGracePeriodSeconds=5))

    def meanwhile(_):
        own.wait("p", lambda found: found["status"].get("nominatedNodeName"))
        assert "preempted to leave hgx-0" in own.cluster.diagnose_pod("p", own.namespace).check("pod").cause

    assert outcome(own, pod("p", everything), meanwhile, priority=Priority(0, preempts=True)) is None


@pytest.mark.sandbox
def test_a_failing_init_container_or_sidecar_is_named_and_no_node_is(own, monkeypatch):
    monkeypatch.setattr(waiting, "_MOST_SIDECAR_RUNS", 2)
    probe = {"tcpSocket": {"port": 9}, "failureThreshold": 100}
    sidecar = {"restartPolicy": "Always", "startupProbe": probe}
    for helper, timeout, cause in (
        (shell("exit 7", name="setup"), 40, "init container setup ended with code 7"),
        (shell("exit 9", name="daemon", **sidecar), 40, "ended with code 9"),
        (
            container("sleep", "infinity", name="daemon", **sidecar),
            2,
            "sidecar daemon has not passed its startup probe",
        ),
    ):
        finding = outcome(own, pod("p", HOLD, initContainers=[helper]), goal=is_ready, timeout=timeout)
        assert cause in finding.text and helper["name"] in finding.text and not finding.is_about_node


def test_a_sidecar_that_was_killed_at_the_pods_end_is_no_problem(own):
    sidecar = container("sleep", "infinity", name="daemon", restartPolicy="Always")
    ended = own.finish(pod("p", container("sleep", "0"), initContainers=[sidecar]))
    assert ended["status"]["initContainerStatuses"][0]["state"]["terminated"]["exitCode"]
    assert own.cluster.diagnose_pod("p", own.namespace).verdict == "pass"
