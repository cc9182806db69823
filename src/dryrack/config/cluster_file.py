"""The schema of the cluster file. `shape.py` checks what only the whole can tell."""

import re
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, field

from dryrack.config.driver_gates import DEFAULTS
from dryrack.config.profile_file import as_profile
from dryrack.config.topology import Topology
from dryrack.hardware.machine import LinkLayer
from dryrack.hardware.profile import MAX_GPUS_PER_NODE, Profile, Record

MAX_NODES = 5000
_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DOMAIN = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"

LabelKey = Annotated[str, Meta(pattern=rf"^({_DOMAIN}/)?{_NAME}\Z", examples=["example.com/team"])]
LabelValue = Annotated[str, Meta(pattern=rf"^({_NAME})?\Z", examples=["research"])]
Allocation = Literal["device-plugin", "dra"]
Part = Literal["volcano", "mpi-operator", "dra", "certification", "stack-pods"]


class Rdma(Record, frozen=True, kw_only=True):
    resource: Annotated[str, Meta(pattern=rf"^{_DOMAIN}/{_NAME}\Z", examples=["rdma/ib"])] | None = None
    hca_prefix: Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]{0,15}\Z", examples=["mlx5_"])] = "ibp"
    link_layer: LinkLayer = "infiniband"

    @property
    def resource_name(self) -> str:
        return self.resource or ("rdma/roce" if self.link_layer == "roce" else "rdma/ib")


class Mig(Record, frozen=True, kw_only=True):
    refused_keys: ClassVar = {"dynamic": "dryrack does not simulate dynamic MIG"}

    strategy: Literal["none", "single", "mixed"] = "single"
    config: str | dict[str, int] | None = None  # a layout's name, or each GPU's slices by profile


class TimeSlicing(Record, frozen=True, kw_only=True):
    replicas: Annotated[int, Meta(ge=2, le=128)]
    rename_by_default: bool = False
    fail_requests_greater_than_one: bool = False


class Taint(Record, frozen=True, kw_only=True):
    key: LabelKey
    value: LabelValue = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class Pool(Record, frozen=True, kw_only=True):
    refused_keys: ClassVar = {
        "mps": "dryrack does not simulate MPS; timeSlicing shares a GPU",
        "passthrough": "dryrack does not simulate passthrough",
    }

    name: Annotated[str, Meta(pattern=r"^[a-z]([-a-z0-9]{0,38}[a-z0-9])?\Z", examples=["worker"])] = "worker"
    profile: str | Profile
    nodes: Annotated[int, Meta(ge=0, le=MAX_NODES)] = 1
    nodes_per_rack: Annotated[int, Meta(ge=1, le=MAX_NODES)] | None = None
    gpus_per_node: Annotated[int, Meta(ge=1, le=MAX_GPUS_PER_NODE)] | None = None
    allocation: Allocation = "device-plugin"
    rdma: Rdma | Literal["infiniband", "roce", "true", "false"] | None = None
    labels: dict[LabelKey, LabelValue] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    mig: Mig | None = None
    time_slicing: TimeSlicing | None = None

    @property
    def board(self) -> Profile:
        return as_profile(self.profile)

    @property
    def network(self) -> Rdma | None:
        """The RDMA settings in effect: on by default where the profile has NICs."""
        if isinstance(self.rdma, Rdma):
            return self.rdma
        if self.rdma == "false" or (self.rdma is None and self.board.nics is None):
            return None
        return Rdma(link_layer="roce" if self.rdma == "roce" else "infiniband")


class ImageRule(Record, frozen=True, kw_only=True):
    match: str
    python: str | None = None
    rootfs: str | None = None
    archive: str | None = None
    host: bool = False  # this machine's programs, its MPI included
    idle: bool = False

    def __post_init__(self) -> None:
        if sum(map(bool, (self.python, self.rootfs, self.archive, self.host, self.idle))) != 1:
            raise ValueError("give exactly one of python, rootfs, archive, host and idle")


class ClusterSpec(Record, frozen=True, kw_only=True):
    refused_keys: ClassVar = {
        "helm": "dryrack does not simulate Helm releases; the stack's objects are created directly",
        "imex": "dryrack does not simulate host-managed IMEX",
        "driverversion": "dryrack follows version 0.5 of the DRA driver; the 25.8 object names are not simulated",
    }

    api_version: Literal["dryrack.dev/v1alpha1"] = "dryrack.dev/v1alpha1"
    kind: Literal["Cluster"] = "Cluster"
    pools: tuple[Pool, ...]
    topology: Topology = Topology()
    without: tuple[Part, ...] = ()
    images: tuple[ImageRule, ...] = ()
    feature_gates: dict[str, bool] = field(default_factory=dict)
    driver_gates: dict[str, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for gate in self.feature_gates:
            if not re.fullmatch(r"[A-Za-z0-9]+", gate):
                raise ValueError(f"featureGates: {gate!r} is not the name of a gate")

    @property
    def node_count(self) -> int:
        return sum(pool.nodes for pool in self.pools)

    # Device taints need a gate on each side, and one without the other does nothing; so each turns the other on.
    @property
    def kubernetes_gates(self) -> dict[str, bool]:
        return (
            {"DRADeviceTaints": True} if self.driver_gates.get("NVMLDeviceHealthCheck") else {}
        ) | self.feature_gates

    @property
    def dra_driver_gates(self) -> dict[str, bool]:
        return (
            DEFAULTS | {"NVMLDeviceHealthCheck": self.feature_gates.get("DRADeviceTaints", False)} | self.driver_gates
        )
