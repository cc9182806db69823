"""Pod start, the cost of `dryrack kubectl`, and what dryrack itself uses when idle."""

import os
import re
import statistics
import time
from pathlib import Path

from harness import DRYRACK, Space, container, pod

from bench.measure import Result, median_seconds, watching
from dryrack import Cluster
from dryrack.kube.resources import PODS

IDLE_SECONDS = 30


def bound_to_running(space: Space, *command: str) -> float:
    """The pod names its node, so the clock runs from just before it is created."""
    samples = []
    with watching(space, PODS.path(space.namespace)) as changes:
        for index in range(20):
            name, began = f"{command[0]}-{index}", time.perf_counter()
            space.create(pod(name, container(*command, gpus=1), nodeName="hgx-0"))
            running = (
                at for at, seen in changes if (seen["metadata"]["name"], seen["status"]["phase"]) == (name, "Running")
            )
            samples.append(next(running) - began)
            space.remove(name)
    return statistics.median(samples) * 1000


def cpu_seconds(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def run():
    with Cluster() as cluster, Space(cluster, "bench") as space:
        pid = cluster.status()["processes"]["supervisor"]
        before = cpu_seconds(pid)
        time.sleep(IDLE_SECONDS)
        yield Result("idle CPU, 8 nodes", (cpu_seconds(pid) - before) / IDLE_SECONDS * 100, "%", 2)
        resident = int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
        yield Result("idle memory, 8 nodes", resident / 1024, "MiB", 150)
        yield Result("bound built-in pod to Running", bound_to_running(space, "sleep", "infinity"), "ms", 100)
        yield Result("bound sandboxed pod to Running", bound_to_running(space, "tail", "-f", "/dev/null"), "ms", 250)
        direct = median_seconds(lambda: cluster.kubectl("version", "--client"), 20)
        wrapped = median_seconds(lambda: cluster.run(DRYRACK, "kubectl", "version", "--client"), 20)
        yield Result("added by dryrack kubectl", (wrapped - direct) * 1000, "ms", 150)
