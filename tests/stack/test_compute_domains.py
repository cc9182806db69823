"""ComputeDomains: the controller, the kubelet plugin and the daemons, as workloads and their owners see them."""

import asyncio
import json

import pytest
from claims import (
    DOMAIN_LABEL,
    DRA_PLUGIN,
    assert_nothing_left,
    claim,
    claimant,
    config,
    domain,
    domain_state,
    member,
    request,
    using,
)
from harness import EXAMPLES, Space, eventually, obj

from dryrack import Cluster, InputError
from dryrack.cluster.folders import ClusterFolder
from dryrack.cluster.target import run_against, target_of
from dryrack.concurrency import Tasks
from dryrack.kube.informer import Informers
from dryrack.kube.objects import is_ready, name_of, uid_of
from dryrack.kube.resources import CLAIM_TEMPLATES, CLIQUES, COMPUTE_DOMAINS, DAEMON_SETS, NODES, PODS
from dryrack.stack.dra.domains import Domains
from dryrack.stack.dra.membership import members

CLUSTER = {"pools": [{"profile": "gb200", "nodes": 6, "nodesPerRack": 4}, {"name": "hgx", "profile": "h100"}]}
CHANNELS = "/dev/nvidia-caps-imex-channels"


@pytest.fixture(autouse=True)
def nothing_is_left_behind(own_cluster):
    yield
    assert_nothing_left(Space(own_cluster, ""))


def in_daemon(space, node, *command, check=True):
    name = name_of(space.stack_pod(node, DOMAIN_LABEL, "nvidia"))
    return space.cluster.kubectl("-n", "nvidia", "exec", name, "--", *command, check=check).stdout


def plugin_log(space, node):
    return space.logs(name_of(space.stack_pod(node, DRA_PLUGIN, "nvidia")), "nvidia", container="compute-domains")


def controller_log(space):
    return space.cluster.kubectl("-n", "nvidia", "logs", "deployment/dra-driver-nvidia-gpu-controller").stdout


def channel_claim(uid, **parameters):
    entry = config("ComputeDomainChannelConfig", "compute-domain.nvidia.com", domainID=uid, **parameters)
    return claim("c", request("channel", "compute-domain-default-channel.nvidia.com"), config=[entry])


def test_an_empty_domain_is_ready_with_its_templates_and_immutable(own):
    own.create(domain("d"))
    found = own.wait("d", lambda found: found.get("status") == {"status": "Ready"}, COMPUTE_DOMAINS)
    daemon = f"computedomain-daemon-{found['metadata']['uid']}"
    assert found["spec"]["numNodes"] == 0
    assert found["spec"]["channel"]["allocationMode"] == "Single"
    assert found["metadata"]["finalizers"] == [DOMAIN_LABEL]
    assert own.get("d", CLAIM_TEMPLATES)
    assert own.get(daemon, CLAIM_TEMPLATES, "nvidia")
    assert own.get(daemon, DAEMON_SETS, "nvidia")
    assert own.kubectl("get", "computedomains").stdout.split()[:3] == ["NAME", "AGE", "d"]
    refusal = own.kubectl("patch", "computedomain", "d", "--type=merge", "-p", '{"spec": {"numNodes": 2}}', check=False)
    assert "A computeDomain.spec is immutable" in refusal.stderr


def test_a_workload_waits_only_for_its_own_nodes_daemon(own):
    own.create(domain("d", 2))
    own.start(member("a", "d", "worker-0"))
    eventually(lambda: domain_state(own, "d") == ("NotReady", {"worker-0": 0}))
    assert "current node not ready in ComputeDomain" in plugin_log(own, "worker-0")
    own.start(member("b", "d", "worker-1"))
    eventually(lambda: domain_state(own, "d") == ("Ready", {"worker-0": 0, "worker-1": 1}))
    first = own.get("d", COMPUTE_DOMAINS)["status"]["nodes"][0]
    assert first["cliqueID"] == own.labels("worker-0")["nvidia.com/gpu.clique"]
    assert first["ipAddress"] == own.stack_pod("worker-0", DOMAIN_LABEL, "nvidia")["status"]["podIP"]
    script = f"ls {CHANNELS}; test -c {CHANNELS}/channel0; command -v nvidia-smi; true"
    assert own.exec("a", "sh", "-c", script) == "channel0\n"
    assert not own.events("a", "FailedPrepareDynamicResources")


def test_the_example(own):
    own.kubectl("apply", "-f", EXAMPLES / "compute-domain.yaml")
    eventually(lambda: domain_state(own, "trainers")[0] == "Ready")
    own.kubectl("rollout", "status", "deployment/trainers")
    assert own.exec("deployment/trainers", "nvidia-imex-ctl", "-N").count(" READY ") == 2


def test_all_mode_gives_every_channel_and_a_busy_node_holds_the_next_workload(own):
    own.create(domain("d", 1, "All"), domain("e"))
    own.start(member("a", "d", "worker-0"))
    assert len(own.exec("a", "ls", CHANNELS).split()) == 2048
    own.create(member("b", "e", "worker-0"))
    own.event("b", "FailedScheduling")
    own.delete("a")
    own.ready("b")


def test_jobs_take_separate_nodes_and_release_them_when_they_end(own):
    for name, count in (("alpha", 3), ("beta", 1)):
        spec = member("", name, command=("sh", "-c", "until [ -e /tmp/go ]; do sleep 0.05; done"))["spec"]
        own.create(
            domain(name, 0),
            obj("batch/v1", "Job", name, spec={"completions": count, "parallelism": count, "template": {"spec": spec}}),
        )
    eventually(lambda: len(list(filter(is_ready, own.list()))) == 4)
    pods = own.list()
    assert len({one["spec"]["nodeName"] for one in pods}) == 4
    for one in pods:
        own.kubectl("exec", name_of(one), "--", "touch", "/tmp/go", check=False)
    own.kubectl("wait", "job", "--all", "--for=condition=Complete")
    eventually(lambda: domain_state(own, "alpha") == domain_state(own, "beta") == ("Ready", {}))
    eventually(lambda: not own.list(namespace="nvidia", labelSelector=DOMAIN_LABEL))


def test_a_newcomer_takes_the_index_that_was_left(own):
    own.create(domain("d", 1))
    for index in range(3):
        own.start(member(f"p{index}", "d", f"worker-{index}"))
    own.remove("p1")
    eventually(lambda: domain_state(own, "d") == ("Ready", {"worker-0": 0, "worker-2": 2}))
    own.start(member("p3", "d", "worker-3"))
    eventually(lambda: domain_state(own, "d") == ("Ready", {"worker-0": 0, "worker-3": 1, "worker-2": 2}))


def test_the_nineteenth_node_of_a_clique_is_never_listed():
    pods = [{"spec": {"nodeName": f"n{n}"}, "status": {"podIP": f"10.244.0.{n}"}} for n in range(19)]
    assert [entry["index"] for entry in members("c.0", pods, [])] == list(range(18))


def test_two_cliques_and_a_node_outside_the_fabric(own):
    own.create(domain("d", 3), *(member(node, "d", node) for node in ("worker-0", "worker-4", "hgx-0")))
    eventually(lambda: domain_state(own, "d") == ("Ready", {"worker-0": 0, "worker-4": 0, "hgx-0": -1}))
    assert len(own.list(CLIQUES, "nvidia")) == 2
    assert in_daemon(own, "worker-0", "cat", "/etc/hosts").count("compute-domain-daemon-") == 1
    own.ready("hgx-0")
    assert own.kubectl("exec", "hgx-0", "--", "ls", CHANNELS, check=False).returncode


def test_a_change_in_one_clique_does_not_wake_the_nodes_of_another(own):
    """If it did, the work for a domain of many racks would grow with the square of its size."""
    own.create(domain("d", 3), member("first", "d", "worker-0"), member("far", "d", "worker-4"))
    eventually(lambda: domain_state(own, "d") == ("NotReady", {"worker-0": 0, "worker-4": 0}))
    own.ready("first")
    own.ready("far")

    async def wake_ups(client):
        tasks = Tasks()
        informers = await Informers(client, tasks).all_of(COMPUTE_DOMAINS, CLIQUES, NODES, PODS)
        domains = Domains({}, {"ComputeDomainCliques": True, "IMEXDaemonsWithDNSNames": True}, *informers)
        before = {node: domains.changed_on(node).version for node in ("worker-0", "worker-4")}
        await asyncio.to_thread(own.create, member("near", "d", "worker-1"))
        [uid] = map(uid_of, domains.compute_domains)
        await domains.compute_domains.changed.until(lambda: domains.get(uid)["status"]["status"] == "Ready")
        await domains.cliques.changed.until(lambda: domains.is_ready_on(uid, "worker-1"))
        await tasks.close()
        return {node: domains.changed_on(node).version - version for node, version in before.items()}

    woken = run_against(target_of(ClusterFolder(own.cluster.name)), wake_ups)
    assert woken["worker-0"] > 0 and woken["worker-4"] == 0


def test_imex_ctl_tells_the_true_state_and_the_watchdog_restarts_imex(own):
    own.create(domain("d", 2), member("a", "d", "worker-0"), member("b", "d", "worker-1"))
    eventually(lambda: domain_state(own, "d")[0] == "Ready")
    assert in_daemon(own, "worker-0", "nvidia-imex-ctl", "-c", "/imexd/imexd.cfg", "-q") == "READY\n"
    assert len(in_daemon(own, "worker-0", "cat", "/imexd/nodes.cfg").split()) == 18
    table = in_daemon(own, "worker-0", "nvidia-imex-ctl", "-N")
    assert table.count(" READY ") == 2
    assert table.count("UNAVAILABLE") == 16
    assert table.splitlines()[-1] == "Domain State: DEGRADED"
    assert own.cluster.exec("worker-2", "nvidia-imex-ctl", "-q", check=False).returncode == 1

    in_daemon(own, "worker-1", "pkill", "-9", "nvidia-imex")
    daemon = own.stack_pod("worker-1", DOMAIN_LABEL, "nvidia")
    eventually(lambda: own.logs(name_of(daemon), "nvidia").count("Start: nvidia-imex -c /imexd/imexd.cfg") == 2)
    assert "Watchdog: child terminated unexpectedly" in own.logs(name_of(daemon), "nvidia")
    own.ready("b")
    replacement = own.restart_stack_pod("worker-1", DOMAIN_LABEL, "nvidia")
    assert replacement["status"]["podIP"] != daemon["status"]["podIP"]
    eventually(lambda: replacement["status"]["podIP"] in json.dumps(own.get("d", COMPUTE_DOMAINS)))
    eventually(lambda: domain_state(own, "d")[0] == "Ready")
    assert own.get("b")["status"]["containerStatuses"][0]["restartCount"] == 0


def test_a_claim_from_another_namespace_or_with_an_unknown_field_is_refused(own):
    uid = own.create(domain("d"))["metadata"]["uid"]
    own.create(channel_claim(uid, mode="All"), claimant("p", "c", using("sleep", "9"), on="worker-0"))
    assert 'unknown field "mode"' in own.event("p", "FailedPrepareDynamicResources")
    assert "Permanent error preparing devices" in plugin_log(own, "worker-0")
    with Space(own.cluster, "stranger") as other:
        other.create(channel_claim(uid), claimant("p", "c", using("sleep", "9"), on="worker-1"))
        assert "namespace is different than the ComputeDomain's" in other.event("p", "FailedPrepareDynamicResources")
        assert DOMAIN_LABEL not in own.labels("worker-1")


def test_deleting_a_domain_in_use_leaves_its_workloads_running(own):
    own.create(domain("d"))
    own.start(member("a", "d", "worker-0"))
    own.delete("d", COMPUTE_DOMAINS)
    assert_nothing_left(own)
    assert is_ready(own.get("a"))


def test_a_restarted_plugin_remembers_its_claims(own):
    own.create(domain("d"))
    own.start(member("a", "d", "worker-0"))
    own.restart_stack_pod("worker-0", DRA_PLUGIN, "nvidia")
    assert "Found previous checkpoint" in plugin_log(own, "worker-0")
    assert DOMAIN_LABEL in own.labels("worker-0")
    own.remove("a")
    assert DOMAIN_LABEL not in own.labels("worker-0")


def test_a_taken_template_name_is_left_alone_until_it_is_free(own):
    own.create(obj(CLAIM_TEMPLATES.api_version, CLAIM_TEMPLATES.kind, "d", spec={"spec": {}}), domain("d"))
    eventually(lambda: "error creating ResourceClaimTemplate" in controller_log(own))
    own.delete("d", CLAIM_TEMPLATES)
    eventually(lambda: domain_state(own, "d")[0] == "Ready")


def test_rebinding_shows_on_every_surface_and_a_bad_topology_changes_nothing(own, tmp_path):
    own.create(domain("d"))
    own.start(member("a", "d", "worker-2"))
    before = own.labels("worker-2")["nvidia.com/gpu.clique"]
    own.cluster.up(topology=EXAMPLES / "two-racks.yaml")
    uuid = "00000000-0000-0000-0000-00000000000b"
    assert own.labels("worker-2")["nvidia.com/gpu.clique"] == f"{uuid}.7"
    assert uuid in own.cluster.exec("worker-2", "check-fabric").stdout
    assert uuid in own.cluster.exec("worker-2", "nvidia-smi", "-q").stdout
    assert f"{uuid}/7" in plugin_log(own, "worker-2").splitlines()[-1]
    assert own.get("d", COMPUTE_DOMAINS)["status"]["nodes"][0]["cliqueID"] == before
    (tmp_path / "bad.yaml").write_text((EXAMPLES / "two-racks.yaml").read_text().replace("worker-3", "worker-9"))
    with pytest.raises(InputError, match=r"bad\.yaml: right: unknown node 'worker-9'"):
        own.cluster.up(topology=tmp_path / "bad.yaml")
    assert own.labels("worker-2")["nvidia.com/gpu.clique"] == f"{uuid}.7"
    own.cluster.up(file=CLUSTER)
    assert own.labels("worker-2")["nvidia.com/gpu.clique"] == before


def test_without_dns_names_workloads_wait_for_one_another():
    gates = {"IMEXDaemonsWithDNSNames": False, "ComputeDomainCliques": False}
    with (
        Cluster(file={"pools": [{"profile": "gb200", "nodes": 2}], "driverGates": gates}) as cluster,
        Space(cluster, "t") as space,
    ):
        space.create(domain("d", 2), member("gives-up", "d", "worker-0"))
        eventually(lambda: domain_state(space, "d") == ("NotReady", {"worker-0": 0}))
        assert space.get("gives-up")["status"]["phase"] == "Pending"
        space.remove("gives-up")
        assert DOMAIN_LABEL not in space.labels("worker-0")
        space.create(member("a", "d", "worker-0"), member("b", "d", "worker-1"))
        space.ready("a")
        space.ready("b")
        assert in_daemon(space, "worker-0", "nvidia-imex-ctl", "-N").endswith("Domain State: UP\n")
        assert not space.list(CLIQUES, "nvidia")
