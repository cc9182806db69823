from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from claims import claim, claimant, request, using
from harness import container, eventually, obj, pod
from jobs import in_group, in_phase, mpi_job, pod_group, succeeded, task, volcano_job

from dryrack.kube.objects import condition_of, dig, is_ready, name_of
from dryrack.kube.pods import node_of
from dryrack.kube.resources import CLAIMS, EVENTS, POD_GROUPS, QUEUES
from dryrack.stack.volcano.enqueue import total_allocatable

CLUSTER = {
    "pools": [
        {"profile": "h100", "nodes": 2, "gpusPerNode": 4, "rdma": "roce"},
        {"name": "dra", "profile": "t4", "allocation": "dra", "gpusPerNode": 3},
    ]
}
HOLD = container("sleep", "infinity", gpus=1)


def bound(space, prefix=""):
    return [name_of(one) for one in space.list() if node_of(one) and name_of(one).startswith(prefix)]


def scheduler_message(one):
    return condition_of(one, "PodScheduled").get("message", "")


def gang(name, size, main=HOLD, **fields):
    return [pod_group(name, size), *(in_group(name, pod(f"{name}-{index}", main, **fields)) for index in range(size))]


def claiming_gang(name, size):
    pods = [in_group(name, claimant(f"{name}-{n}", f"{name}-{n}", using("sleep", "infinity"))) for n in range(size)]
    return [pod_group(name, size), *(claim(name_of(one), request()) for one in pods), *pods]


def group_events(space):
    return "\n".join(event["message"] for event in space.list(EVENTS, fieldSelector="involvedObject.kind=PodGroup"))


def refused(space, text):
    eventually(
        lambda: any(text in condition_of(group, "Unschedulable").get("message", "") for group in space.list(POD_GROUPS))
    )


def test_with_three_free_gpus_a_gang_of_four_holds_nothing_and_then_starts_whole(own):
    for name, gpus in (("a", 4), ("b", 1)):
        own.start(pod(name, container("sleep", "infinity", gpus=gpus)))
    own.create(volcano_job("g", task(container("nvidia-smi", gpus=1), 4)))
    refused(
        own,
        (
            "1/4 tasks in gang unschedulable: pod group is not ready, 4 Pending, "
            "4 minAvailable; Pending: 1 Unschedulable, 3 Schedulable"
        ),
    )
    eventually(lambda: "4/4 tasks in gang unschedulable" in group_events(own))
    assert "Insufficient nvidia.com/gpu" in own.event("g", "PodGroupPending") and not bound(own, "g-")
    assert own.output(pod("plain", container("nvidia-smi", gpus=3)))

    own.create(volcano_job("small", task(container("nvidia-smi", gpus=1), 2)))
    in_phase(own, "small", "Completed")
    assert not bound(own, "g-")
    own.delete("b")
    in_phase(own, "g", "Completed")


def test_a_gang_beyond_the_cluster_or_its_queue_gets_no_pods(own):
    own.cluster.apply(obj(QUEUES.api_version, QUEUES.kind, "tiny", spec={"capability": {"nvidia.com/gpu": 2}}))
    own.create(volcano_job("huge", task(HOLD, 10)), volcano_job("capped", task(HOLD, 3), queue="tiny"))
    eventually(lambda: "resource in cluster is overused: overused nvidia.com/gpu" in group_events(own))
    eventually(lambda: "queue resource quota insufficient: insufficient nvidia.com/gpu" in group_events(own))
    assert not own.list()

    own.create(volcano_job("elastic", task(HOLD, 4, minAvailable=1), queue="tiny"))
    eventually(lambda: sum("quota insufficient" in scheduler_message(one) for one in own.list()) == 2)
    eventually(lambda: dig(own.get("tiny", QUEUES, ""), "status", "allocated", "nvidia.com/gpu") == "2")


def test_two_gangs_that_each_fit_alone_do_not_deadlock(own):
    interleaved = [one for pair in zip(gang("a", 6), gang("b", 6), strict=True) for one in pair]
    own.create(*interleaved)
    eventually(lambda: len(bound(own)) >= 6)
    first = bound(own)
    winners = {name[0] for name in first}
    assert len(winners) == 1
    [loser] = {"a", "b"} - winners
    for name in first:
        own.delete(name)
    eventually(lambda: len(bound(own, loser)) == 6)


def test_plain_pods_wait_for_the_last_member(own):
    group, *pods = gang("g", 3)
    own.create(group, *pods[:2])
    eventually(lambda: all("once minAvailable is satisfied" in scheduler_message(one) for one in own.list()))
    assert not bound(own)
    own.create(pods[2])
    eventually(lambda: len(bound(own)) == 3 and own.get("g", POD_GROUPS)["status"]["phase"] == "Running")

    alone = own.start(pod("alone", HOLD, schedulerName="volcano"))
    assert own.get(f"podgroup-{alone['metadata']['uid']}", POD_GROUPS)["spec"]["minMember"] == 1


def test_an_attempt_that_merely_timed_out_is_retried_soon(own):
    # A scheduling gate stands in for a slow scheduler: the pod exists, and is neither placed nor refused.
    # Lifting the gate frees nothing in the cluster, so only the retry can end the long pause of 15 seconds early.
    group, prompt, late = gang("g", 2)
    late["spec"]["schedulingGates"] = [{"name": "example.test/slow"}]
    own.create(group, late, prompt)
    own.wait("g-0", lambda one: "once minAvailable is satisfied" in scheduler_message(one))
    own.patch("g-1", {"spec": {"schedulingGates": None}})
    eventually(lambda: len(bound(own)) == 2, timeout=10)


def test_a_member_that_fits_nowhere_keeps_the_others_from_starting(own):
    own.create(volcano_job("g", task(HOLD, 2), task(HOLD, name="lost", on="nowhere")))
    refused(own, "didn't match Pod's node affinity/selector")
    assert own.output(pod("plain", container("nvidia-smi", gpus=4), on="worker-0")) and not bound(own, "g-")


def test_a_waiting_gang_holds_no_claim(own):
    own.create(claim("mine", request()))
    own.start(claimant("plain", "mine", using("sleep", "infinity")))
    own.create(*claiming_gang("g", 3))
    refused(own, "2 Schedulable")
    eventually(lambda: [name_of(one) for one in own.list(CLAIMS) if dig(one, "status", "allocation")] == ["mine"])
    own.delete("plain")
    eventually(lambda: sum(is_ready(one) and name_of(one) != "plain" for one in own.list()) == 3)


@pytest.mark.parametrize("attempt", range(2))
def test_gangs_and_ordinary_pods_created_at_once_never_share_a_gpu(own, attempt):
    plain = [pod(f"plain-{index}", HOLD) for index in range(8)]
    for index in range(3):
        own.create(claim(f"c{index}", request()))
        plain.append(claimant(f"claimant-{index}", f"c{index}", using("sleep", "infinity")))
    objects = [*gang("a", 3), *gang("b", 3), *claiming_gang("c", 2)]
    own.create(*(one for one in objects if one["kind"] != "Pod"))
    pods = sorted(
        [*plain, *(one for one in objects if one["kind"] == "Pod")],
        key=lambda one: name_of(one)[::-1],
        reverse=bool(attempt),
    )
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(own.create, pods))
    eventually(lambda: sum(is_ready(one) for one in own.list()) == 11)
    running = [name_of(one) for one in own.list() if is_ready(one)]
    assert sorted(running) == sorted(bound(own))
    with ThreadPoolExecutor(4) as pool:
        gpus = set(pool.map(lambda name: own.exec(name, "nvidia-smi", "-L"), running))
    assert len(gpus) == 11
    started = Counter(name.split("-")[0] for name in running)
    assert started["a"] in (0, 3) and started["b"] in (0, 3) and started["c"] in (0, 2)


def test_roce_shows_in_the_resource_and_in_nccl(own):
    job = mpi_job("j", workers=2, gpus=4, rdma=False)
    [worker] = job["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]["containers"]
    worker["resources"]["limits"]["rdma/roce"] = 1
    own.create(job)
    assert "ibp0:1/RoCE" in succeeded(own, "j")
    assert "Link layer: Ethernet" in own.cluster.exec("worker-0", "ibstat").stdout


def test_the_clusters_total_counts_every_node_of_each_kind():
    large = {"status": {"allocatable": {"cpu": "1500m", "nvidia.com/gpu": "8"}}}
    small = {"status": {"allocatable": {"cpu": "1"}}}
    assert total_allocatable([large, small, large, {"status": {}}]) == {"cpu": 4, "nvidia.com/gpu": 16}
