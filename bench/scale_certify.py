"""`certify` of 56 racks with ten faults, against four racks with three."""

import json
import os
import subprocess
import sys
import time
from itertools import cycle

from bench.fleet import NODES, by_program, fleet
from bench.measure import Result

KINDS = ("nic-slow", "hang", "nvlink-down")


def certify(nodes, bad_nodes):
    """The seconds a node, the nodes that were judged wrongly, and the results that have no bar."""
    with fleet(nodes) as ours:
        for node, kind in zip(bad_nodes, cycle(KINDS), strict=False):
            ours.cluster.fault_add(kind, node=node)
        before = ours.requests()
        began = time.perf_counter()
        command = [sys.executable, "-m", "dryrack", "certify", "--name", ours.cluster.name, "-o", "json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            report = json.load(process.stdout)
            _, _, usage = os.wait4(process.pid, 0)
        took = time.perf_counter() - began
        requests = ours.requests() - before
        cpu = ours.cpu() | {"certify": usage.ru_utime + usage.ru_stime}
    commonest = ", ".join(f"{count} {kind}" for kind, count in requests.most_common(5))
    figures = [
        Result(f"certify of {nodes} nodes", took, "s", note=f"CPU: {by_program(cpu, 's')}"),
        Result("requests to the API server meanwhile, by all", requests.total(), "", note=commonest),
        Result("the command's peak memory", usage.ru_maxrss / 1024, "MiB"),
    ]
    reasons = {node["name"]: node["reason"] for node in report["failedNodes"]}
    misjudged = [f"{name}: {reasons.get(name, 'missed')}" for name in reasons.keys() ^ set(bad_nodes)]
    if misjudged:
        for check in report["checks"]:
            print(f"{check['name']}: {check['status']}: {check.get('cause')}", file=sys.stderr)
    return took / nodes, misjudged, figures


def run():
    small, _, figures = certify(72, ["worker-5", "worker-30", "worker-61"])
    yield from figures
    large, misjudged, figures = certify(NODES, [f"worker-{5 + 97 * index}" for index in range(10)])
    yield from figures
    yield Result("nodes that were missed or wrongly named", len(misjudged), "", 0, "; ".join(misjudged))
    yield Result(f"time a node, at {NODES} / at 72", large / small, "x", 1)
