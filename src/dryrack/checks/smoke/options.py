"""The flags of `dryrack smoke`."""

from collections.abc import Sequence
from dataclasses import dataclass

from dryrack.checks.placement import Placement


@dataclass(frozen=True, kw_only=True)
class SmokeOptions(Placement):
    only: Sequence[str] | None = None
    skip: Sequence[str] | None = None
