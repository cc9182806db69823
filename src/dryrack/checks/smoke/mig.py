"""`mig`: a pod on each partitioned node lists exactly one MIG device."""

import re

from dryrack.checks.findings import Concluded, Finding, failed, passed, skipped, unsure
from dryrack.checks.fleet import GPU, GpuNode, attribute
from dryrack.checks.placement import claim_template, pod, with_claim, with_limits
from dryrack.checks.smoke.check import Check, Plan, Situation, pod_on_each
from dryrack.kube.objects import Obj


async def plan(situation: Situation) -> Plan:
    # `mig.config.state=success` proves nothing: a node with MIG off reads the same.
    nodes = [
        node for node in situation.nodes if node.is_partitioned or node.label("mig.config") not in ("", "all-disabled")
    ]
    if not nodes:
        raise Concluded(skipped("no healthy node is partitioned"))

    def manifests(node: GpuNode, name: str) -> list[Obj]:
        config, state = node.label("mig.config"), node.label("mig.config.state")
        if state in ("pending", "rebooting"):
            raise Concluded(unsure(f"the MIG manager is still applying {config}", "Run again when it has finished."))
        if state == "failed" or not node.is_partitioned:
            hint = "Read the MIG manager's log there; the layout may not suit the board, or a GPU was in use."
            raise Concluded(failed(f"its MIG geometry {config} is not applied (state {state or 'absent'})", hint))
        if node.obstacle:
            raise Concluded(unsure(node.obstacle, "Bring the node back, or leave it out with --node-selector."))
        spec = situation.options.pod_spec(["nvidia-smi", "-L"], [node.name])
        if any(attribute(device, "type") == "mig" for device in node.free_devices):
            return [claim_template(name, {"mig": 1}), pod(name, with_claim(spec, "slice", name))]
        single = "-MIG-" in node.label("gpu.product")
        free = [
            one
            for one in node.gpus("allocatable")
            if node.free(one) > 0 and ("/mig-" in one or (single and one.startswith(GPU)))
        ]
        if not free:
            raise Concluded(unsure("none of its MIG devices is free", "Run again when one is."))
        return [pod(name, with_limits(spec, {free[0]: 1}))]

    async def judge(node: GpuNode, ended: Obj, log: str) -> Finding:
        return judge_listing(log)

    return pod_on_each(situation, "mig", nodes, manifests, judge)


def judge_listing(log: str) -> Finding:
    found = re.findall(r"MIG (\S+) +Device +\d+: \(UUID: (MIG-[^)]+)\)", log)
    if len(found) != 1:
        return failed(
            f"the pod listed {len(found)} MIG devices, not 1",
            "Compare the device plugin's MIG strategy with the node's layout.",
        )
    return passed(f"one {found[0][0]} device, {found[0][1]}")


MIG = Check("mig", "MIG partitions", plan)
