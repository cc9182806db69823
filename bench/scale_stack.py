"""The same racks with the stack's own pods."""

from bench.fleet import GPUS, NODES
from bench.measure import Result
from bench.scale import measure


def run():
    ours = measure(NODES, without=())
    yield Result(f"with stack pods: {NODES} nodes Ready", ours["nodes"], "s")
    yield Result(
        f"with stack pods: {NODES * GPUS} pods Running",
        ours["pods"],
        "s",
        note=f"dryrack: {ours['share']:.0f}% of the CPU",
    )
    yield Result("with stack pods: dryrack's memory", ours["memory with pods"], "MiB")
    yield Result("with stack pods: dryrack's CPU when idle", ours["idle"], "%")
