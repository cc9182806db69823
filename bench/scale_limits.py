"""The largest cluster, a dead node in it, and what is left after many pods have come and gone."""

import time

from bench.fleet import by_program, fleet, patiently, remove_pods, run_pods
from bench.measure import Result, seconds
from dryrack.kube.objects import is_ready

LARGEST, WAVES, WAVE = 5000, 10, 1000


def largest():
    with fleet(LARGEST, "h100") as ours:
        yield Result(f"{LARGEST} h100 nodes Ready", ours.took, "s", note=by_program(ours.cpu(), "s"))
        yield Result(
            "dryrack's memory with them", ours.memory()["supervisor"], "MiB", note=by_program(ours.memory(), "MiB")
        )
        yield Result("dryrack status with them", seconds(ours.cluster.status), "s")
        ours.cluster.fault_add("node-down", node="worker-0")
        took = seconds(lambda: patiently(lambda: not is_ready(ours.space.node("worker-0")), 1))
        yield Result("node-down noticed among them", took, "s", 120)
        yield Result(
            "other nodes that are not Ready then",
            sum(not node["ready"] for node in ours.cluster.status()["nodes"]) - 1,
            "",
            0,
        )


def churn():
    with fleet(WAVE // 8, "h100") as ours:

        def at_rest():
            time.sleep(35)  # idle connections close within 30 s
            return ours.memory()["supervisor"], ours.descriptors(), ours.disk_mib("kubelet"), ours.disk_mib("etcd")

        readings = [at_rest()]
        for wave in range(WAVES):
            run_pods(ours.space, WAVE)
            remove_pods(ours.space)
            readings += [at_rest()] if wave in (0, WAVES - 1) else []
    names = (("memory", "MiB", 10), ("descriptors", "", 0), ("files", "MiB", 0.1), ("etcd's files", "MiB", None))
    for (what, unit, bar), (before, first, last) in zip(names, zip(*readings, strict=True), strict=True):
        note = f"{before:.0f} before, {first:.0f} after {WAVE} pods, {last:.0f} at the end"
        yield Result(f"after {WAVES * WAVE} pods, growth of {what}", last - before, unit, bar, note)


def run():
    yield from largest()
    yield from churn()
