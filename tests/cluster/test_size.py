"""What a large cluster needs: a refusal where it cannot fit, a progress bar, and a store that shrinks again."""

import io
import sys

import pytest
from harness import Space, eventually, obj

from dryrack import Cluster
from dryrack.cli.terminal import TerminalProgress
from dryrack.cluster import lifecycle
from dryrack.cluster.folders import ClusterFolder
from dryrack.cluster.memory_need import require_memory
from dryrack.config.shape import Shape, desired_spec
from dryrack.controlplane import memory
from dryrack.controlplane.etcd_upkeep import is_worth_defragmenting
from dryrack.controlplane.programs import go_environment
from dryrack.errors import InputError
from dryrack.kube.resources import CONFIG_MAPS

MIB = 1 << 20


def test_a_size_that_cannot_fit_is_refused_before_anything_starts(monkeypatch):
    monkeypatch.setattr(lifecycle, "usable_mib", lambda: 4096)
    cluster = Cluster(profile="h100", nodes=12_500)
    with pytest.raises(InputError, match=r"12,500 nodes need .* has 4.0 GiB. At most .* with `--without stack-pods`"):
        cluster.up()
    assert not ClusterFolder(cluster.name).path.exists()


def test_the_same_nodes_fit_without_the_stacks_pods():
    def spec(*without):
        return desired_spec(Shape(profile="h100", nodes=12_500, without=without), None)

    require_memory(spec("stack-pods"), 16 << 10)
    with pytest.raises(InputError, match="or 20,000 with"):
        require_memory(spec(), 16 << 10)


def test_a_containers_limit_counts(tmp_path, monkeypatch):
    limit = tmp_path / "memory.max"
    monkeypatch.setattr(memory, "_CGROUP_LIMIT", limit)
    whole_machine = memory.usable_mib()
    limit.write_text("max\n")
    assert memory.usable_mib() == whole_machine
    limit.write_text(f"{512 * MIB}\n")
    assert memory.usable_mib() == 512
    assert go_environment(1)["GOMEMLIMIT"] == "128MiB"


def test_a_count_is_a_bar_on_a_terminal(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with TerminalProgress() as progress:
        progress.count("Registering nodes", 100, 300)
    assert f"Registering nodes (100 of 300) {'━' * 10}{'·' * 20}" in terminal.getvalue()


@pytest.mark.parametrize(("size", "in_use", "is_worth"), [(3, 1, False), (100, 60, False), (100, 10, True)])
def test_a_database_is_shrunk_only_for_a_large_gain(size, in_use, is_worth):
    assert is_worth_defragmenting(size * MIB, in_use * MIB) is is_worth


@pytest.mark.timeout(400)
def test_etcd_gives_back_the_space_of_deleted_objects():
    with Cluster(profile="t4", nodes=1, without=["stack-pods"]) as cluster:
        space = Space(cluster, "default")
        etcd = ClusterFolder(cluster.name).etcd
        database = etcd / "data/member/snap/db"
        for index in range(30):
            space.create(obj("v1", "ConfigMap", f"large-{index}", data={"text": "x" * 900_000}))
            space.delete(f"large-{index}", CONFIG_MAPS)
        eventually(lambda: database.stat().st_size > 25 * MIB)
        eventually(lambda: database.stat().st_size < 10 * MIB, timeout=120)
        assert cluster.up().kubectl("get", "nodes", "-o", "name").stdout == "node/worker-0\n"
