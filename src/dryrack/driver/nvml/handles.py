"""Handles are numbers that look like addresses, because Go checks its pointers."""

from dryrack.hardware.machine import Gpu, MigDevice

_BASE = 0x4E56_0000_0000
MIG_DEVICE, GPU_INSTANCE, COMPUTE_INSTANCE = 1, 2, 3


def gpu_handle(gpu: Gpu) -> int:
    """The library takes the last four bits as the GPU's place in an event set."""
    return _BASE | 0x1000_0000 | gpu.minor


def slice_handle(gpu: Gpu, device: MigDevice, kind: int = MIG_DEVICE) -> int:
    return gpu_handle(gpu) | kind << 20 | device.profile.id << 12 | device.placement.instance_id << 4


def as_argument(handle: int) -> int:
    """A second handle is read as an integer."""
    return handle & 0xFFFF_FFFF
