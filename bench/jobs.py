"""MPIJobs from apply to Succeeded, and a gang against plain pods."""

import statistics
from concurrent.futures import ThreadPoolExecutor

from claims import assert_nothing_left, domain
from harness import Space, container, pod
from jobs import in_group, mpi_job, pod_group, succeeded

from bench.measure import Result, seconds, watching
from dryrack import Cluster
from dryrack.kube.resources import PODS

POOLS = [{"profile": "gb200", "nodes": 18}, {"name": "hgx", "profile": "h100", "nodes": 2}]


def two_nodes(space: Space) -> None:
    space.create(mpi_job("j", workers=2, gpus=8))
    succeeded(space, "j")


def whole_rack(space: Space) -> None:
    rack = [f"worker-{index}" for index in range(18)]
    space.create(domain("d", 18), mpi_job("j", workers=18, gpus=4, channel="d", on=rack))
    assert "via P2P/MNNVL" in succeeded(space, "j")


def bind_64(space: Space, *, as_gang: bool) -> None:
    pods, bound = [pod(f"p{index}", container("sleep", "infinity", gpus=1)) for index in range(64)], set()
    with watching(space, PODS.path(space.namespace)) as changes, ThreadPoolExecutor(4) as pool:
        if as_gang:
            space.create(pod_group("g", 64))
        list(pool.map(space.create, [in_group("g", one) for one in pods] if as_gang else pods))
        while len(bound) < 64:
            seen = next(changes)[1]
            bound |= {seen["metadata"]["name"]} if seen["spec"].get("nodeName") else set()


def run():
    works = (
        two_nodes,
        whole_rack,
        lambda space: bind_64(space, as_gang=False),
        lambda space: bind_64(space, as_gang=True),
    )
    samples: list[list[float]] = [[] for _ in works]
    with Cluster(file={"pools": POOLS}) as cluster:
        for attempt in range(3):
            for index, work in enumerate(works):
                with Space(cluster, f"bench-{attempt}-{index}") as space:
                    samples[index].append(seconds(lambda: work(space)))  # noqa: B023
                assert_nothing_left(space)
    small, rack, plain, gang = map(statistics.median, samples)
    yield Result("16-rank MPIJob done", small, "s", 4)
    yield Result("72-rank MPIJob done, ComputeDomain included", rack, "s", 10)
    yield Result("64-pod gang bound / 64 plain pods", gang / plain, "x", 2, f"{gang:.2f} s / {plain:.2f} s")
