"""How the GPU stack plugs in: its containers are coroutines that get hold of their node."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from dryrack.kube.client import ApiError
from dryrack.kube.objects import Obj

if TYPE_CHECKING:
    from dryrack.node.simulated_node import SimulatedNode

STACK_IMAGE_PREFIX = "dryrack.dev/"
ComponentState = Literal["working", "settled", "crashed"]


class ComponentError(Exception):
    """Ends the container with this text as its last log line, and exit code 1."""


@dataclass(frozen=True)
class ComponentRun:
    name: str
    node: "SimulatedNode"
    pod: Obj | None = None  # None where the cluster runs without the stack's pods
    pod_ip: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    write: Callable[[bytes], None] = lambda data: None
    set_ready: Callable[[bool], None] = lambda ready: None

    async def changes(self) -> AsyncIterator[None]:
        """Yield now, and whenever the node changes. In between, the component counts as settled."""
        async for _ in self.node.changed.changes(on_idle=lambda: self.mark("settled")):
            self.mark("working")
            yield

    def mark(self, state: ComponentState) -> None:
        self.node.components[self.name] = state

    def log(self, message: str, *, error: bool = False) -> None:
        """In klog's format."""
        now = time.time()
        clock = time.strftime("%m%d %H:%M:%S", time.gmtime(now))
        self.write(f"{'E' if error else 'I'}{clock}.{int(now % 1 * 1e6):06d}       1 main.go:1] {message}\n".encode())


# Runs until it is cancelled; one that returns has completed.
Component = Callable[[ComponentRun], Awaitable[None]]


async def run_component(component: Component, run: ComponentRun) -> int:
    run.mark("working")
    run.set_ready(True)
    try:
        await component(run)
    except (ComponentError, ApiError, OSError) as error:
        run.log(str(error), error=True)
        run.mark("crashed")
        return 1
    finally:
        if run.node.components.get(run.name) != "crashed":
            run.node.components.pop(run.name, None)
        run.node.occupants_changed.notify()
    return 0
