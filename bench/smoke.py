"""The whole suite on the lab, and the log reader on a large log."""

import re
import subprocess
import tempfile
from pathlib import Path

from harness import DRYRACK, cli

from bench.measure import Result, median_seconds, seconds
from dryrack import Cluster

LOG_BYTES = 1 << 30


def peak_memory(command: list[str]) -> float:
    """In MiB."""
    script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"
    return int(subprocess.check_output([Path(DRYRACK).with_name("python"), "-c", script, *command]).split()[-1]) / 1024


def run():
    with Cluster() as lab:
        yield Result(
            "dryrack smoke on the lab", median_seconds(lambda: cli("smoke", "--name", lab.name, check=True), 3), "s", 15
        )
        log = lab.exec("hgx-0", "sh", "-c", "NCCL_DEBUG=INFO all_reduce_perf -g 8 -b 8 -e 8G -f 2").stdout
    middle = "".join(re.findall(r"^[^#].*\n", log, re.MULTILINE))
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(log[: log.index("# Out of bounds")])
        file.writelines(middle for _ in range(LOG_BYTES // len(middle)))
        file.write(log[log.index("# Out of bounds") :])
        file.flush()
        peaks = []
        took = seconds(lambda: peaks.append(peak_memory([DRYRACK, "diagnose", "nccl", file.name])))
    yield Result("diagnose nccl on 1 GiB, peak memory", peaks[0], "MiB", 100, f"{took:.0f} s")
