"""Expands a cluster's pools into nodes, each with its place in a rack."""

from msgspec import Struct

from dryrack.config.cluster_file import ClusterSpec, Pool
from dryrack.config.topology import UNLISTED_CLIQUE
from dryrack.hardware import mig
from dryrack.hardware.machine import Build, Clique, stable_uuid

NVL72_NODES = 18


class NodePlan(Struct, frozen=True):
    pool: Pool
    build: Build


def plan_nodes(spec: ClusterSpec) -> dict[str, NodePlan]:
    seats = spec.topology.seats()
    plans = (
        plan_node(pool, index, seats, f"{pool.name}-{index}") for pool in spec.pools for index in range(pool.nodes)
    )
    return {plan.build.name: plan for plan in plans}


def plan_node(pool: Pool, index: int, seats: dict[str, tuple[str, int, Clique]], name: str) -> NodePlan:
    board, network = pool.board, pool.network
    in_fabric = board.fabric == "multi-node"
    rack_size = pool.nodes_per_rack or (NVL72_NODES if in_fabric else None)
    rack, slot, clique = None, index, None
    if in_fabric and seats:
        rack, slot, clique = seats.get(name, (None, index, UNLISTED_CLIQUE))
    elif rack_size:
        rack, slot = f"{pool.name}-rack-{index // rack_size}", index % rack_size
        clique = Clique(stable_uuid(rack), board.clique_id) if in_fabric else None
    build = Build(
        name=name,
        profile=board,
        gpu_count=pool.gpus_per_node or board.gpus_per_node,
        rack=rack,
        slot=slot,
        clique=clique,
        link_layer=network.link_layer if network else None,
        hca_prefix=network.hca_prefix if network else "",
    )
    return NodePlan(pool, build)


def mig_config_name(pool: Pool) -> str | None:
    """The value of the pool's `nvidia.com/mig.config` label."""
    config = pool.mig.config if pool.mig else None
    if isinstance(config, dict):
        return f"custom-{stable_uuid(sorted(config.items()))[:8]}"
    return config


def gpu_layout(pool: Pool) -> mig.GpuLayout:
    """How the pool partitions each GPU."""
    config = pool.mig.config if pool.mig else None
    if isinstance(config, dict):
        return mig.slice_names(config)
    return mig.named_layouts(pool.board)[config] if config else None
