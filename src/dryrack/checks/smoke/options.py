"""The flags of `dryrack smoke`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dryrack.checks.nccl.job import NCCL_IMAGE
from dryrack.checks.placement import Placement
from dryrack.config.cluster_file import ClusterSpec
from dryrack.config.shape import read_cluster_file
from dryrack.errors import InputError


@dataclass(frozen=True, kw_only=True)
class SmokeOptions(Placement):
    only: Sequence[str] | None = None
    skip: Sequence[str] | None = None
    expect: str | Path | None = None
    nccl_image: str = NCCL_IMAGE
    nccl_env: Sequence[str] = ()
    rdma_resource: str | None = None
    hca: str | None = None
    min_busbw: float | None = None
    dra_selector: str | None = None
    gang_scheduler: str = "volcano"
    queue: str = "default"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.order()
        for entry in self.nccl_env:
            if not re.match(r"[A-Za-z_]\w*=", entry):
                raise InputError(f"--nccl-env: {entry!r} is not NAME=VALUE")

    def order(self) -> ClusterSpec | None:
        return read_cluster_file(Path(self.expect)) if self.expect else None

    def nccl_variables(self) -> dict[str, str]:
        return dict(entry.split("=", 1) for entry in self.nccl_env)
