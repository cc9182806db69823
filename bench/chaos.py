"""One device plugin killed on the lab, with the proof that its GPUs came back."""

from harness import OPERATOR, cli

from bench.measure import Result, median_seconds
from dryrack import Cluster

FLAGS = ("--namespace", OPERATOR, "--pod-label", "app=nvidia-device-plugin-daemonset")


def run():
    with Cluster() as lab:
        took = median_seconds(lambda: cli("chaos", "pod-scenarios", *FLAGS, "--name", lab.name, check=True), 5)
    yield Result("the guide's chaos scenario, with its GPU proof", took, "s", 5)
