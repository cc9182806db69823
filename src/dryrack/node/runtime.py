"""What all simulated nodes of a cluster share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path

from dryrack.kube.client import Client
from dryrack.kube.events import Recorder
from dryrack.kube.objects import Obj
from dryrack.node.addresses import Addresses
from dryrack.node.components import STACK_IMAGE_PREFIX, Component
from dryrack.node.heartbeats import Heartbeats
from dryrack.node.images import Images
from dryrack.node.logins import Logins
from dryrack.node.network.pod_network import PodNetwork
from dryrack.node.sandbox.bubblewrap import Sandboxes
from dryrack.node.sources import Sources


@dataclass(frozen=True, kw_only=True)
class Runtime:
    client: Client
    recorder: Recorder
    heartbeats: Heartbeats
    sources: Sources
    services_in: Callable[[Hashable], list[Obj]]
    logins: Logins
    network: PodNetwork
    images: Images
    sandboxes: Sandboxes
    addresses: Addresses
    folder: Path
    endpoint: tuple[str, int] | None  # where the API server reaches the nodes
    kubelet_version: str
    components: dict[str, Component] = field(default_factory=dict)  # by command

    def component_for(self, container: Obj) -> Component | None:
        if not container["image"].startswith(STACK_IMAGE_PREFIX):
            return None
        return self.components.get(container.get("command", [""])[0])
