"""A machine's GPUs and MIG slices as the devices of a ResourceSlice."""

from collections.abc import Mapping

from dryrack.hardware.machine import Gpu, Machine, MigDevice
from dryrack.kube.objects import Obj, binary_quantity


def named_devices(machine: Machine) -> dict[str, tuple[Gpu, MigDevice | None]]:
    devices: dict[str, tuple[Gpu, MigDevice | None]] = {}
    for gpu in machine.gpus:
        if not gpu.mig_enabled:
            devices[f"gpu-{gpu.minor}"] = (gpu, None)
        for device in gpu.slices:
            spelled = device.profile.name.replace(".", "").replace("+", "-")
            devices[f"gpu-{gpu.minor}-mig-{spelled}-{device.profile.id}-{device.placement.start}"] = (gpu, device)
    return devices


def slice_devices(machine: Machine, broken: Mapping[str, int]) -> list[Obj]:
    """`broken` gives the fatal Xid by GPU. A harmless one has the effect None, which Kubernetes 1.34 cannot store."""
    lost = [{"key": "gpu.nvidia.com/gpu-lost"}] if any(gpu.lost and gpu.uuid in broken for gpu in machine.gpus) else []
    devices = []
    for name, (gpu, device) in named_devices(machine).items():
        xid = [{"key": "gpu.nvidia.com/xid", "value": str(broken[gpu.uuid])}] if gpu.uuid in broken else []
        taints = [taint | {"effect": "NoSchedule"} for taint in (*xid, *lost)]
        devices.append(_device(machine, name, gpu, device) | ({"taints": taints} if taints else {}))
    return devices


def _device(machine: Machine, name: str, gpu: Gpu, device: MigDevice | None) -> Obj:
    profile = machine.profile
    domain, bus, _ = gpu.sysfs_bus_id.split(":")
    texts = {
        "type": "mig" if device else "gpu",
        "uuid": (device or gpu).uuid,
        "productName": profile.product,
        "brand": "Nvidia",
        "architecture": profile.architecture,
        "addressingMode": profile.addressing_mode,
        "resource.kubernetes.io/pciBusID": gpu.sysfs_bus_id,
        "resource.kubernetes.io/pcieRoot": f"pci{domain}:{bus}",
    } | ({"parentUUID": gpu.uuid, "profile": device.profile.name} if device else {})
    versions = {
        "cudaComputeCapability": profile.compute_capability,
        "driverVersion": profile.driver,
        "cudaDriverVersion": profile.cuda,
    }
    attributes: Obj = {key: {"string": text} for key, text in texts.items()}
    attributes |= {key: {"version": _semantic(version)} for key, version in versions.items()}
    attributes["resource.kubernetes.io/numaNode"] = {"int": gpu.numa_node}
    capacity = _slice_capacity(device) if device else {"memory": binary_quantity(profile.memory.total << 20)}
    return {
        "name": name,
        "attributes": attributes,
        "capacity": {key: {"value": str(value)} for key, value in capacity.items()},
    }


def _slice_capacity(device: MigDevice) -> Obj:
    size = device.profile
    return {
        "memory": binary_quantity(size.memory << 20),
        "multiprocessors": size.multiprocessors,
        "copyEngines": size.copy_engines,
        "decoders": size.decoders,
        "encoders": 0,
        "jpegEngines": size.jpeg_engines,
        "ofaEngines": size.ofa_engines,
    } | {f"memorySlice{slot}": 1 for slot in device.placement.slots}


def _semantic(version: str) -> str:
    return ".".join(str(int(part)) for part in [*version.split("."), "0"][:3])
