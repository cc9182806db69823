"""Rack layouts in the format of Mokka's Helm values."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from dryrack.config.schema import fit, fold
from dryrack.config.yaml_file import read_yaml
from dryrack.hardware.machine import ZERO_UUID, Clique
from dryrack.hardware.profile import Record

UNLISTED_CLIQUE = Clique("00000000-0000-0000-0000-000000000001", 0)
_UUID = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\Z"


class TopologyClique(Record, frozen=True, kw_only=True):
    id: Annotated[int, Meta(ge=0, le=2**32 - 1)]
    nodes: tuple[str, ...] = ()


class Domain(Record, frozen=True, kw_only=True):
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?\Z", examples=["rack-1"])]
    uuid: Annotated[str, Meta(pattern=_UUID, examples=["00000000-0000-0000-0000-0000000000a1"])]
    cliques: tuple[TopologyClique, ...] = ()

    def __post_init__(self) -> None:
        if self.uuid == ZERO_UUID:
            raise ValueError("the all-zero uuid means that there is no fabric; choose another")


class Topology(Record, frozen=True, kw_only=True):
    enabled: bool = True
    domains: tuple[Domain, ...] = ()

    def __post_init__(self) -> None:
        self.seats()

    def seats(self) -> dict[str, tuple[str, int, Clique]]:
        """The rack, slot and clique of every listed node."""
        seats: dict[str, tuple[str, int, Clique]] = {}
        for domain in self.domains if self.enabled else ():
            members = [(node.lower(), clique.id) for clique in domain.cliques for node in clique.nodes]
            for slot, (node, clique_id) in enumerate(members):
                if node in seats:
                    raise ValueError(f"node {node!r} is listed twice, in {seats[node][0]} and in {domain.name}")
                seats[node] = (domain.name, slot, Clique(domain.uuid, clique_id))
        return seats


class _HelmValues(Record, frozen=True, kw_only=True):
    topology: Topology


def read_topology(path: Path) -> Topology:
    """Read a values file, whose other keys are the chart's business, or the bare `topology` block."""
    content = read_yaml(path)
    block = (
        {key: value for key, value in content.items() if fold(key) == "topology"} if isinstance(content, dict) else {}
    )
    return fit(block, _HelmValues, str(path)).topology if block else fit(content, Topology, str(path))
