"""Refuses a cluster that this machine's memory cannot hold, before the kernel ends one of its processes."""

from dryrack.config.cluster_file import ClusterSpec
from dryrack.config.node_names import MAX_NODES
from dryrack.errors import InputError

# These are for the control plane and dryrack together. They are about two thirds of what `make bench` measures on a
# machine with memory to spare, since Kubernetes' programs collect their garbage sooner on one that has less.
_BASE_MIB = 400
_NODE_MIB = 0.35
_NODE_WITH_STACK_PODS_MIB = 2.2


def require_memory(spec: ClusterSpec, usable: int) -> None:
    """`usable` is in MiB."""
    has_pods = "stack-pods" not in spec.without
    per_node = _NODE_WITH_STACK_PODS_MIB if has_pods else _NODE_MIB
    needed = _BASE_MIB + spec.node_count * per_node
    if needed <= usable:
        return
    room = max(0, usable - _BASE_MIB)
    advice = f"At most {int(room / per_node):,} fit"
    if has_pods:
        advice += f", or {min(int(room / _NODE_MIB), MAX_NODES):,} with `--without stack-pods`"
    raise InputError(
        f"{spec.node_count:,} nodes need at least {needed / 1024:.1f} GiB of memory, "
        f"and this machine has {usable / 1024:.1f} GiB. {advice}."
    )
