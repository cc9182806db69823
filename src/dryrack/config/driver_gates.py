"""The feature gates of NVIDIA's DRA driver, and which of them the simulated driver has."""

from collections.abc import Mapping

from dryrack.errors import InputError, choose

DEFAULTS = {
    "IMEXDaemonsWithDNSNames": True,
    "ComputeDomainCliques": True,
    "CrashOnNVLinkFabricErrors": True,
    "TimeSlicingSettings": False,
    "NVMLDeviceHealthCheck": False,
}
NOT_SIMULATED = {
    "MPSSupport": "MPS",
    "DynamicMIG": "dynamic MIG",
    "PassthroughSupport": "passthrough",
    "HostManagedIMEXDaemon": "host-managed IMEX",
    "DeviceMetadata": "device metadata",
    "DRAListTypeAttributes": "list-type attributes",
    "FabricManagerPartitioning": "Fabric Manager partitioning",
    "ConsumableShares": "consumable shares",
}


def checked_gates(given: Mapping[str, bool]) -> dict[str, bool]:
    """The gates under their proper names, or an error for one that would have no effect."""
    gates = {choose("gate", name, [*DEFAULTS, *NOT_SIMULATED]): value for name, value in given.items()}
    for name, feature in NOT_SIMULATED.items():
        if gates.get(name):
            raise InputError(f"{name}: dryrack does not simulate {feature}")
    effective = DEFAULTS | gates
    if effective["ComputeDomainCliques"] and not effective["IMEXDaemonsWithDNSNames"]:
        raise InputError("ComputeDomainCliques needs IMEXDaemonsWithDNSNames; turn both off or both on")
    return gates
