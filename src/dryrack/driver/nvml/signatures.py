"""The arguments of the functions that have a model, in the letters of `table.py`. All others are NOT_SUPPORTED."""

_BY_SIGNATURE = {
    "o": "SystemGetCudaDriverVersion SystemGetCudaDriverVersion_v2 UnitGetCount",
    "c": "DeviceGetCount DeviceGetCount_v2",
    "hc": "DeviceGetIndex",
    "hxo": "DeviceGetMigDeviceHandleByIndex",
    "tn": "SystemGetDriverVersion SystemGetNVMLVersion",
    "xo": "DeviceGetHandleByIndex DeviceGetHandleByIndex_v2",
    "kd": "DeviceGetHandleByUUID DeviceGetHandleByPciBusId DeviceGetHandleByPciBusId_v2",
    "htn": "DeviceGetName DeviceGetUUID DeviceGetSerial DeviceGetVbiosVersion",
    "ho": """
        DeviceGetMinorNumber DeviceGetBrand DeviceGetArchitecture DeviceGetModuleId DeviceGetNumaNodeId
        DeviceGetPciInfo DeviceGetPciInfo_v2 DeviceGetPciInfo_v3 DeviceGetPersistenceMode DeviceGetVirtualizationMode
        DeviceGetComputeMode DeviceGetDisplayActive DeviceGetMultiGpuBoard DeviceGetPerformanceState DeviceGetPowerState
        DeviceGetMaxPcieLinkGeneration DeviceGetCurrPcieLinkGeneration DeviceGetMaxPcieLinkWidth
        DeviceGetCurrPcieLinkWidth DeviceGetPcieReplayCounter DeviceGetMemoryInfo DeviceGetBAR1MemoryInfo
        DeviceGetUtilizationRates DeviceGetPowerUsage DeviceGetPowerManagementLimit DeviceGetEnforcedPowerLimit
        DeviceGetPowerManagementDefaultLimit DeviceGetCurrentClocksEventReasons DeviceGetCurrentClocksThrottleReasons
        DeviceGetSupportedClocksEventReasons DeviceGetSupportedClocksThrottleReasons DeviceGetSupportedEventTypes
        DeviceGetGpuFabricInfo DeviceGetMaxMigDeviceCount DeviceIsMigDeviceHandle DeviceGetAttributes_v2
        DeviceGetDeviceHandleFromMigDeviceHandle DeviceGetGpuInstanceId DeviceGetComputeInstanceId GpuInstanceGetInfo
        ComputeInstanceGetInfo_v2 DeviceGetFanSpeed
    """,
    "hoo": """
        DeviceGetCudaComputeCapability DeviceGetMigMode DeviceGetEccMode DeviceGetPowerManagementLimitConstraints
        DeviceGetEncoderUtilization DeviceGetDecoderUtilization
    """,
    "hop": " ".join(
        f"DeviceGet{kind}RunningProcesses{suffix}"
        for kind in ("Compute", "Graphics", "MPSCompute")
        for suffix in ("", "_v2", "_v3")
    ),
    "hoooo": "DeviceGetRemappedRows",
    "hv": (
        "DeviceGetMemoryInfo_v2 DeviceGetGpuFabricInfoV DeviceGetAddressingMode "
        "DeviceGetTemperatureV DeviceGetPciInfoExt"
    ),
    "hio": """
        DeviceGetTemperature DeviceGetTemperatureThreshold DeviceGetClockInfo DeviceGetMaxClockInfo DeviceGetNvLinkState
        DeviceGetNvLinkVersion DeviceGetNvLinkRemotePciInfo_v2 DeviceGetNvLinkRemoteDeviceType
        DeviceGetGpuInstanceById DeviceGetGpuInstanceProfileInfo
        GpuInstanceGetComputeInstanceById DeviceGetTopologyCommonAncestor
    """,
    "hiv": "DeviceGetGpuInstanceProfileInfoV",
    "hiio": "DeviceGetTotalEccErrors GpuInstanceGetComputeInstanceProfileInfo DeviceGetP2PStatus",
    "hiiio": "DeviceGetMemoryErrorCounter",
    "hipo": "DeviceGetGpuInstancePossiblePlacements_v2 DeviceGetGpuInstances GpuInstanceGetComputeInstances",
}
SIGNATURES = {name: signature for signature, names in _BY_SIGNATURE.items() for name in names.split()}
