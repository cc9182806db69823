"""`dryrack exec`: a command that sees a whole node, in the same sandbox that pods get."""

from collections.abc import Sequence

from dryrack.driver.view import WHOLE_NODE, View
from dryrack.node.images import HOST_IMAGE
from dryrack.node.instance import Instance
from dryrack.node.sandbox.filesystem import Blueprint, Mount
from dryrack.node.simulated_node import SimulatedNode
from dryrack.node.streams import Streams


async def run_on_node(node: SimulatedNode, argv: Sequence[str], streams: Streams) -> int:
    node.host_folder.mkdir(parents=True, exist_ok=True)
    blueprint = Blueprint(node.name, HOST_IMAGE, View(node.machine, WHOLE_NODE), [Mount(node.host_folder, "", "/host")])
    instance = Instance(node, blueprint, {})
    try:
        return await instance.run_as_a_shell_would(argv, streams, {})
    finally:
        await instance.close()
