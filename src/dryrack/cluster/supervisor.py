"""The one background process of a cluster. It owns the control plane's processes and runs the simulation."""

import asyncio
import json
import logging
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import uvloop
from msgspec.structs import replace

from dryrack.cluster.children import Children
from dryrack.cluster.control_plane import ControlPlane
from dryrack.cluster.folders import ClusterFolder
from dryrack.cluster.memory import relax_collector
from dryrack.cluster.ports import Listeners, free_port, listen_on, port_of
from dryrack.cluster.state import State, load_state, save_state
from dryrack.concurrency import cancel, readable
from dryrack.errors import DryrackError, StartError
from dryrack.node.sandbox.host_devices import protect_host_devices

if TYPE_CHECKING:
    from dryrack.cluster.ground import Ground


async def supervise(folder: ClusterFolder, launch: dict[str, Any]) -> None:
    """`launch` comes from `lifecycle.py`."""
    children, stop = Children(folder.logs, keep_open=[launch["lock"]]), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    asyncio.get_running_loop().set_exception_handler(_log_unless_peer_left)
    running = asyncio.ensure_future(_run(folder, launch, children))
    reasons: list[asyncio.Future[Any]] = [running, children.failure, asyncio.ensure_future(stop.wait())]
    if launch["owner"]:
        reasons.append(asyncio.ensure_future(readable(launch["owner"])))
    try:
        done, _ = await asyncio.wait(reasons, return_when=asyncio.FIRST_COMPLETED)
        for reason in done:
            if isinstance(failure := reason.exception() or reason.result(), DryrackError):
                folder.failure.write_text(str(failure))
            elif reason is running:
                running.result()
    finally:
        await cancel(*reasons)
        await children.close()
    if launch["owner"] and reasons[-1] in done:
        from dryrack.node.confined_paths import remove_tree

        remove_tree(folder.path)


def _log_unless_peer_left(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop calls it fatal when its answer to a TLS shutdown finds the connection closed already."""
    if not ("SSL protocol" in context["message"] and "the handler is closed" in str(context.get("exception"))):
        loop.default_exception_handler(context)


async def _run(folder: ClusterFolder, launch: dict[str, Any], children: Children) -> None:
    state = load_state(folder)
    assert state, "`up` writes it first"
    binaries, metrics = {name: Path(path) for name, path in launch["binaries"].items()}, listen_on(state.metrics_port)
    state = replace(state, api_port=free_port(state.api_port), metrics_port=port_of(metrics))
    save_state(folder, state)
    ground, endpoint = _lay_ground(folder, state, binaries, children)

    from dryrack.cluster.control_server import ControlServer
    from dryrack.cluster.simulation import Simulation
    from dryrack.kube.client import ApiError

    listeners = Listeners(endpoint, metrics)
    try:
        async with Simulation(folder, state.spec, ground, children, binaries["bwrap"], listeners) as simulation:
            await ControlServer(simulation).serve(socket.socket(fileno=launch["control"]))
    except ApiError as error:
        raise StartError(f"the API server answered: {error}") from None


def _lay_ground(
    folder: ClusterFolder, state: State, binaries: dict[str, Path], children: Children
) -> tuple["Ground", socket.socket | None]:
    """Also gives the node endpoint's listener."""
    if state.attachment:
        from dryrack.cluster.attach.guest import GuestGround

        return (guest := GuestGround(folder, state.attachment)), guest.listener
    endpoint, plane = (
        listen_on(),
        ControlPlane(folder, binaries, children, state.spec.kubernetes_gates, state.api_port, state.spec.node_count),
    )
    plane.start_etcd()
    plane.start_api_server(port_of(endpoint))
    from dryrack.cluster.own_ground import OwnGround  # only now, while the API server starts

    return OwnGround(folder, plane, port_of(endpoint)), endpoint


def main() -> None:
    launch = json.loads(sys.argv[1])
    os.write(launch["lock"], str(os.getpid()).encode())
    os.umask(0o022)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 65536),) * 2)
    protect_host_devices()
    relax_collector()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    uvloop.run(supervise(ClusterFolder(launch["name"], Path(launch["home"])), launch))


if __name__ == "__main__":
    main()
