"""The least ring bandwidth that two healthy nodes reach over RDMA, from their data sheets.

A ring carries one NIC's rate for each GPU. Published runs reach 92 to 96% of that; docs/smoke.md lists them.
"""

from dryrack.checks.fleet import as_label
from dryrack.hardware.profile import BUILTIN_PROFILES, builtin_profile

SHARE_OF_LINE_RATE = 0.7
_RING_SHARE_OF_NVLINK = 0.7


def ring_floor(board: str, gpus: int) -> float | None:
    for profile in map(builtin_profile, BUILTIN_PROFILES):
        if as_label(profile.product) == board and profile.nics and profile.nvlink:
            inside = profile.nvlink.links * profile.nvlink.rate * _RING_SHARE_OF_NVLINK
            return round(SHARE_OF_LINE_RATE * min(gpus * profile.nics.rate / 8, inside))
    return None
