from typing import get_args

from hypothesis import given
from hypothesis import strategies as st

from bench.calibration import summary
from dryrack.hardware import fabric

ISLANDS = st.builds(
    fabric.Island,
    st.integers(1, 72),
    st.sampled_from([*fabric.NVLINK.values(), fabric.PCIE]),
    st.floats(10, 1000),
    st.lists(st.floats(1, 100), min_size=1, max_size=8).map(tuple),
)
COLLECTIVES = st.sampled_from(get_args(fabric.Collective))


def test_the_model_agrees_with_published_runs():
    median, worst, sweeps = summary()
    assert median < 5 and worst < 15 and sweeps < 20


@given(COLLECTIVES, st.integers(1, 1 << 36), ISLANDS, st.integers(1, 40))
def test_no_link_carries_more_than_its_rate(collective, size, island, count):
    layout = fabric.Layout((island,) * count)
    seconds, gigabytes = fabric.estimate(collective, size, layout).seconds, size / 1e9
    if count > 1:  # at the very least, what the other islands do not have must leave this one
        assert gigabytes * (count - 1) / count / seconds <= sum(island.uplinks)
    if island.ranks > 1:
        assert gigabytes * (island.ranks - 1) / layout.ranks / seconds <= island.rate


@given(COLLECTIVES, ISLANDS, st.floats(0.05, 0.95))
def test_a_slower_nic_never_helps(collective, island, share):
    slow = island._replace(uplinks=(min(island.uplinks) * share, *sorted(island.uplinks)[1:]))
    healthy, hurt = (fabric.estimate(collective, 1 << 33, fabric.Layout((island, other))) for other in (island, slow))
    assert hurt.seconds > healthy.seconds
