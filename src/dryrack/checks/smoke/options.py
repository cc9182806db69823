"""The flags of `dryrack smoke`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dryrack.checks.nccl.options import NcclOptions
from dryrack.config.cluster_file import ClusterSpec
from dryrack.config.shape import read_cluster_file


@dataclass(frozen=True, kw_only=True)
class SmokeOptions(NcclOptions):
    only: Sequence[str] | None = None
    skip: Sequence[str] | None = None
    expect: str | Path | None = None
    min_busbw: float | None = None
    dra_selector: str | None = None
    gang_scheduler: str = "volcano"
    queue: str = "default"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.order()

    def order(self) -> ClusterSpec | None:
        return read_cluster_file(Path(self.expect)) if self.expect else None
