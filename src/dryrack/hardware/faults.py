"""What each fault does to a machine. Every surface reads the machine, so none needs to know about faults."""

import math
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from dryrack.errors import InputError, choose, unknown
from dryrack.hardware.fault_kinds import KINDS
from dryrack.hardware.machine import Build, Gpu, Machine, Nic, Xid

GPU_FELL_OFF = 79
# The device plugin and the DRA driver blame the application for these, and take any other as fatal.
APPLICATION_XIDS = frozenset({13, 31, 43, 45, 68, 109})
MAX_XID = 999
DEFAULT_FACTOR, MIN_FACTOR = 0.5, 0.001


class Fault(Struct, frozen=True, kw_only=True):
    kind: str
    gpu: int | None = None
    nic: int | None = None
    code: int | None = None
    factor: float | None = None  # the share of speed that is left
    id: str = ""
    since: float = 0


_NODE_EFFECTS = {
    "gpudirect-off": {"gpudirect": False},
    "fabric-unregistered": {"fabric_registered": False},
    "imex-missing": {"has_imex": False},
    "plugin-silent": {"plugin_is_silent": True},
    "corruption": {"corrupts": True},
    "hang": {"hangs": True},
}


def checked(fault: Fault, build: Build) -> Fault:
    """The fault with its defaults filled in, or an InputError that says why this node cannot have it."""
    name, profile = choose("fault", fault.kind, KINDS), build.profile
    kind = KINDS[name]
    for field in ("gpu", "nic", "code", "factor"):
        if getattr(fault, field) is not None and field not in (kind.part, *kind.takes):
            users = [other for other, candidate in KINDS.items() if field in (candidate.part, *candidate.takes)]
            raise InputError(f"{name} takes no {field}; only {', '.join(users)} do")
    has = {"NVLink": profile.nvlink, "NICs": build.link_layer, "an NVLink fabric": profile.fabric != "none"}
    if not (has | {"multi-node NVLink": profile.fabric == "multi-node", "": True})[kind.needs]:
        raise InputError(f"{name} needs {kind.needs}, which {build.name} ({profile.name}) does not have")
    if name == "xid" and not 0 < (fault.code or 0) <= MAX_XID:
        raise InputError(f"xid needs a code from 1 to {MAX_XID}, such as 48 (fatal) or 13 (an application's)")
    factor = DEFAULT_FACTOR if fault.factor is None else fault.factor
    if not (MIN_FACTOR <= factor < 1 or (factor == 0 and name == "nvlink-down")):
        raise InputError(f"the factor is the share of speed that is left, from {MIN_FACTOR} to below 1; not {factor:g}")
    defaults: dict[str, float] = {"factor": factor} if "factor" in kind.takes else {}
    if kind.part != "node":
        index = defaults[kind.part] = getattr(fault, kind.part) or 0
        if not 0 <= index < build.gpu_count:
            raise InputError(f"{build.name}: {unknown(kind.part.upper(), index, map(str, range(build.gpu_count)))}")
    return replace(fault, kind=name, **defaults)


def afflicted(machine: Machine, faults: Iterable[Fault]) -> Machine:
    """The faults must have been `checked`."""
    for fault in faults:
        gpus = (_gpu_with(fault, gpu, machine) if gpu.minor == fault.gpu else gpu for gpu in machine.gpus)
        nics = (_nic_with(fault, nic) if nic.index == fault.nic else nic for nic in machine.nics)
        machine = replace(
            machine, gpus=tuple(filter(None, gpus)), nics=tuple(nics), **_NODE_EFFECTS.get(fault.kind, {})
        )
    return machine


def _gpu_with(fault: Fault, gpu: Gpu, machine: Machine) -> Gpu | None:
    share = fault.factor or 0
    match fault.kind:
        case "xid" | "gpu-lost":
            xid = Xid(fault.id, fault.code or GPU_FELL_OFF, fault.since)
            return replace(gpu, xids=(*gpu.xids, xid), lost=gpu.lost or fault.kind == "gpu-lost")
        case "ecc":
            return replace(gpu, uncorrectable_errors=gpu.uncorrectable_errors + 1)
        case "throttle":
            return replace(gpu, speed=min(gpu.speed, share))
        case "nvlink-down" if nvlink := machine.profile.nvlink:
            return replace(gpu, links_down=gpu.links_down.union(range(math.floor(nvlink.links * share), nvlink.links)))
    return None  # gpu-missing


def _nic_with(fault: Fault, nic: Nic) -> Nic:
    return replace(nic, rate=nic.rate * fault.factor) if fault.factor else replace(nic, is_up=False)
