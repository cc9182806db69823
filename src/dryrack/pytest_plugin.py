"""The `gpu_cluster` fixture. pytest loads this in every run, so it imports dryrack only when a test asks for it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from dryrack.api import Cluster


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("dryrack_cluster", "the cluster file of the gpu_cluster fixture (default: the lab)")


@pytest.fixture(scope="session")
def gpu_cluster_options(pytestconfig: pytest.Config) -> dict[str, Any]:
    """The keywords for `dryrack.Cluster`. Override this fixture to shape the cluster in Python."""
    file = pytestconfig.getini("dryrack_cluster")
    return {"file": pytestconfig.rootpath / file} if file else {}


@pytest.fixture(scope="session")
def gpu_cluster(gpu_cluster_options: dict[str, Any]) -> Iterator["Cluster"]:
    """A throwaway simulated cluster, shared by the whole test session."""
    from dryrack.api import Cluster

    with Cluster(**gpu_cluster_options) as cluster:
        yield cluster
