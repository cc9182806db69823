"""ComputeDomains, from apply to Ready with every workload running."""

import statistics
import tempfile
from pathlib import Path

from claims import assert_nothing_left, domain, domain_state, member
from harness import EXAMPLES, Space, cli, eventually

from bench.measure import Result, seconds
from dryrack import Cluster
from dryrack.kube.objects import is_ready


def form(space: Space, name: str, nodes: list[str], mode: str = "Single") -> None:
    space.create(domain(name, len(nodes), mode), *(member(f"{name}-{node}", name, node) for node in nodes))
    eventually(lambda: domain_state(space, name)[0] == "Ready" and all(map(is_ready, space.list())))


def walk_through() -> None:
    """The steps of Mokka's ComputeDomain guide, from no cluster to none."""
    racks, workers = EXAMPLES / "two-racks.yaml", [f"worker-{index}" for index in range(4)]
    with tempfile.TemporaryDirectory() as folder:
        (other := Path(folder, "other.yaml")).write_text(racks.read_text().replace("id: 7", "id: 99"))
        for topology, clique in ((racks, 7), (other, 99), (racks, 7)):
            cli("up", "--profile", "gb200", "--nodes", "4", "--topology", topology, check=True)
            assert all(f"cliqueId    : {clique}" in cli("exec", node, "--", "check-fabric").stdout for node in workers)
    space = Space(Cluster("default"), "default")
    form(space, "single", workers[:2])
    form(space, "all", workers[2:3], "All")
    assert [
        len(space.exec(name, "ls", "/dev/nvidia-caps-imex-channels").split())
        for name in ("single-worker-0", "all-worker-2")
    ] == [1, 2048]
    space.create(member("second", "single", "worker-0"))
    space.event("second", "FailedScheduling")
    space.delete("single-worker-0")
    space.ready("second")
    cli("down", check=True)


def run():
    with Cluster(profile="gb200", nodes=18) as cluster:
        for count, bar in ((2, 3), (18, 6)):
            samples = []
            for attempt in range(3):
                with Space(cluster, f"bench-{count}-{attempt}") as space:
                    samples.append(seconds(lambda: form(space, "d", [f"worker-{n}" for n in range(count)])))  # noqa: B023
                assert_nothing_left(space)
            note = f"first {samples[0]:.2f} s"
            yield Result(
                f"{count}-node ComputeDomain Ready, workloads running", statistics.median(samples), "s", bar, note
            )
    yield Result("the ComputeDomain guide, from up to down", seconds(walk_through), "s", 30)
