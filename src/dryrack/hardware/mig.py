"""MIG geometry: which slices a board offers, where they may sit, and what the named layouts mean."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from msgspec import Struct

from dryrack.hardware.profile import MigSize, Profile

MEDIA_EXTENSION_ID = 20
COMPUTE_SLICES = 7
MEMORY_SLICES = 8

# The names of one GPU's slices; None while MIG mode is off.
GpuLayout = tuple[str, ...] | None
Layout = tuple[GpuLayout, ...]


class LayoutError(ValueError):
    """The board cannot hold the slices."""


class Shape(NamedTuple):
    nvml_index: int
    compute_slices: int
    memory_slices: int
    max_count: int
    starts: tuple[int, ...]


# The same on every MIG board, keyed by the id that nvidia-smi prints.
SHAPES = {
    19: Shape(0, 1, 1, 7, (0, 1, 2, 3, 4, 5, 6)),
    MEDIA_EXTENSION_ID: Shape(7, 1, 1, 1, (0, 1, 2, 3, 4, 5, 6)),
    15: Shape(9, 1, 2, 4, (0, 2, 4, 6)),
    14: Shape(1, 2, 2, 3, (0, 2, 4)),
    9: Shape(2, 3, 4, 2, (0, 4)),
    5: Shape(3, 4, 4, 1, (0,)),
    0: Shape(4, 7, 8, 1, (0,)),
}


class MigProfile(Struct, frozen=True):
    name: str
    id: int
    shape: Shape
    memory: int
    bar1: int
    multiprocessors: int
    copy_engines: int
    decoders: int
    jpeg_engines: int
    ofa_engines: int

    @property
    def label(self) -> str:
        """The name as labels, resources and layouts spell it."""
        return self.name.replace("+", ".")


class Placement(Struct, frozen=True):
    profile: MigProfile
    start: int

    @property
    def slots(self) -> range:
        return range(self.start, self.start + self.profile.shape.memory_slices)

    @property
    def instance_id(self) -> int:
        """The driver numbers instances like the nodes of a binary tree over the memory slots."""
        size = self.profile.shape.memory_slices
        return MEMORY_SLICES // size - 1 + self.start // size


@cache
def mig_profiles(board: Profile) -> dict[str, MigProfile]:
    profiles = []
    for size in board.mig:
        profiles.append(_mig_profile(board, size, size.name, size.id))
        if size.id == 19:
            profiles.append(_mig_profile(board, size, f"{size.name}+me", MEDIA_EXTENSION_ID))
    return {profile.name: profile for profile in profiles}


def _mig_profile(board: Profile, size: MigSize, name: str, shape_id: int) -> MigProfile:
    has_media_engines = int(shape_id in (MEDIA_EXTENSION_ID, 0))
    decoders = max(size.decoders, has_media_engines)
    return MigProfile(
        name=name,
        id=shape_id,
        shape=SHAPES[shape_id],
        memory=size.memory,
        bar1=board.memory.bar1 * SHAPES[shape_id].memory_slices // MEMORY_SLICES - 1,
        multiprocessors=size.multiprocessors,
        copy_engines=size.copy_engines,
        decoders=decoders,
        jpeg_engines=has_media_engines if board.architecture == "Ampere" else decoders,
        ofa_engines=has_media_engines,
    )


@cache
def place(board: Profile, names: tuple[str, ...]) -> tuple[Placement, ...]:
    """Find a slot for each named slice of one GPU."""
    offered = mig_profiles(board)
    for name in names:
        if name not in offered:
            raise LayoutError(f"{board.product} has no MIG profile {name}; it has {', '.join(offered) or 'none'}")
    wanted = sorted((offered[name] for name in names), key=lambda profile: profile.shape[1:3], reverse=True)
    within_limits = sum(profile.shape.compute_slices for profile in wanted) <= COMPUTE_SLICES and all(
        names.count(profile.name) <= profile.shape.max_count for profile in wanted
    )
    found = next(_arrangements(wanted, frozenset()), None) if within_limits else None
    if found is None:
        counts = " + ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
        raise LayoutError(f"{counts} does not fit on one {board.product}")
    return tuple(sorted(found, key=lambda placement: placement.instance_id))


def _arrangements(wanted: Sequence[MigProfile], taken: frozenset[int]) -> Iterator[tuple[Placement, ...]]:
    if not wanted:
        yield ()
        return
    for start in wanted[0].shape.starts:
        first = Placement(wanted[0], start)
        if taken.isdisjoint(first.slots):
            yield from ((first, *rest) for rest in _arrangements(wanted[1:], taken.union(first.slots)))


def slice_names(counts: Mapping[str, int]) -> tuple[str, ...]:
    """Spell out a mapping of profile to count."""
    if any(not 0 <= count <= COMPUTE_SLICES for count in counts.values()):
        raise LayoutError(f"a GPU holds 0 to {COMPUTE_SLICES} slices of a profile")
    return tuple(sorted(name for name, count in counts.items() for _ in range(count)))


def named_layouts(board: Profile) -> dict[str, GpuLayout]:
    """The layouts that the MIG manager generates for a board."""
    layouts: dict[str, GpuLayout] = {"all-disabled": None}
    if not board.mig:
        return layouts
    layouts["all-enabled"] = ()
    for profile in mig_profiles(board).values():
        layouts[f"all-{profile.label}"] = (profile.name,) * profile.shape.max_count
    by_id = {size.id: size.name for size in board.mig}
    if {19, 14, 9} <= by_id.keys():
        layouts["all-balanced"] = slice_names({by_id[19]: 2, by_id[14]: 1, by_id[9]: 1})
    return layouts
