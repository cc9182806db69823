"""`--expect`: compares the nodes that are there with a cluster file of what was ordered."""

from collections import Counter
from collections.abc import Iterator

from dryrack.checks.findings import Finding, failed
from dryrack.checks.fleet import GpuNode, as_label
from dryrack.config.cluster_file import ClusterSpec, Pool
from dryrack.config.plan import gpu_layout, plan_nodes

_HINT = "Take it up with the vendor, or correct the --expect file."


def compare_with_order(nodes: list[GpuNode], order: ClusterSpec) -> Iterator[Finding]:
    """Nodes are matched to pools by name if they can be, and else by their hardware."""
    plans, members = plan_nodes(order), {pool.name: list[GpuNode]() for pool in order.pools}
    for node in sorted(
        nodes, key=lambda node: (node.name not in plans, min(len(_differences(node, pool)) for pool in order.pools))
    ):
        fitting = [
            pool
            for pool in order.pools
            if as_label(pool.board.product) == node.board and len(members[pool.name]) < pool.nodes
        ]
        pool = (
            plans[node.name].pool
            if node.name in plans
            else min(fitting, key=lambda pool: len(_differences(node, pool)), default=None)
        )
        if pool is None:
            yield failed(f"this {node.board or 'unlabelled'} node was not ordered", _HINT).on(node.name)
            continue
        members[pool.name].append(node)
        yield from (failed(text, _HINT).on(node.name) for text in _differences(node, pool))
    for pool in order.pools:
        if len(found := members[pool.name]) < pool.nodes:
            yield failed(
                f"pool {pool.name} has {len(found)} of the {pool.nodes} {pool.board.name} nodes that were ordered",
                _HINT,
            )
        elif pool.board.fabric == "multi-node" and all(node.clique for node in found):
            wanted = Counter(plan.build.clique for plan in plans.values() if plan.pool is pool)
            sizes = [sorted(cliques.values()) for cliques in (Counter(node.clique for node in found), wanted)]
            if sizes[0] != sizes[1]:
                yield failed(f"pool {pool.name} has cliques of {sizes[0]} nodes, not {sizes[1]}", _HINT)


def _differences(node: GpuNode, pool: Pool) -> list[str]:
    gpus, slices, rdma = pool.gpus_per_node or pool.board.gpus_per_node, gpu_layout(pool), pool.network
    devices = gpus * len(slices or [None]) * (pool.time_slicing.replicas if pool.time_slicing else 1)
    # The default resource name is only a convention, so any will do unless the file names one.
    has_rdma = rdma.resource in node.rdma() if rdma and rdma.resource else bool(node.rdma())
    traits = {
        "board": (node.board, as_label(pool.board.product)),
        "count of devices": (node.offered, devices),
        "allocation": ("dra" if node.uses_dra else "device-plugin", pool.allocation),
        "RDMA": ("there" if has_rdma else "absent", "there") if rdma else ("", ""),
        "clique label": ("there" if node.clique else "absent", "there")
        if pool.board.fabric == "multi-node"
        else ("", ""),
    }
    return [
        f"its {name} is {found}, but the order says {wanted}"
        for name, (found, wanted) in traits.items()
        if found != wanted
    ]
