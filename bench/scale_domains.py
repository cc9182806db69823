"""A ComputeDomain on every rack, each with a workload on every node."""

from claims import domain, member

from bench.fleet import RACK, RACKS, REPLICA_SETS, by_program, fleet, patiently, replica_set
from bench.measure import Result, seconds
from dryrack.kube.objects import dig
from dryrack.kube.resources import COMPUTE_DOMAINS


def form(racks):
    with fleet(racks * RACK) as ours:
        space, before = ours.space, ours.cpu()

        def all_ready():
            for index in range(racks):
                template = member("member", f"d{index}")
                template["spec"]["nodeSelector"] = {"dryrack.dev/rack": f"worker-rack-{index}"}
                space.create(domain(f"d{index}", RACK), replica_set(f"d{index}", RACK, template))
            patiently(
                lambda: all(one["status"].get("readyReplicas") == RACK for one in space.list(REPLICA_SETS)), racks / 50
            )
            patiently(lambda: all(dig(one, "status", "status") == "Ready" for one in space.list(COMPUTE_DOMAINS)))

        return seconds(all_ready), {name: total - before[name] for name, total in ours.cpu().items()}


def run():
    (small, _), (large, used) = form(5), form(RACKS)
    note = f"{large:.0f} s and {small:.1f} s; {by_program(used, 's')}"
    yield Result(f"{RACKS} ComputeDomains Ready, time a node / that with 5", large / RACKS / (small / 5), "x", 2, note)
