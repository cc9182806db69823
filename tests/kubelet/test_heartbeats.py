import socket
from contextlib import ExitStack

import pytest
from harness import Space
from webhooks import cluster_wide, mutating_webhook

from dryrack import Cluster
from dryrack.config.cluster_file import MAX_NODES
from dryrack.controlplane.programs import grace_seconds
from dryrack.kubelet.heartbeats import Heartbeats


def period(started_with, now):
    heartbeats = Heartbeats(None, grace_seconds(started_with))
    heartbeats.node_count = now
    return heartbeats.period


@pytest.mark.parametrize("started_with", [1, 501, MAX_NODES])
@pytest.mark.parametrize("now", [1, 500, MAX_NODES])
def test_a_live_node_is_never_given_up(started_with, now):
    assert 10 <= period(started_with, now) <= grace_seconds(started_with) - 20


def test_among_5000_nodes_a_dead_one_is_given_up_within_two_minutes():
    assert grace_seconds(5000) + 5 < 120  # Kubernetes looks every 5 s


@pytest.mark.parametrize("nodes", [5000, 12_500, MAX_NODES])
def test_more_nodes_renew_no_more_leases_a_second(nodes):
    assert nodes / period(nodes, nodes) < 85


def test_renewals_that_the_api_server_holds_up_do_not_hold_up_the_others():
    """A webhook that never answers holds each renewal for ten seconds, so its connections count those under way."""
    with Cluster(profile="h100", nodes=100, without=["stack-pods"]) as cluster, ExitStack() as sockets:
        listener = sockets.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(60)
        address = {"url": f"https://127.0.0.1:{listener.getsockname()[1]}/"}
        webhook = mutating_webhook("slow", address, ["kube-node-lease"], "leases", failurePolicy="Ignore")
        with cluster_wide(Space(cluster, ""), webhook):
            held = []
            for _ in range(100):
                held.append(sockets.enter_context(listener.accept()[0]))
                held = list(filter(is_open, held))
                if len(held) > 32:
                    break
    assert len(held) > 32


def is_open(connection):
    try:
        while connection.recv(65536, socket.MSG_DONTWAIT):
            pass
    except BlockingIOError:
        return True
    return False
