"""The engine's reasoning, on the driver's logs and with no cluster."""

import asyncio
import re

import pytest
from paper_cluster import FAULT_KINDS, PROFILES, PaperCluster, draw_campaign

from dryrack.checks.certify.spec import VARIANTS, Options
from dryrack.checks.certify.trials import PAIR, Trial, requested_batches, requested_workload

SLOW_NIC = {"kind": "nic-slow", "factor": 0.4}


def blamed(result):
    return {node.name for node in result.failed_nodes}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("profile", [*PROFILES, "l40s"])
def test_healthy_nodes_clear_the_default_floors(profile, variant):
    for count, options in ((2, {}), (5, {"max_bytes": "64M", "num_cycles": 2})):
        result = PaperCluster(profile, count, rdma=profile != "l40s").certify(variant, **options)
        assert result.status == "pass" and len(result.facts["passedNodes"]) == count, result.cause


@pytest.mark.parametrize("kind", FAULT_KINDS)
@pytest.mark.parametrize("count", [3, 4, 5])
def test_one_bad_node_is_named_wherever_it_stands(count, kind):
    for bad in (f"worker-{index}" for index in range(count)):
        result = PaperCluster("gb200", count, {bad: {"kind": kind}}).certify()
        assert blamed(result) == {bad} and result.facts["rounds"] <= 3, result.evidence
        assert count == 3 or len(result.facts["passedNodes"]) == count - 1


@pytest.mark.parametrize("seed", range(1, 13))
def test_seeded_campaigns_name_every_bad_node_and_no_other(seed):
    profile, count, faults, options = draw_campaign(seed, 41)
    result = PaperCluster(profile, count, faults).certify(**options)
    assert blamed(result) == set(faults) and not result.unproven, result.evidence


def test_every_node_runs_alone_and_over_its_nics():
    cluster = PaperCluster("h100", 7)
    cluster.certify()
    for role in ("alone", "pair"):
        trials = [trial for batch in cluster.batches for trial in batch if trial.workload.role == role]
        assert {node for trial in trials for node in trial.nodes} == set(cluster.machines)


def test_a_fifth_less_stands_out_among_peers_though_it_clears_the_floor():
    result = PaperCluster("b200", 6, {"worker-4": {"kind": "nic-slow", "factor": 0.8}}).certify()
    assert blamed(result) == {"worker-4"} and re.search(r"(19|20)% under its peers", result.cause)
    assert result.facts["reasons"] == {"worker-4": "ThresholdViolation"}


@pytest.mark.parametrize("fault", [SLOW_NIC, {"kind": "gpudirect-off"}, {"kind": "corruption"}])
def test_what_all_nodes_share_is_configuration_or_fabric(fault):
    result = PaperCluster("h100", 6, {f"worker-{index}": fault for index in range(6)}).certify()
    assert result.status == "fail" and not blamed(result) and "configuration or fabric" in result.cause
    assert len(result.unproven) == 6 and not result.facts["passedNodes"]


def test_tcp_fails_on_a_model_that_has_nics():
    result = PaperCluster("h100", 4, rdma=False).certify()
    assert result.status == "fail" and not blamed(result) and "TCP" in result.cause


def test_when_only_the_larger_group_is_slow_no_node_is_blamed():
    result = PaperCluster("h100", 4).certify(thresholds={"busBandwidthGBps": "900 <= value"})
    assert result.status == "fail" and not blamed(result)
    assert re.search(r'"busBandwidthGBps" violated: measured \d+\.\d{4}, .*pass alone and in pairs', result.cause)


def test_two_nodes_leave_no_partner_to_compare():
    result = PaperCluster("h100", 2, {"worker-1": SLOW_NIC}).certify()
    assert result.status == "fail" and not blamed(result) and "no healthy partner" in result.cause


def test_thresholds_that_are_met_outrank_the_data_sheet():
    cluster = PaperCluster("h100", 4, {f"worker-{index}": SLOW_NIC for index in range(4)})
    assert cluster.certify(thresholds={"algBandwidthGBps": "value > 20"}).status == "pass"


def test_a_single_node_category_names_its_slow_node_with_no_isolation():
    result = PaperCluster("h100", 3, {"worker-1": SLOW_NIC}).certify("nccl-loopback")
    assert blamed(result) == {"worker-1"} and result.facts["rounds"] == 0


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: re.sub(r"(?m)^ +1073741824 .*\n", "", text), "result rows, not"),
        (lambda text: re.sub(r".*Rank +7 .*\n", "", text), "7 ranks ran, not 8"),
        (lambda text: re.sub(r"NET/IB/\d+/GDRDMA", "P2P/CUMEM", text), "should have crossed the network"),
        (lambda text: re.sub(r".*NCCL INFO.*\n", "", text), "does not show the transport"),
        (lambda text: text[: text.index("# Out of bounds")], "is cut"),
    ],
)
def test_a_log_that_departs_from_the_job_never_passes(damage, cause):
    cluster, trial = PaperCluster("gb200", 2), Trial(PAIR, ("worker-0", "worker-1"))
    text, _ = asyncio.run(cluster.log_of(trial))
    assert not cluster.judge(trial, text).errors and cluster.judge(trial, text, code=1).errors
    assert cause in str(cluster.judge(trial, damage(text)).errors)


def test_a_job_that_quietly_avoids_mnnvl_fails():
    cluster, nodes = PaperCluster("gb200", 2), ("worker-0", "worker-1")
    on, off = (requested_workload("", Options(enable_mnnvl=wish), is_multi_node_nvlink=True) for wish in (True, False))
    text, _ = asyncio.run(cluster.log_of(Trial(off, nodes)))
    assert "should have run over MNNVL" in str(cluster.judge(Trial(on, nodes), text).errors)


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({}, [[20]]),
        ({"nodes_per_job": 99}, [[20]]),
        ({"nodes_per_job": 8}, [[8, 8], [8]]),
        ({"test_scale": "intra-rack"}, [[18, 2]]),
        ({"test_scale": "intra-node"}, [[1] * 20]),
    ],
)
def test_groups_cover_every_node(options, sizes):
    cohort = PaperCluster("gb200", 20).cohort
    batches = requested_batches("nccl-alltoall", Options(**options), cohort)
    assert [list(map(len, batch)) for batch in batches] == sizes
    assert {node for batch in batches for group in batch for node in group} == set(cohort.nodes)
