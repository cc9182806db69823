"""Keeps Python's collector out of the way of a large cluster, and returns memory when one shrinks."""

import asyncio
import ctypes
import gc
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dryrack.kube.informer import Informer

_LOOK_EVERY, _WORTH_IT = 5, 100


def relax_collector() -> None:
    """With the defaults, a third of our time would go on walking API objects, which have no cycles."""
    gc.set_threshold(100_000, 20, 10)


async def return_memory(*informers: "Informer") -> None:
    """Once pods or nodes have gone, and things are quiet."""
    peak = before = 0
    while True:
        await asyncio.sleep(_LOOK_EVERY)
        count = sum(informer.count for informer in informers)
        peak = max(peak, count)
        if count == before and peak - count >= max(_WORTH_IT, count // 4):
            gc.collect()
            getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)(0)  # only glibc has it
            peak = count
        before = count
