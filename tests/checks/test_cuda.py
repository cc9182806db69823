import pytest
from harness import container, eventually, pod

from dryrack.kube.resources import NAMESPACES

ONE = {"only": ["cuda"], "node_selector": "kubernetes.io/hostname=hgx-1"}


@pytest.fixture
def relabel(lab):
    """Makes a label lie, which needs GFD out of the way."""

    def relabel(labels):
        lab.label("hgx-1", {"nvidia.com/gpu.deploy.gpu-feature-discovery": "false"})
        eventually(
            lambda: (
                not lab.list(
                    namespace="", labelSelector="app=gpu-feature-discovery", fieldSelector="spec.nodeName=hgx-1"
                )
            )
        )
        lab.label("hgx-1", labels)

    yield relabel
    lab.label("hgx-1", {"nvidia.com/gpu.deploy.gpu-feature-discovery": "true"})
    lab.cluster.up()


def test_it_passes_on_every_node_of_the_lab_and_cleans_up(lab):
    report = lab.cluster.smoke(only=["cuda"])
    assert (report.verdict, report.simulated, report.nodes_tested, report.nodes_expected) == ("pass", True, 8, 8)
    assert not lab.list(namespace="", labelSelector="dryrack.dev/run")
    assert all(
        one["status"]["phase"] == "Terminating" for one in lab.list(NAMESPACES, "", labelSelector="dryrack.dev/run")
    )


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        ({"nvidia.com/gpu.product": "NVIDIA-H200"}, "but the label says NVIDIA-H200"),
        ({"nvidia.com/cuda.driver-version.full": "1.2"}, "the pod saw driver 580.105.08"),
        ({"nvidia.com/gpu.count": "9"}, "the pod saw 8 of 9 GPUs"),
    ],
)
def test_it_fails_and_names_the_node_when_the_pod_sees_something_else(lab, relabel, labels, reason):
    relabel(labels)
    report = lab.cluster.smoke(**ONE)
    assert report.exit_code == 1 and report.failed_nodes[0].name == "hgx-1" and reason in report.failed_nodes[0].reason


def test_busy_gpus_are_inconclusive(lab):
    lab.start(pod("p", container("sleep", "infinity", gpus=1), on="hgx-1"))
    report = lab.cluster.smoke(**ONE)
    assert report.exit_code == 3 and "1 of its 8 GPUs are busy" in report.check("cuda").cause
