"""`nvidia-imex-ctl`: the local daemon's state with `-q`, the whole domain's with `-N`."""

import json
import time

from dryrack.driver.imex import ImexDaemon, Peer
from dryrack.driver.process import Exit, Process

_VALUE_COUNTS = {"-c": 1, "-u": 1, "-i": 2, "-q": 0, "-N": 0, "-j": 0, "-H": 0}
_USAGE = "Usage: nvidia-imex-ctl [-c CONFIG] -q | -N [-j] [-H]"
_LEGEND = (
    "Connectivity Table Legend:",
    "I - Invalid - the node did not answer",
    "N - Never Connected",
    "R - Recovering - the connection was lost, and is being retried",
    "D - Disconnected",
    "C - Connected",
)


async def main(process: Process) -> int:
    flags, rest = set(), list(process.argv[1:])
    while rest:
        flags.add(flag := rest.pop(0))
        if flag not in _VALUE_COUNTS or len(rest) < _VALUE_COUNTS[flag]:
            raise Exit(1, f"Invalid option {flag}\n{_USAGE}")
        del rest[: _VALUE_COUNTS[flag]]
    if not flags & {"-q", "-N"}:
        raise Exit(1, _USAGE)
    daemon = process.surroundings.imex()
    if daemon is None or not daemon.ready:
        raise Exit(1, "Failed to connect to the IMEX service: it is not running on this node")
    version = process.surroundings.view().profile.driver
    if "-q" in flags:
        await process.print("READY")
    elif "-j" in flags:
        await process.print(json.dumps(_as_json(daemon, version)))
    else:
        await process.print(*_as_table(daemon, version, with_names="-H" in flags))
    return 0


async def kill_daemon(process: Process) -> int:
    """`pkill` and `killall` in a daemon's pod, where IMEX is the only thing to kill."""
    daemon = process.surroundings.imex()
    if (
        not daemon
        or not daemon.ready
        or not any(word and word in "nvidia-imex" for word in process.argv[1:] if word[:1] != "-")
    ):
        return 1
    daemon.kill()
    return 0


def _domain_state(peers: list[Peer]) -> str:
    return "UP" if all(_link(source, target) == "C" for source in peers for target in peers) else "DEGRADED"


def _as_json(daemon: ImexDaemon, version: str) -> dict[str, object]:
    peers = daemon.peers()
    nodes = {
        str(index): {"host": peer.address or peer.name, "status": _status(peer), "version": version * peer.ready}
        for index, peer in enumerate(peers)
    }
    return {"nodes": nodes, "status": _domain_state(peers)}


def _as_table(daemon: ImexDaemon, version: str, *, with_names: bool) -> list[str]:
    peers = daemon.peers()
    lines = [*_LEGEND, "", time.strftime("%m/%d/%Y %H:%M:%S", time.gmtime()), "Nodes:"]
    for index, peer in enumerate(peers):
        host = peer.name if with_names else peer.address or peer.name
        marked = f"* {host} *" if peer.address == daemon.address else f"- {host}"
        lines.append(f"Node #{index:<3} {marked:<30} - {_status(peer):<20} - Version: {version * peer.ready}")
    lines += ["", " Nodes From\\To " + "".join(f"{index:^4}" for index in range(len(peers)))]
    for index, source in enumerate(peers):
        lines.append(f"{index:>8}       " + "".join(f"{_link(source, target):^4}" for target in peers))
    return [*lines, f"Domain State: {_domain_state(peers)}"]


def _status(peer: Peer) -> str:
    return "READY" if peer.ready else "UNAVAILABLE"


def _link(source: Peer, target: Peer) -> str:
    if not source.ready:
        return "I"
    is_connected = target.ready if source.links is None else target.name in source.links
    return "C" if is_connected else "R" if target.address else "N"
