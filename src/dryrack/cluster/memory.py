"""Keeps Python's collector out of the way of a large cluster, and returns memory when pods and nodes go."""

import asyncio
import ctypes
import gc
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dryrack.kube.events import Recorder
    from dryrack.kube.informer import Informer

_LOOK_EVERY, _WORTH_IT = 5, 100


def relax_collector() -> None:
    """With the defaults, a third of our time would go on walking API objects, which have no cycles."""
    gc.set_threshold(100_000, 20, 10)


async def return_memory(recorder: "Recorder", *informers: "Informer") -> None:
    """A collection costs in proportion to what is alive, so it waits until a good share of that has gone."""
    gone = 0

    def count(old: object, new: object) -> None:
        nonlocal gone
        gone += new is None

    for informer in informers:
        informer.subscribe(count)
    is_due = False
    while True:
        await asyncio.sleep(_LOOK_EVERY)
        # Once more after the last wave, whose stragglers were still there.
        was_due, is_due = is_due, gone >= max(_WORTH_IT, sum(informer.count for informer in informers) // 4)
        if is_due or was_due:
            gone = 0
            recorder.forget_routine()
            gc.collect()
            getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)(0)  # only glibc has it
