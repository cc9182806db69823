"""`dryrack diagnose nccl`: a verdict on a log, with no cluster."""

import time
from typing import IO

from dryrack.checks.findings import conclude
from dryrack.checks.nccl.log_lines import decoded_lines
from dryrack.checks.nccl.log_reader import read_log
from dryrack.checks.nccl.verdict import host_count, judge, rank_count, transports
from dryrack.checks.report import Report, Sweep, summarise


def diagnose_nccl(stream: IO[bytes], *, ranks: int | None = None, floor: float | None = None) -> Report:
    began, log = time.monotonic(), read_log(decoded_lines(stream))
    result = conclude(judge(log, ranks=ranks, floor=floor))
    result.name, result.layer, result.seconds = "nccl", log.program, round(time.monotonic() - began, 2)
    result.sweeps = [Sweep(log.program or "the log", sorted(log.sweep.items()), floor)] if log.sweep else []
    result.facts = {
        "ranks": rank_count(log),
        "hosts": host_count(log),
        "transports": transports(log),
        "peakBusBandwidth": log.peak and log.peak.bus_bandwidth,
        "rows": log.rows,
        "wrongRows": log.wrong_rows,
    }
    report = summarise("dryrack diagnose nccl", [result], [])
    report.simulated = log.simulated
    return report
