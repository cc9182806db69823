"""`cuda`: a pod on every GPU node sees all its GPUs, with the labelled model and driver, on a registered fabric."""

from collections import Counter
from xml.etree import ElementTree

from dryrack.checks.findings import Concluded, Finding, failed, passed, unsure
from dryrack.checks.fleet import GpuNode, as_label, attribute
from dryrack.checks.placement import Placement, claim_template, pod, with_claim, with_limits
from dryrack.checks.smoke.check import Check, Plan, Situation, pod_on_each
from dryrack.kube.objects import Obj

_MAX_DEVICES_A_CLAIM = 32


async def plan(situation: Situation) -> Plan:
    def manifests(node: GpuNode, name: str) -> list[Obj]:
        if finding := unfit(node):
            raise Concluded(finding)
        return probe_manifests(situation.options, name, node)

    async def examine(node: GpuNode, ended: Obj, log: str) -> Finding:
        return judge(node, log)

    return pod_on_each(situation, "cuda", situation.nodes, manifests, examine)


def unfit(node: GpuNode) -> Finding | None:
    if node.obstacle:
        return unsure(node.obstacle, "Bring the node back, or leave it out with --node-selector.")
    if not node.offered:
        return failed("it offers no GPU to pods", "Check that the device plugin's pod runs there, and read its log.")
    if node.available < (1 if node.is_shared else node.offered):
        return unsure(
            f"{node.offered - node.available} of its {node.offered} GPUs are busy", "Run again when the node is idle."
        )
    return None


def probe_manifests(placement: Placement, name: str, node: GpuNode) -> list[Obj]:
    spec = placement.pod_spec(["nvidia-smi", "-q", "-x"], [node.name])
    if node.uses_dra:
        kinds = Counter(attribute(device, "type") for device in node.free_devices[:_MAX_DEVICES_A_CLAIM])
        return [claim_template(name, kinds), pod(name, with_claim(spec, "gpus", name))]
    wanted = node.gpus("allocatable")
    if node.is_shared:  # the plugin may refuse more than one replica
        wanted = {next(resource for resource in wanted if node.free(resource) > 0): 1}
    return [pod(name, with_limits(spec, wanted))]


def judge(node: GpuNode, log: str) -> Finding:
    try:
        report = ElementTree.fromstring(log.strip())
    except ElementTree.ParseError:
        said = next((line for line in log.splitlines() if line.strip()), None)
        if said is None:
            return unsure("nvidia-smi printed nothing", "Check that the cluster serves pod logs.")
        return failed(f"nvidia-smi said: {said[:300]}", "Look for Xid errors in the node's kernel log.")
    gpus, driver = report.findall("gpu"), report.findtext("driver_version", "")
    models = {gpu.findtext("product_name", "") for gpu in gpus}
    slices = sum(len(gpu.findall("mig_devices/mig_device")) or 1 for gpu in gpus)
    if slices != (expected := _expected_devices(node)):
        return failed(
            f"the pod saw {slices} of {expected} GPUs", "Look for Xid errors, and read the device plugin's log."
        )
    if not node.board or not node.driver:
        return unsure(
            "it has no product or driver label to compare with", "Check that GPU Feature Discovery runs there."
        )
    if {as_label(model) for model in models} != {node.board}:
        return failed(
            f"the pod saw {', '.join(sorted(models))}, but the label says {node.board}",
            "Restart GPU Feature Discovery there.",
        )
    if driver != node.driver:
        return failed(
            f"the pod saw driver {driver}, but the label says {node.driver}", "A driver upgrade may be half done."
        )
    for index, gpu in enumerate(gpus):
        state, status = (gpu.findtext(f"fabric/{field}", "N/A") for field in ("state", "status"))
        if state not in ("N/A", "Not Supported") and (state, status) != ("Completed", "Success"):
            return failed(
                f"GPU {index} is not registered with the NVLink fabric (state {state}, status {status})",
                "Check Fabric Manager, or the rack's NVLink switches.",
            )
    fabric = ", fabric registered" if gpus[0].findtext("fabric/state") == "Completed" else ""
    split = f" in {slices} MIG devices" if node.is_partitioned else " (one shared replica)" if node.is_shared else ""
    return passed(f"{len(gpus)} x {models.pop()}{split}, driver {driver}{fabric}")


def _expected_devices(node: GpuNode) -> int:
    if node.is_shared:
        return 1
    return min(node.installed, _MAX_DEVICES_A_CLAIM) if node.uses_dra else node.installed


CUDA = Check("cuda", "driver and container toolkit", plan)
