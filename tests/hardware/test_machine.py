import math

import pytest
from harness import machine
from hypothesis import given
from hypothesis import strategies as st

from dryrack.hardware import mig
from dryrack.hardware.profile import BUILTIN_PROFILES, builtin_profile

MIG_BOARDS = [name for name in BUILTIN_PROFILES if name not in ("t4", "l40s")]


@pytest.mark.parametrize(
    ("name", "product", "gpus", "memory", "device_id", "watts"),
    [
        ("t4", "Tesla T4", 4, 15360, "1EB810DE", 70),
        ("l40s", "NVIDIA L40S", 8, 46068, "26B910DE", 350),
        ("a100-40", "NVIDIA A100-SXM4-40GB", 8, 40960, "20B010DE", 400),
        ("a100-80", "NVIDIA A100-SXM4-80GB", 8, 81920, "20B210DE", 400),
        ("h100", "NVIDIA H100 80GB HBM3", 8, 81559, "233010DE", 700),
        ("h200", "NVIDIA H200", 8, 143771, "233510DE", 700),
        ("b200", "NVIDIA B200", 8, 183359, "290110DE", 1000),
        ("gb200", "NVIDIA GB200", 4, 189471, "294110DE", 1200),
        ("gb300", "NVIDIA GB300", 4, 284208, "31C210DE", 1400),
    ],
)
def test_profiles_hold_the_real_boards_values(name, product, gpus, memory, device_id, watts):
    board = builtin_profile(name)
    found = (board.product, board.gpus_per_node, board.memory.total, board.pci.device_id, board.power.limit)
    assert found == (product, gpus, memory, device_id, watts)
    assert len({gpu.bus_id for gpu in machine(name).gpus}) == gpus


def test_uuids_never_change_between_releases():
    assert machine("a100-80", name="mig-0").gpus[0].uuid == "GPU-1f3e0ea0-c2ac-4981-9b19-39e2de2d2e49"


def test_uuids_are_unique_across_nodes():
    gpus = [gpu for index in range(50) for gpu in machine("h100", ("1g.10gb",) * 7, f"n-{index}").gpus]
    assert len({device.uuid for gpu in gpus for device in (gpu, *gpu.slices)}) == 50 * 8 * 8


def test_only_rack_boards_are_in_a_clique():
    assert machine("h100").fabric.cluster_uuid == "00000000-0000-0000-0000-000000000000"
    assert machine("h100").clique is None and machine("a100-80").fabric is None
    assert str(machine("gb200").clique) == "00000000-0000-0000-0000-00000000000a.7"


@pytest.mark.parametrize("name", MIG_BOARDS)
def test_slice_names_are_those_that_nvidias_library_would_compute(name):
    board = builtin_profile(name)
    for profile in mig.mig_profiles(board).values():
        share = math.ceil(profile.memory / board.memory.total * 8) / 8
        size = math.floor(share * math.ceil(board.memory.total / 1024) + 0.5)
        assert profile.name.removesuffix("+me") == f"{profile.shape.compute_slices}g.{size}gb"


@pytest.mark.parametrize("name", MIG_BOARDS)
def test_every_named_layout_fits(name):
    board = builtin_profile(name)
    layouts = mig.named_layouts(board)
    assert len(layouts) == 10
    assert all(len(mig.place(board, names or ())) == len(names or ()) for names in layouts.values())


def test_one_layout_name_means_different_things_on_different_boards():
    assert len(mig.named_layouts(builtin_profile("h100"))["all-1g.10gb"]) == 7
    assert len(mig.named_layouts(builtin_profile("a100-40"))["all-1g.10gb"]) == 4
    assert "all-1g.10gb" not in mig.named_layouts(builtin_profile("gb200"))


@pytest.mark.parametrize("names", [("4g.40gb", "4g.40gb"), ("3g.40gb", "3g.40gb", "1g.10gb"), ("1g.10gb+me",) * 2])
def test_layouts_that_overlap_are_refused(names):
    with pytest.raises(mig.LayoutError, match="does not fit"):
        mig.place(builtin_profile("h100"), names)


@given(st.lists(st.sampled_from(sorted(mig.mig_profiles(builtin_profile("h100")))), max_size=4))
def test_placed_slices_share_no_slot_and_no_id(names):
    try:
        placed = mig.place(builtin_profile("h100"), tuple(names))
    except mig.LayoutError:
        assert len(names) > 1
        return
    slots = [slot for placement in placed for slot in placement.slots]
    assert len(slots) == len(set(slots))
    assert len({placement.instance_id for placement in placed}) == len(names)
