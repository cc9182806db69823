"""Whatever happens in whatever order, the cluster ends with no stuck finalizer, leaked label or shared device."""

import os
import random
import signal

import pytest
from claims import DOMAIN_LABEL, DRA_PLUGIN, assert_nothing_left, domain, domain_state, member
from harness import Space, assert_clean_log, eventually

from dryrack.kube.objects import dig, is_ready, labels_of, name_of, uid_of
from dryrack.kube.resources import CLAIMS, COMPUTE_DOMAINS, NAMESPACES, NODES

CLUSTER = {"pools": [{"profile": "gb200", "nodes": 6, "nodesPerRack": 3}]}
CONTROLLER = "dra-driver-nvidia-gpu-component=controller"


class Story:
    def __init__(self, cluster, seed):
        self.cluster, self.seed, self.dice = cluster, seed, random.Random(seed)
        self.everywhere = Space(cluster, "")
        self.idle_nodes = [f"worker-{index}" for index in range(6)]
        self.live = {}  # namespace: its domain's nodes
        self.count = 0

    def start_domain(self):
        if nodes := self.dice.sample(self.idle_nodes, min(2, len(self.idle_nodes))):
            self.count += 1
            space = Space(self.cluster, f"story-{self.seed}-{self.count}").__enter__()
            pods = [member(node, "d", node) for node in nodes]
            for one in pods:
                one["spec"]["restartPolicy"] = "Always"
            space.create(domain("d", len(nodes)), *pods)
            self.live[space] = nodes
            self.idle_nodes = [node for node in self.idle_nodes if node not in nodes]

    def _end(self, how):
        if self.live:
            space = self.dice.choice(list(self.live))
            self.idle_nodes += self.live.pop(space)
            how(space)

    def delete_domain(self):
        def domain_then_pods(space):
            space.delete("d", COMPUTE_DOMAINS)
            for one in space.list():
                space.delete(name_of(one), grace=self.dice.choice([0, None]))

        self._end(domain_then_pods)

    def delete_namespace(self):
        self._end(lambda space: space.delete(space.namespace, NAMESPACES, ""))

    def kill_stack_pod(self):
        selector = self.dice.choice([DOMAIN_LABEL, DOMAIN_LABEL, DRA_PLUGIN, CONTROLLER])
        grace, pick = self.dice.choice([0, None]), self.dice.random()
        if pods := self.everywhere.list(namespace="nvidia", labelSelector=selector):
            self.everywhere.delete(name_of(pods[int(pick * len(pods))]), namespace="nvidia", grace=grace)

    def restart_dryrack(self):
        os.kill(self.cluster.status()["processes"]["supervisor"], signal.SIGKILL)
        self.cluster.up()

    def has_converged(self):
        expected = {
            node: uid_of(space.get("d", COMPUTE_DOMAINS)) for space, nodes in self.live.items() for node in nodes
        }
        labelled = self.everywhere.list(NODES, labelSelector=DOMAIN_LABEL)
        assert {name_of(node): labels_of(node)[DOMAIN_LABEL] for node in labelled} == expected
        assert {uid_of(one) for one in self.everywhere.list(COMPUTE_DOMAINS)} == set(expected.values())
        for space, nodes in self.live.items():
            state, indices = domain_state(space, "d")
            assert (state, sorted(indices)) == ("Ready", sorted(nodes)) and all(map(is_ready, space.list()))
        results = [
            r
            for one in self.everywhere.list(CLAIMS)
            for r in dig(one, "status", "allocation", "devices", "results", default=())
        ]
        assert sorted((r["pool"], r["device"]) for r in results) == sorted(
            (n, d) for n in expected for d in ("channel-0", "daemon-0")
        )
        return True


@pytest.mark.parametrize("seed", range(int(os.environ.get("DRYRACK_TEST_STORIES", 3))))
def test_random_disruptions_converge(own_cluster, seed):
    story = Story(own_cluster, seed)
    steps = [story.start_domain] * 5 + [story.kill_stack_pod] * 5 + [story.delete_domain] * 2
    steps += [story.delete_namespace, story.restart_dryrack]
    story.dice.shuffle(steps)
    for step in (story.start_domain, *steps):
        step()
    eventually(story.has_converged, timeout=100)
    while story.live:
        story.delete_domain()
    assert_nothing_left(story.everywhere)
    assert_clean_log(own_cluster)
