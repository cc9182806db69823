"""What `dryrack status` shows."""

import os
from typing import TYPE_CHECKING

from dryrack.config.plan import NodePlan
from dryrack.kube.objects import Obj, is_ready
from dryrack.node.simulated_node import SimulatedNode

if TYPE_CHECKING:
    from dryrack.cluster.simulation import Simulation


async def cluster_status(simulation: "Simulation") -> Obj:
    obstacle = await simulation.sandboxes.obstacle()
    network = simulation.kubelet.runtime.network
    warnings = [f"Only built-in pods can run, and there is no pod network: {obstacle}"] if obstacle else []
    warnings += [f"Pods have only loopback: {network.obstacle}"] if network.obstacle else []
    router = {"router": network.router.process.pid} if network.router.process else {}
    return {
        "schema": 1,
        "name": simulation.folder.name,
        "simulated": True,
        "server": simulation.ground.connection.server,
        "kubeconfig": str(simulation.folder.kubeconfig),
        "metrics": simulation.metrics_url,
        "faults": simulation.faults.summaries(),
        "logs": str(simulation.folder.logs),
        "kubernetes": simulation.kubelet.runtime.kubelet_version,
        "without": simulation.spec.without,
        "attachment": simulation.ground.attachment_id,
        "warnings": warnings + simulation.ground.warnings,
        "processes": {"supervisor": os.getpid(), **simulation.children.pids(), **router},
        "nodes": [_node(plan, simulation.kubelet.nodes.get(name)) for name, plan in simulation.roster.plans.items()],
    }


def _node(plan: NodePlan, node: SimulatedNode | None) -> Obj:
    gpus, in_use = node.machine.gpus if node else (), node.devices_in_use().keys() if node else {}.keys()
    slices = [device.uuid for gpu in gpus for device in gpu.slices]
    return {
        "name": plan.build.name,
        "pool": plan.pool.name,
        "profile": plan.build.profile.name,
        "allocation": plan.pool.allocation,
        "rack": plan.build.rack,
        "clique": str(plan.build.clique) if plan.build.clique else None,
        "ready": bool(node and is_ready(node.obj)),
        "gpus": len(gpus) if node else plan.build.gpu_count,
        "gpusInUse": sum(not in_use.isdisjoint([gpu.uuid, *(device.uuid for device in gpu.slices)]) for gpu in gpus),
        "migDevices": len(slices),
        "migDevicesInUse": len(in_use & set(slices)),
    }
