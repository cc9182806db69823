"""The faults that there are, and what each takes. What they do is in `faults`."""

from typing import Literal, NamedTuple


class Kind(NamedTuple):
    part: Literal["gpu", "nic", "node"]
    takes: tuple[str, ...] = ()
    needs: Literal["", "NVLink", "NICs", "an NVLink fabric", "multi-node NVLink"] = ""


KINDS = {
    "xid": Kind("gpu", ("code",)),
    "gpu-lost": Kind("gpu"),
    "gpu-missing": Kind("gpu"),
    "ecc": Kind("gpu"),
    "throttle": Kind("gpu", ("factor",)),
    "nvlink-down": Kind("gpu", ("factor",), "NVLink"),
    "nic-down": Kind("nic", needs="NICs"),
    "nic-slow": Kind("nic", ("factor",), "NICs"),
    "gpudirect-off": Kind("node", needs="NICs"),
    "fabric-unregistered": Kind("node", needs="an NVLink fabric"),
    "imex-missing": Kind("node", needs="multi-node NVLink"),
    "plugin-silent": Kind("node"),
    "corruption": Kind("node"),
    "hang": Kind("node"),
    "node-down": Kind("node"),
}
