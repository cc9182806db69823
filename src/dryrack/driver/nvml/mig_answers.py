"""What NVML says about MIG: the profiles, the instances, and each slice as a device."""

from dryrack.driver.nvml.handles import COMPUTE_INSTANCE, GPU_INSTANCE, slice_handle
from dryrack.driver.nvml.signatures import SIGNATURES
from dryrack.driver.nvml.table import (
    INVALID_ARGUMENT,
    NOT_FOUND,
    NOT_SUPPORTED,
    OWN_NODE,
    Table,
    text,
    uint,
    ulong,
    version,
)
from dryrack.driver.view import View, VisibleGpu, capability_nodes
from dryrack.hardware.machine import MigDevice
from dryrack.hardware.mig import COMPUTE_SLICES, MigProfile, mig_profiles

NO_PROCESSES = " ".join(name for name in SIGNATURES if "RunningProcesses" in name)
_COMPUTE_PROFILES = {1: 0, 2: 1, 3: 2, 4: 3, 7: 4}  # by slices


def add_mig(table: Table, view: View, visible: VisibleGpu, handle: int) -> None:
    enabled = visible.gpu.mig_enabled
    table.answer("DeviceGetMaxMigDeviceCount", handle, uint(COMPUTE_SLICES if view.profile.mig else 0))
    if not view.profile.mig:
        return
    table.answer("DeviceGetMigMode", handle, uint(enabled), uint(enabled))
    table.refuse("DeviceGetMigDeviceHandleByIndex DeviceGetGpuInstanceById", handle, NOT_FOUND)
    for profile in mig_profiles(view.profile).values():
        shape = profile.shape
        info = uint(profile.id, 0, shape.compute_slices, shape.max_count) + _engines(profile)
        named = info + uint(0) + ulong(profile.memory) + text(f"MIG {profile.name}", 96)
        tag = version(4 + len(named), 2)
        table.answer("DeviceGetGpuInstanceProfileInfo", handle, info + ulong(profile.memory), key=(shape.nvml_index,))
        table.answer("DeviceGetGpuInstanceProfileInfoV", handle, uint(tag) + named, key=(shape.nvml_index, tag))
        places = b"".join(uint(start, shape.memory_slices) for start in shape.starts)
        table.answer(
            "DeviceGetGpuInstancePossiblePlacements_v2", handle, places, uint(len(shape.starts)), key=(profile.id,)
        )
        instances = [
            slice_handle(visible.gpu, device, GPU_INSTANCE) for device in visible.slices if device.profile == profile
        ]
        if enabled:
            table.answer("DeviceGetGpuInstances", handle, ulong(*instances), uint(len(instances)), key=(profile.id,))
    for index, device in enumerate(visible.slices):
        _add_device(table, view, visible, handle, index, device)
        _add_instances(table, visible, handle, device)


def _add_device(table: Table, view: View, visible: VisibleGpu, parent: int, index: int, device: MigDevice) -> None:
    handle, profile, size = slice_handle(visible.gpu, device), device.profile, device.profile.memory << 20
    table.answer("DeviceGetMigDeviceHandleByIndex", parent, ulong(handle), key=(index,))
    table.answer("DeviceNode", parent, node := text(f"/dev/{capability_nodes(visible.gpu, device)[0]}"), key=(index,))
    table.answer("DeviceNode", handle, node, key=(OWN_NODE,))
    table.answer("DeviceGetHandleByUUID", 0, ulong(handle), key=device.uuid)
    table.refuse("AnyFunction", handle, NOT_SUPPORTED, key=())
    table.refuse("DeviceGetMigMode DeviceGetMinorNumber", handle, INVALID_ARGUMENT)
    table.answer("DeviceIsMigDeviceHandle", handle, uint(1))
    table.answer("DeviceGetDeviceHandleFromMigDeviceHandle Parent", handle, ulong(parent))
    table.answer("DeviceGetUUID", handle, text(device.uuid))
    table.answer("DeviceGetName", handle, text(f"{view.profile.product} MIG {profile.name}"))
    table.answer("DeviceGetIndex", handle, uint(index))
    table.answer("DeviceGetGpuInstanceId", handle, uint(device.placement.instance_id))
    table.answer("DeviceGetComputeInstanceId", handle, uint(0))
    table.answer("DeviceGetBAR1MemoryInfo", handle, ulong(profile.bar1 << 20, profile.bar1 << 20, 0))
    table.answer("DeviceGetMemoryInfo", handle, ulong(size, size, 0))
    table.answer("DeviceGetMemoryInfo_v2", handle, uint(tag := version(40, 2), 0) + ulong(size, 0, size, 0), key=(tag,))
    table.answer(
        "DeviceGetAttributes_v2",
        handle,
        _engines(profile) + uint(profile.shape.compute_slices) * 2 + ulong(profile.memory),
    )
    table.answer(NO_PROCESSES, handle, uint(0), b"")


def _add_instances(table: Table, visible: VisibleGpu, parent: int, device: MigDevice) -> None:
    """Each GPU instance holds one compute instance that fills it."""
    instance, compute = (slice_handle(visible.gpu, device, kind) for kind in (GPU_INSTANCE, COMPUTE_INSTANCE))
    profile, placement, slices = device.profile, device.placement, device.profile.shape.compute_slices
    kind = _COMPUTE_PROFILES[slices]
    table.answer("DeviceGetGpuInstanceById", parent, ulong(instance), key=(placement.instance_id,))
    table.refuse("AnyFunction", instance, NOT_SUPPORTED, key=())
    table.answer(
        "GpuInstanceGetInfo",
        instance,
        ulong(parent) + uint(placement.instance_id, profile.id, placement.start, len(placement.slots)),
    )
    table.refuse("GpuInstanceGetComputeInstanceById", instance, NOT_FOUND)
    table.answer("GpuInstanceGetComputeInstanceById", instance, ulong(compute), key=(0,))
    table.answer("GpuInstanceGetComputeInstances", instance, ulong(compute), uint(1), key=(kind,))
    table.answer(
        "GpuInstanceGetComputeInstanceProfileInfo", instance, uint(kind, slices, 1) + _engines(profile), key=(kind, 0)
    )
    table.answer("ComputeInstanceGetInfo_v2", compute, ulong(parent, instance) + uint(0, kind, 0, slices))


def _engines(profile: MigProfile) -> bytes:
    return uint(
        profile.multiprocessors, profile.copy_engines, profile.decoders, 0, profile.jpeg_engines, profile.ofa_engines
    )
