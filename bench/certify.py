"""Whether certification names exactly the bad nodes, and how long it takes."""

import tempfile
import time
from pathlib import Path

import yaml
from harness import cli, obj
from paper_cluster import PaperCluster, draw_campaign

from bench.measure import Result, median_seconds, seconds
from dryrack import Cluster

FAULTY, HEALTHY, END_TO_END = 200, 50, 10
ALL_REDUCE = [{"domain": "communication", "variant": "nccl-all-reduce"}]


def certification(**spec):
    spec = {"target": {"nodeSelector": {"nvidia.com/gpu.present": "true"}}, "categories": ALL_REDUCE} | spec
    return obj("nvcre.nvidia.com/v1alpha1", "Certification", "bench", spec=spec)


def on_paper(seed, healthy=False):
    profile, count, faults, options = draw_campaign(seed, 288, healthy=healthy)
    result = PaperCluster(profile, count, faults).certify(**options)
    return set(faults), {node.name for node in result.failed_nodes}, result.facts["rounds"], result.status


def end_to_end(seed):
    profile, count, faults, options = draw_campaign(seed, 24)
    with Cluster(profile=profile, nodes=count) as cluster:
        for node, fault in faults.items():
            cluster.fault_add(node=node, **fault)
        report = cluster.certify(certification(**options))
    return set(faults), {node.name for node in report.failed_nodes}, report.rounds, report.verdict


def scored(what, campaigns):
    total = sum(len(bad) for bad, *_ in campaigns)
    yield Result(
        f"{what}: bad nodes missed", sum(len(bad - named) for bad, named, *_ in campaigns), "", 0, f"of {total}"
    )
    yield Result(f"{what}: good nodes blamed", sum(len(named - bad) for bad, named, *_ in campaigns), "", 0)
    yield Result(f"{what}: most rounds", max(rounds for _, _, rounds, _ in campaigns), "", 3)


def guide(profile):
    with Cluster(profile=profile, nodes=2) as cluster, tempfile.TemporaryDirectory() as folder:
        wanted, path = certification(nodesPerJob=2, image="nvcre-nccl-stub:pass"), Path(folder, "guide.yaml")
        path.write_text(yaml.safe_dump(wanted))
        command = median_seconds(lambda: cli("certify", "--name", cluster.name, "-f", path, check=True), 3)
        began = time.perf_counter()
        cluster.apply(wanted)
        cluster.kubectl("wait", "--for=condition=Succeeded", "certification/bench")
        applied = time.perf_counter() - began
    return Result(
        f"the guide's Certification on 2 {profile}",
        max(command, applied),
        "s",
        5,
        f"certify {command:.1f}, apply {applied:.1f}",
    )


def three_faults():
    faults, reports = {"worker-5": "nic-slow", "worker-30": "hang", "worker-61": "nvlink-down"}, []
    with Cluster(profile="gb200", nodes=72) as cluster:
        for node, kind in faults.items():
            cluster.fault_add(kind, node=node)
        took = seconds(lambda: reports.append(cluster.certify()))
    assert {node.name for node in reports[0].failed_nodes} == set(faults), reports[0].failed_nodes
    return Result("72 gb200 with a slow NIC, a hang and NVLinks down", took, "s", 90)


def run():
    yield from map(guide, ("h100", "b200", "gb200", "gb300"))
    yield three_faults()
    yield from scored(f"{END_TO_END} campaigns end to end", [end_to_end(seed) for seed in range(END_TO_END)])
    yield from scored(f"{FAULTY} campaigns with no cluster", [on_paper(seed) for seed in range(FAULTY)])
    healthy = [on_paper(FAULTY + seed, healthy=True) for seed in range(HEALTHY)]
    yield Result(f"{HEALTHY} healthy clusters: not passed", sum(status != "pass" for *_, status in healthy), "", 0)
