"""NCCL's environment variables, and its version as far as an image's name tells it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from dryrack.hardware.fabric import ALGORITHMS

DEFAULT_VERSION = (2, 30, 7)
_GDR_LEVELS = {"LOC": 0, "PIX": 1, "PXB": 2, "PHB": 3, "SYS": 4}


def nccl_version(image: str) -> tuple[int, int, int]:
    if named := re.search(r"nccl[-_]?(2)\.(\d+)\.(\d+)", image):
        return int(named[1]), int(named[2]), int(named[3])
    return DEFAULT_VERSION


def number(env: Mapping[str, str], name: str, default: int) -> int:
    with suppress(KeyError, ValueError):
        return int(env[name])
    return default


def allows_gpudirect(env: Mapping[str, str], architecture: str) -> bool:
    """A GPU's own NIC is one PCIe switch away, or two on an A100 board."""
    level = env.get("NCCL_NET_GDR_LEVEL", "SYS").upper()
    return _GDR_LEVELS.get(level, number(env, "NCCL_NET_GDR_LEVEL", 4)) >= (2 if architecture == "Ampere" else 1)


def selected(names: Sequence[str], pattern: str) -> list[str]:
    """`NCCL_IB_HCA` and `NCCL_SOCKET_IFNAME`: prefixes, made exact by a leading `=` and negated by `^`."""
    exclude, pattern = pattern.startswith("^"), pattern.removeprefix("^")
    exact, entries = (
        pattern.startswith("="),
        [entry.split(":") for entry in pattern.removeprefix("=").split(",") if entry],
    )

    def matches(name: str) -> bool:
        return any(
            (name == entry[0] if exact else name.startswith(entry[0])) and entry[1:2] in ([], [""], ["1"])
            for entry in entries
        )

    return [name for name in names if not entries or matches(name) != exclude]


def allowed_algorithms(env: Mapping[str, str], collective: str) -> set[str] | None:
    """`NCCL_ALGO`: lists such as `Ring,Tree` or `allreduce:^NVLS`. None if it is malformed."""
    allowed = set(ALGORITHMS)
    for clause in filter(None, env.get("NCCL_ALGO", "").lower().split(";")):
        scope, _, listed = clause.rpartition(":")
        names = set(listed.removeprefix("^").split(","))
        if not names <= {*ALGORITHMS, "collnetdirect", "collnetchain", "pat"}:
            return None
        if scope in ("", collective.replace("_", "")):
            allowed = set(ALGORITHMS) - names if listed.startswith("^") else names
    return allowed - ({"nvls", "nvlstree"} if number(env, "NCCL_NVLS_ENABLE", 2) == 0 else set())
