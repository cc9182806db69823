# The host and the GPU count are typical values.
name: l40s
product: NVIDIA L40S
architecture: Ada Lovelace
computeCapability: "8.9"
multiprocessors: 142
gpusPerNode: 8
driver: "595.91.07"
cuda: "13.2"
vbios: "95.02.66.00.15"
addressingMode: "HMM"
idleTemperature: 29
memory: {total: 46068, reserved: 609, bar1: 65536}
pci:
  deviceId: "26B910DE"
  subsystemId: "185110DE"
  generation: 4
  busIds:
    - "00000000:30:00.0"
power: {limit: 350, minimum: 100, idle: 66}
clocks: {sm: 2520, idleSm: 2040, memory: 9001}
host: {arch: amd64, cpus: 192, memory: 1536Gi, machine: PCIe Server}
