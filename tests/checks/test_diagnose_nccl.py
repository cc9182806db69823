"""The logs here are made up, in the layouts that each version of nccl-tests prints."""

import io
import json
import tracemalloc

import pytest
from harness import cli
from hypothesis import given
from hypothesis import strategies as st
from jobs import failed, mpi_job

from dryrack.checks.diagnose.nccl import diagnose_nccl

ROW = "  1073741824  268435456  float  sum  -1  10737  100.00  150.00  0  10737  99.00  148.50  0"
COLUMNS = "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong"
FOOTER = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 3.1 \n"


def rank_lines(*hosts):
    return "".join(
        f"#  Rank  {rank} Group  0 Pid  {70 + rank} on {host} device  0 [0000:8f:00] NVIDIA H200\n"
        for rank, host in enumerate(hosts)
    )


def channel(host, path):
    return f"{host}:70:80 [0] NCCL INFO Channel 00/0 : 1[0] -> 2[0] [send] via {path}\n"


def log(row=ROW, columns=COLUMNS, path="NET/IB/0/GDRDMA", hosts="aabb"):
    channels = "".join(channel(host, path) for host in sorted(set(hosts)))
    return f"# nThread 1 nGpus 1 minBytes 8\n{rank_lines(*hosts)}{channels}{columns}\n{row}\n{FOOTER}"


def diagnose(text, **options):
    return diagnose_nccl(io.BytesIO(text if isinstance(text, bytes) else text.encode()), **options).check("nccl")


def assert_read(text):
    result = diagnose(text)
    assert (result.status, result.facts["peakBusBandwidth"], result.facts["ranks"]) == ("pass", 150, 4), result


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        (ROW, COLUMNS),
        ("1073741824 268435456 float sum 10.7 100.00 150.00 2e-07 10.7 99 148 2e-07", "# time algbw busbw res " * 2),
        ("1073741824 268435456 float 0 10.7 100.00 150.00 0e+00", "# bytes N type root time algbw busbw delta"),
        ("1073741824 268435456 float 10737 100 150 2e-07 10737 99 148 2e-07", "# time algbw busbw error " * 2),
        ("1073741824 268435456 float none -1 1.2e+07 100 150 0 1.2e+07 99 148 N/A", COLUMNS),
        ("1073741824 268435456 float -1 10737 100 150 0 10737 99 148 0", COLUMNS),
        (f"0 0 float none -1 0.1 0.00 0.00 0 0.1 0.00 0.00 0\n{ROW} 2031-01-02 03:04:05", COLUMNS),
        ("8 2 float sum -1 9 100 150 0 1 2 3 0.4 9 99 148 0 1 2 3 0.4", "# algbw busbw #wrong i_min i_max " * 2),
        (ROW.replace("150.00  0", "150.00  0a:70:80 [0] NCCL INFO Connected all rings\n"), COLUMNS),
        (ROW.replace("-1 ", "-1[0] "), COLUMNS),
    ],
)
def test_every_layout(row, columns):
    assert_read(log(row, columns))


@pytest.mark.parametrize(
    "prefix",
    ["[1,0]<stdout>:", "0: ", "2031-01-02T03:04:05.123456789Z ", "[pod/a/main] 0: [1,0]<stdout>:", "\x1b[36m\x1b[0m"],
)
def test_prefixes(prefix):
    assert_read("".join(prefix + line for line in log().splitlines(keepends=True)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows(encoding):
    assert_read(log().replace("\n", "\r\n").encode(encoding))


@pytest.mark.parametrize("kept", [slice(0, 2), slice(3, 4)])
def test_a_slow_run_with_some_rank_lines_cut_away_is_not_taken_for_one_host(kept):
    lines = "".join(rank_lines(*"aabb").splitlines(keepends=True)[kept])
    result = diagnose(f"{lines}8 2 float sum -1 9 2.00 3.00 0 9 2.00 3.00 0\n{FOOTER}")
    assert (result.status, result.facts["ranks"], result.facts["hosts"]) == ("inconclusive", 4, None)


def test_ranks_are_recovered_from_a_trimmed_paste():
    assert_read(f"{ROW}\n{FOOTER}")


@pytest.mark.parametrize(
    ("text", "options", "status", "cause"),
    [
        (" \n", {}, "inconclusive", "empty"),
        ("hello", {}, "inconclusive", "no result row"),
        (log().removesuffix(FOOTER), {}, "inconclusive", "cut"),
        (log(ROW[:60]).removesuffix(FOOTER), {}, "inconclusive", "no result row"),
        (log(ROW.replace("  0", "  N/A")), {}, "inconclusive", "not checked"),
        (log(hosts="a") + log(hosts="b"), {}, "fail", "separate jobs"),
        (log(hosts="aaaa") + log(hosts="bbbb"), {}, "fail", "separate jobs"),
        (log(path="NET/Socket/0"), {}, "fail", "TCP"),
        (log(path="NET/IB/0"), {}, "fail", "without GPUDirect"),
        (log(ROW.replace("150.00  0", "150.00  7")), {}, "fail", "wrong values"),
        (log().replace("0 OK", "2 FAILED") + "mpirun detected that a process exited", {}, "fail", "wrong values"),
        (log(), {"ranks": 16}, "fail", "4 ranks ran, not 16"),
        (log(), {"floor": 151}, "fail", "under the floor"),
        (log(), {"floor": 149}, "pass", ""),
        (log() + log(), {}, "pass", ""),
        ("ssh: Could not resolve hostname b: Name or service not known", {}, "fail", "over ssh"),
    ],
)
def test_verdicts(text, options, status, cause):
    result = diagnose(text, **options)
    assert result.status == status and cause in result.cause, result


@given(st.integers(0, log().index("# Out of") + 10), st.binary(max_size=40))
def test_a_log_that_ends_early_never_passes(length, noise):
    assert diagnose(log()[:length].encode() + noise).status != "pass"


def test_memory_does_not_grow_with_the_log():
    def peak(megabytes):
        stream = io.BytesIO(log().encode() + (b"x" * 4000 + b"\n") * 250 * megabytes + b"y" * (megabytes << 20))
        tracemalloc.start()
        assert diagnose_nccl(stream).verdict == "pass"
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(9) < 1.5 * peak(3)


def test_a_real_job_without_shared_memory_from_standard_input(lab):
    lab.create(mpi_job("j", workers=2, gpus=8, on=["hgx-0", "hgx-1"], flags="-x NCCL_CUMEM_HOST_ENABLE=0"))
    run = cli("diagnose", "nccl", "-", "-o", "json", input=failed(lab, "j"))
    report = json.loads(run.stdout)
    assert (run.returncode, report["simulated"]) == (1, True) and "/dev/shm is too small" in report["checks"][0][
        "cause"
    ]
