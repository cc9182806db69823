"""The load that pods claim to put on their GPUs, by annotation."""

from dryrack.hardware.machine import Load
from dryrack.kube.objects import Obj, annotations_of, parse_quantity

UTILIZATION = "dryrack.dev/gpu-utilization"
MEMORY = "dryrack.dev/gpu-memory"


def load_annotations(pod: Obj) -> tuple[str | None, str | None]:
    return annotations_of(pod).get(UTILIZATION), annotations_of(pod).get(MEMORY)


def load_of(pod: Obj, total_memory: int) -> Load:
    """On each of its GPUs. Raises ValueError for an annotation that cannot be read."""
    utilization, memory = (text.strip() if text else "0" for text in load_annotations(pod))
    try:
        busy = round(float(utilization.removesuffix("%")))
        used = (
            round(total_memory * float(memory[:-1]) / 100)
            if memory.endswith("%")
            else int(parse_quantity(memory)) >> 20
        )
    except (ValueError, OverflowError):
        busy = used = -1
    if not 0 <= busy <= 100 or used < 0:
        raise ValueError(
            f"{UTILIZATION} must be from 0 to 100, and {MEMORY} a quantity such as 40Gi or a share such as 50%"
        )
    return Load(busy, min(used, total_memory))
