"""`dryrack exec`: a command that sees a whole node, in the same sandbox that pods get."""

from collections.abc import Sequence

from dryrack.driver.view import WHOLE_NODE, View
from dryrack.node.endpoint.server import execute
from dryrack.node.images import HOST_IMAGE
from dryrack.node.instance import Instance
from dryrack.node.sandbox.filesystem import Blueprint, Mount
from dryrack.node.simulated_node import SimulatedNode
from dryrack.node.streams import StartFailure, Streams

_CANNOT_RUN, _NOT_FOUND = 126, 127


async def run_on_node(node: SimulatedNode, argv: Sequence[str], streams: Streams) -> int:
    node.host_folder.mkdir(parents=True, exist_ok=True)
    blueprint = Blueprint(node.name, HOST_IMAGE, View(node.machine, WHOLE_NODE), [Mount(node.host_folder, "", "/host")])
    instance = Instance(node, blueprint, {})
    try:
        return await execute(instance, argv, streams)
    except StartFailure as failure:
        await streams.stderr(f"dryrack: {failure}\n".encode())
        return _NOT_FOUND if "not found" in str(failure) or "no such file" in str(failure) else _CANNOT_RUN
    finally:
        await instance.close()
