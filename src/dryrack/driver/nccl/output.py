"""The layout of nccl-tests 2.19: header, rows and footer, and the JSON of `-J`."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from dryrack.driver.nccl.communicator import Rank
from dryrack.driver.nccl.flags import Flags

VERSION = "2.19.6"
SIMULATED = "SIMULATED by dryrack: these figures come from a model, and no data was moved"


class Half(NamedTuple):
    microseconds: float
    algorithm_bandwidth: float
    bus_bandwidth: float
    wrong: int | None


class Row(NamedTuple):
    size: int
    elements: int
    type: str
    operation: str
    root: int
    halves: tuple[Half, Half]  # out of place, then in place


def header(program: str, flags: Flags, version: tuple[int, int, int]) -> list[str]:
    code = version[0] * 10000 + version[1] * 100 + version[2]
    step = f"{flags['stepfactor']}(factor)" if flags["stepfactor"] > 1 else f"{flags.size('stepbytes')}(bytes)"
    return [
        f"# nccl-tests version {VERSION} nccl-headers={code} nccl-library={code}",
        f"# {SIMULATED}",
        f"# Collective test starting: {program}",
        f"# nThread {flags['nthreads']} nGpus {flags['ngpus']} minBytes {flags.size('minbytes')} "
        f"maxBytes {flags.size('maxbytes')} step: {step} warmup iters: {flags['warmup_iters']} "
        f"iters: {flags['iters']} agg iters: {flags['agg_iters']} validation: {flags['check']} "
        f"graph: {flags['cudagraph']} unalign: {flags['unalign']}",
        "#",
        "# Using devices",
    ]


def device_line(rank: Rank, group: int) -> str:
    device = f"device {rank.device:>2} [{rank.gpu.sysfs_bus_id[:-2]}] {rank.host.machine.profile.product}"
    return f"#  Rank {rank.index:>2} Group {group:>2} Pid {rank.pid:>6} on {rank.host.name:>10} {device}"


def table_head(flags: Flags) -> list[str]:
    detailed, stamped = bool(flags["per_iter_timing"]), bool(flags["report_timestamps"])
    names = [
        "cputime" if flags["report_cputime"] else "time",
        "algbw",
        "busbw",
        "#wrong",
        *["i_min", "i_max", "i_p99", "i_cv%"] * detailed,
    ]
    units = ["(us)", "(GB/s)", "(GB/s)", "", *["(us)", "(us)", "(us)", "(%)"] * detailed]
    width = len(_cells(names))
    return [
        "#",
        f"#{'':51}{'out-of-place':^{width}}{'in-place':^{width}}",
        "#" + _lead("size", "count", "type", "redop", "root")[1:] + _cells(names) * 2 + f"{'timestamp':>21}" * stamped,
        "#" + _lead("(B)", "(elements)", "", "", "")[1:] + _cells(units) * 2,
    ]


def row_line(row: Row, flags: Flags) -> str:
    line = _lead(*row[:5])
    for half in row.halves:
        cells = [_fitted(half.microseconds, 7), _fitted(half.algorithm_bandwidth, 6), _fitted(half.bus_bandwidth, 6)]
        cells.append("N/A" if half.wrong is None else f"{half.wrong:g}")
        spread = [*(_fitted(half.microseconds * share, 7) for share in (0.995, 1.005, 1.005)), "0.30"]
        line += _cells(cells + spread * bool(flags["per_iter_timing"]))
    return line + f"{time.strftime('%F %T', time.gmtime()):>21}" * bool(flags["report_timestamps"])


def footer(program: str, wrong: int, average: float, fast_enough: bool | None) -> list[str]:
    return [
        f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}",
        f"# Avg bus bandwidth    : {average:g} {'' if fast_enough is None else 'OK' if fast_enough else 'FAILED'}",
        "#",
        f"# Collective test concluded: {program}",
        "",
    ]


def as_json(
    argv: Sequence[str], ranks: Sequence[Rank], rows: Sequence[Row], wrong: int, average: float
) -> dict[str, object]:
    """Without the real file's dump of the environment, which holds secrets."""
    keys = ("time", "alg_bw", "bus_bw", "nwrong")
    return {
        "version": 3,
        "simulated": SIMULATED,
        "args": list(argv),
        "config": {
            "devices": [{"rank": rank.index, "hostname": rank.host.name, "device": rank.device} for rank in ranks]
        },
        "results": [
            {
                "size": row.size,
                "count": row.elements,
                "type": row.type,
                "redop": row.operation,
                "root": f"{row.root:>6}",
            }
            | {
                name: dict(zip(keys, half, strict=True))
                for name, half in zip(("out_of_place", "in_place"), row.halves, strict=True)
            }
            for row in rows
        ],
        "out_of_bounds": {"count": wrong, "okay": str(not wrong).lower()},
        "average_bus_bandwidth": {"bandwidth": average, "okay": "unchecked"},
    }


def _lead(*cells: object) -> str:
    return "  ".join(f"{cell!s:>{width}}" for cell, width in zip(cells, (12, 12, 8, 6, 6), strict=True))


def _cells(cells: Sequence[str]) -> str:
    return "".join(f"  {cell:>{width}}" for cell, width in zip(cells, (7, 6, 6, 6, 7, 7, 7, 7), strict=False))


def _fitted(value: float, width: int) -> str:
    """As many decimals as fit, and then an exponent."""
    candidates = (f"{value:.{decimals}f}" for decimals in (2, 1, 0))
    return next((text for text in candidates if len(text) <= width), f"{value:.{width - 6}e}")
