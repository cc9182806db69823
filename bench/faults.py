"""How fast a fault shows, and what the library and a scripted nvidia-smi cost."""

import statistics
import sys

from harness import Space, cli

from bench.measure import Result, seconds
from dryrack import Cluster

# nvmlDeviceGetName does a look-up and a copy. libc's labs is as near to an empty function as there is.
TIME_NVML = """
import ctypes, time, timeit
began = time.perf_counter()
nvml = ctypes.CDLL("libnvidia-ml.so.1")
assert nvml.nvmlInit_v2() == 0
init = time.perf_counter() - began
gpu, name = ctypes.c_void_p(), ctypes.create_string_buffer(96)
assert nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(gpu)) == nvml.nvmlDeviceGetName(gpu, name, 96) == 0
calls = (nvml.nvmlDeviceGetName, ctypes.CDLL(None).labs)
print(init, *(min(timeit.repeat(lambda: call(gpu, name, 96), number=20000, repeat=25)) / 20000 for call in calls))
"""
TIME_SCRIPT = "for i in $(seq 20); do a=$(date +%s%N); nvidia-smi > /dev/null; echo $(($(date +%s%N) - a)); done"


def run():
    with Cluster(profile="h100", nodes=2) as cluster:
        space, samples = Space(cluster, ""), []
        for gpu in range(5):
            samples.append(seconds(lambda: cluster.fault_add("xid", node="worker-0", code=48, gpu=gpu)))  # noqa: B023
            assert space.counts("worker-0") == (8, 7 - gpu)
        yield Result("fault visible in allocatable", statistics.median(samples), "s", 1)
        nanoseconds = map(int, cluster.exec("worker-1", "sh", "-c", TIME_SCRIPT).stdout.split())
        yield Result("nvidia-smi from a script, 8 GPUs", statistics.median(nanoseconds) / 1e6, "ms", 50)
    init, getter, empty = map(
        float, cli("driver", "run", "--", sys.executable, "-c", TIME_NVML, check=True).stdout.split()
    )
    yield Result("loading the library and nvmlInit", init * 1000, "ms", 2)
    yield Result(
        "NVML getter / empty C function", getter / empty, "x", 1.5, f"{getter * 1e9:.0f} ns / {empty * 1e9:.0f} ns"
    )
