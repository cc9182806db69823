"""What NCCL prints under `NCCL_DEBUG`."""

import time
from collections.abc import Iterator

from dryrack.driver.nccl import settings
from dryrack.driver.nccl.communicator import Communicator, Host, Rank
from dryrack.driver.nccl.failures import Failure

Line = tuple[int, str]  # the rank that prints it
_LEVELS = ("", "VERSION", "WARN", "INFO", "TRACE")
_ECHOED = (
    "NCCL_SOCKET_IFNAME",
    "NCCL_IB_HCA",
    "NCCL_IB_DISABLE",
    "NCCL_ALGO",
    "NCCL_NET_GDR_LEVEL",
    "NCCL_MNNVL_ENABLE",
    "NCCL_NVLS_ENABLE",
)


def level(communicator: Communicator) -> int:
    wanted = communicator.env.get("NCCL_DEBUG", "").upper()
    return _LEVELS.index(wanted) if wanted in _LEVELS else 0


def startup(communicator: Communicator, *, connected: bool) -> Iterator[Line]:
    if level(communicator):
        yield (
            0,
            f"NCCL version {'.'.join(map(str, communicator.version))}+cuda{communicator.hosts[0].machine.profile.cuda}",
        )
    if level(communicator) < _LEVELS.index("INFO"):
        return
    for host in communicator.hosts:
        yield from (_info(host.ranks[0], text) for text in _host_lines(communicator, host))
    if connected:
        yield from _rank_lines(communicator)
        yield from _channel_lines(communicator)
        for host in communicator.hosts:
            direct = len(communicator.islands) == 1 or (communicator.uses_rdma and host.gpudirect)
            yield _info(host.ranks[0], f"Connected all rings, use ring PXN 0 GDR {int(direct)}")


def warning(communicator: Communicator, failure: Failure) -> Iterator[Line]:
    if failure.warning and level(communicator) >= _LEVELS.index("WARN"):
        rank = next(rank for rank in communicator.ranks if rank.host.name == failure.host)
        yield (
            rank.index,
            f"[{time.strftime('%F %T', time.gmtime())}] {_prefix(rank)} init.cc:1 NCCL WARN {failure.warning}",
        )


def _prefix(rank: Rank) -> str:
    return f"{rank.host.name}:{rank.pid}:{rank.pid} [{rank.device}]"


def _info(rank: Rank, text: str) -> Line:
    return rank.index, f"{_prefix(rank)} NCCL INFO {text}"


def _host_lines(communicator: Communicator, host: Host) -> Iterator[str]:
    interface = f"eth0:{host.place.address}<0>"
    yield from (f"{name} set by environment to {host.env[name]}" for name in _ECHOED if name in host.env)
    yield f"Bootstrap: Using {interface}"
    yield "NET/Plugin: Could not find: libnccl-net.so"
    if host.nics:
        kind = "RoCE" if host.machine.build.link_layer == "roce" else "IB"
        yield (
            f"NET/IB : Using {' '.join(f'[{n}]{nic.name}:1/{kind}' for n, nic in enumerate(host.nics))} "
            f"[RO]; OOB {interface}"
        )
    elif not settings.number(host.env, "NCCL_IB_DISABLE", 0):
        yield "NET/IB : No device found."
    if not communicator.uses_rdma:
        yield f"NET/Socket : Using [0]{interface}"
    yield f"Using network {'IB' if communicator.uses_rdma else 'Socket'}"


def _rank_lines(communicator: Communicator) -> Iterator[Line]:
    total, mnnvl = len(communicator.ranks), int(communicator.uses_mnnvl)
    for island, modelled in zip(communicator.islands, communicator.layout().islands, strict=True):
        switched = modelled.link.switch_efficiency and settings.number(communicator.env, "NCCL_NVLS_ENABLE", 2)
        for local, rank in enumerate(island):
            if mnnvl and (clique := rank.host.machine.clique):
                yield _info(rank, f"MNNVL 1 cliqueId {clique.id:x} cliqueSize {len(island)} cliqueRank {local}")
            yield _info(rank, f"NVLS multicast support is {'' if switched else 'not '}available on dev {rank.device}")
            place = f"nNodes {len(communicator.islands)} localRanks {len(island)} localRank {local}"
            yield _info(
                rank,
                (
                    f"comm 0x{0x55D0C0000000 + rank.index * 0x1000:x} rank "
                    f"{rank.index} nRanks {total} {place} MNNVL {mnnvl}"
                ),
            )
        yield _info(
            island[0],
            (
                f"16 coll channels, 0 collnet channels, {16 if switched and len(island) > 2 else 0} "
                "nvls channels, 16 p2p channels"
            ),
        )


def _channel_lines(communicator: Communicator) -> Iterator[Line]:
    islands = communicator.islands
    inside = "P2P/MNNVL" if communicator.uses_mnnvl else "P2P/CUMEM" if communicator.peer_to_peer else "SHM/direct"
    for number, island in enumerate(islands):
        closed = len(islands) == 1 and len(island) > 1
        for source, target in zip(island, island[1:] + island[:1] * closed, strict=False):
            yield _info(source, f"Channel 00/0 : {_ends(source, target)} via {inside}")
        if len(islands) > 1:
            following, preceding = islands[(number + 1) % len(islands)][0], islands[number - 1][-1]
            for host in dict.fromkeys(rank.host for rank in island):
                yield from _network_lines(
                    communicator, [rank for rank in island if rank.host is host], preceding, following
                )


def _network_lines(communicator: Communicator, ranks: list[Rank], preceding: Rank, following: Rank) -> Iterator[Line]:
    host = ranks[0].host
    paths = [
        f"NET/IB/{host.nics.index(nic)}{'/GDRDMA' * host.gpudirect}" for nic in host.rails if communicator.uses_rdma
    ]
    for channel, (rank, path) in enumerate(zip(ranks, paths or ["NET/Socket/0"], strict=False)):
        yield _info(rank, f"Channel {channel:02d}/0 : {_ends(preceding, rank)} [receive] via {path}")
        yield _info(rank, f"Channel {channel:02d}/0 : {_ends(rank, following)} [send] via {path}")


def _ends(source: Rank, target: Rank) -> str:
    return f"{source.index}[{source.device}] -> {target.index}[{target.device}]"
