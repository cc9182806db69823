# The host and the GPU count are typical values.
name: t4
product: Tesla T4
architecture: Turing
computeCapability: "7.5"
multiprocessors: 40
gpusPerNode: 4
driver: "595.91.07"
cuda: "13.2"
vbios: "90.04.96.00.02"
addressingMode: "HMM"
idleTemperature: 33
memory: {total: 15360, reserved: 448, bar1: 256}
pci:
  deviceId: "1EB810DE"
  subsystemId: "12A210DE"
  generation: 3
  busIds:
    - "00000000:00:1E.0"
power: {limit: 70, minimum: 60, idle: 34}
clocks: {sm: 1590, idleSm: 1590, memory: 5001}
host: {arch: amd64, cpus: 48, memory: 192Gi, machine: PCIe Server}
