"""The staged driver, and its agent on a real kubelet. The second half needs root, and runs in its own namespaces."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers
from harness import cli, container, eventually, obj, pod

from bench.measure import Result, median_seconds, resident_mib, seconds
from dryrack.kube.resources import FAULTS

TESTS = Path(peers.__file__).parent


def on_a_real_node():
    from real_nodes.images import BUSYBOX
    from real_nodes.rig import CHART, OUR_IMAGE, real_nodes

    with real_nodes("node") as rig:
        rig.helm("install", "dryrack", CHART, *OUR_IMAGE, "--wait")
        script = "for n in 1 2 3 4 5 6 7 8 9; do time -p nvidia-smi >/dev/null; done"
        log = rig.space.output(pod("smi", container("sh", "-c", script, gpus=2, image=BUSYBOX)))
        yield Result(
            "nvidia-smi in a container", statistics.median(map(float, re.findall(r"real (.*)", log))), "s", 0.5
        )
        library = rig.nodes["node"].path("/var/lib/dryrack/driver/usr/lib64/libnvidia-ml.so.1")
        before, fault = (
            library.read_bytes(),
            obj(FAULTS.api_version, "Fault", "f", spec={"kind": "ecc", "node": "node"}),
        )
        took = seconds(
            lambda: rig.cluster.space("").create(fault) and eventually(lambda: library.read_bytes() != before)
        )
        yield Result("a Fault reaches the library that containers have open", took, "s", 2)
        time.sleep(10)
        agent = next(path for path in Path("/proc").glob("[0-9]*/cmdline") if b"driver\0agent" in path.read_bytes())
        yield Result("the agent's memory when idle", resident_mib(agent.parent.name), "MiB", 80)


def run():
    with tempfile.TemporaryDirectory() as folder:
        took = median_seconds(lambda: cli("driver", "stage", tempfile.mkdtemp(dir=folder), check=True), 5)
    yield Result("driver stage", took, "s", 2)
    if os.geteuid():
        print("The figures for a real node need root.")
        return
    peers.fetch("nodes")
    command = [TESTS / "real_nodes/isolated.sh", sys.executable, "-m", __name__]
    results = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(TESTS)})
    yield from (Result(*fields) for fields in json.loads(results))


if __name__ == "__main__":
    print(json.dumps(list(on_a_real_node())))
