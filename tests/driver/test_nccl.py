import pytest
from harness import Bench, machine
from jobs import bandwidth, rows

from dryrack.driver.nccl.perf import PROGRAMS
from dryrack.driver.nccl.settings import selected
from dryrack.driver.view import WHOLE_NODE, Grant

LARGE = ("-b", "8G", "-e", "8G")


def two_nodes(*flags, test=("all_reduce_perf", *LARGE), profile="h100", grant=WHOLE_NODE, **env):
    first, second = machine(profile, name="a"), machine(profile, name="b")
    exported = [word for name, value in ({"NCCL_DEBUG": "INFO"} | env).items() for word in ("-x", f"{name}={value}")]
    hosts = f"a:{len(first.gpus)},b:{len(first.gpus)}"
    return Bench(first, grant, [Bench(second, grant)]).run("mpirun", "-H", hosts, *exported, *flags, *test)


@pytest.mark.parametrize(
    ("env", "evidence", "low", "high"),
    [
        ({}, "via NET/IB/7/GDRDMA", 460, 500),
        ({"NCCL_ALGO": "Ring"}, "via NET/IB/0/GDRDMA", 340, 390),
        ({"NCCL_NVLS_ENABLE": "0"}, " 0 nvls channels", 340, 390),
        ({"NCCL_NET_GDR_LEVEL": "LOC"}, "via NET/IB/0\n", 200, 330),
        ({"NCCL_IB_HCA": "=ibp0,ibp1"}, "Using [0]ibp0:1/IB [1]ibp1:1/IB [RO]", 90, 190),
        ({"NCCL_IB_HCA": "nope"}, "via NET/Socket/0", 2, 5),
        ({"NCCL_IB_DISABLE": "1"}, "Using network Socket", 2, 5),
        ({"NCCL_P2P_DISABLE": "1"}, "via SHM/direct", 10, 40),
        ({"NCCL_TESTS_SPLIT": "MOD 8"}, "Rank  9 Group  1", 44, 50),
    ],
)
def test_the_path_and_its_speed_follow_the_settings(env, evidence, low, high):
    code, log = two_nodes(**env)
    assert code == 0 and evidence in log and low < bandwidth(log) < high


def test_without_the_rdma_resource_it_falls_back_to_tcp():
    code, log = two_nodes(grant=Grant(management=True))
    assert code == 0 and "NET/IB : No device found." in log and bandwidth(log) < 5


@pytest.mark.parametrize(
    ("flags", "env", "code", "text"),
    [
        ((), {"NCCL_SOCKET_IFNAME": "ib0"}, 3, "Bootstrap : no socket interface found"),
        ((), {"NCCL_NET": "IB", "NCCL_IB_HCA": "nope"}, 3, "Failed to initialize any NET plugin"),
        ((), {"NCCL_ALGO": "Spiral"}, 3, "invalid usage"),
        ((), {"NCCL_ALGO": "NVLS"}, 3, "No algorithm/protocol available for function AllReduce"),
        ((), {"NCCL_CUMEM_HOST_ENABLE": "0"}, 3, "Error while creating shared memory segment /dev/shm/nccl-"),
        ((), {"NCCL_TESTS_MIN_BW": "600"}, 7, "FAILED"),
        ((), {"NCCL_TESTS_DEVICE": "0"}, 3, "Duplicate GPU detected : rank 0 and rank 1"),
        (("-np", "17"), {}, 1, "There are not enough slots available"),
        (("-np", "17", "--oversubscribe"), {}, 5, "Invalid number of GPUs: 9 requested but only 8 were found."),
        (("--nope",), {}, 1, 'unknown option "--nope"'),
        (("-H", "a,c"), {}, 255, "Could not resolve hostname c"),
    ],
)
def test_failures_have_the_real_text_and_code(flags, env, code, text):
    result = two_nodes(*flags, **env)
    assert result[0] == code and text in result[1]


def test_one_clique_needs_an_imex_channel_unless_mnnvl_is_off():
    grant = Grant(management=True, rdma=True)
    code, log = two_nodes(profile="gb200", grant=grant)
    assert code == 3 and "Check the IMEX channel configuration" in log
    assert "Check the IMEX configuration (nvidia-imex-ctl -N)" in two_nodes(profile="gb200")[1]
    code, log = two_nodes(profile="gb200", grant=grant, NCCL_MNNVL_ENABLE="0")
    assert code == 0 and "MNNVL 0" in log and "GDRDMA" in log


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_program_prints_the_real_layout_and_formula(program):
    code, log = two_nodes(test=(f"/opt/{program}", "-b", "8", "-e", "1g", "-f", "8"))
    size, _, _, _, _, microseconds, algorithm, bus, wrong, *_, wrong_in_place = rows(log)[-1]
    factor = {"all_reduce": 2 * 15 / 16, "broadcast": 1, "sendrecv": 1}.get(PROGRAMS[program], 15 / 16)
    assert code == 0 and "SIMULATED" in log.splitlines()[1] and {len(row) for row in rows(log)} == {13}
    assert float(algorithm) == pytest.approx(int(size) / float(microseconds) / 1e3, rel=0.001)
    assert float(bus) == pytest.approx(float(algorithm) * factor, rel=0.001)
    assert (wrong, wrong_in_place) == ("0", "N/A" if PROGRAMS[program] in ("alltoall", "sendrecv") else "0")
    assert (rows(log)[0][0] == "0") == (factor == 15 / 16) and "# Out of bounds values : 0 OK\n" in log


def test_the_noise_is_seeded():
    assert rows(two_nodes()[1]) == rows(two_nodes()[1])


def test_flags_shape_the_sweep():
    bench = Bench(machine("h100"))
    assert [len(row) for row in rows(bench.output("all_reduce_perf", "-g8", "-N", "2", "-I", "1", "-S", "1"))] == [
        23,
        23,
    ]
    assert rows(bench.output("all_reduce_perf", "--ngpus=8", "-c", "0", "-d", "half", "-o", "max"))[0][1:4] == [
        "16777216",
        "half",
        "max",
    ]
    assert bandwidth(bench.output("all_reduce_perf")) == 0
    assert "# Reducing maxBytes to 26717" in bench.output("all_reduce_perf", "-b", "1G", "-e", "64G", "-f", "2")
    assert bench.run("all_reduce_perf", "-b", "1T") == (255, "invalid size specified for 'minbytes'\n")
    assert "invalid option '?'\nUSAGE: all_reduce_perf" in bench.output("all_reduce_perf", "-Z")
    assert Bench(machine("h100"), Grant()).run("all_reduce_perf")[0] == 2
    assert two_nodes("--tag-output")[1].startswith("[1,0]<stdout>:# nccl-tests version")


@pytest.mark.parametrize(
    ("pattern", "kept"),
    [("mlx5_1", "1 10"), ("=mlx5_1:1", "1"), ("^=mlx5_1,mlx5_2", "10"), ("", "1 10 2"), ("mlx5:2", "")],
)
def test_adapter_filters(pattern, kept):
    assert selected(["mlx5_1", "mlx5_10", "mlx5_2"], pattern) == [f"mlx5_{number}" for number in kept.split()]
