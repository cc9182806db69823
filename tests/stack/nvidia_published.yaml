# What NVIDIA's own GFD (1b826ac) and DRA driver (9593204) published for the node worker-0, from a staged tree.
gb200:
  deviceCount: 4
  firstDevice:
    attributes:
      addressingMode: {string: ATS}
      architecture: {string: Blackwell}
      brand: {string: Nvidia}
      cudaComputeCapability: {version: 10.0.0}
      cudaDriverVersion: {version: 13.0.0}
      driverVersion: {version: 580.173.2}
      productName: {string: NVIDIA GB200}
      resource.kubernetes.io/numaNode: {int: 0}
      resource.kubernetes.io/pciBusID: {string: '0000:29:00.0'}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:29'}
      type: {string: gpu}
      uuid: {string: GPU-5e0826aa-983c-4604-af5b-24bfc0e232ad}
    capacity:
      memory: {value: 189471Mi}
    name: gpu-0
  labels: {nvidia.com/cuda.driver-version.full: 580.173.02, nvidia.com/cuda.driver-version.major: '580', nvidia.com/cuda.driver-version.minor: '173',
    nvidia.com/cuda.driver-version.revision: '02', nvidia.com/cuda.driver.major: '580', nvidia.com/cuda.driver.minor: '173',
    nvidia.com/cuda.driver.rev: '02', nvidia.com/cuda.runtime-version.full: '13.0', nvidia.com/cuda.runtime-version.major: '13',
    nvidia.com/cuda.runtime-version.minor: '0', nvidia.com/cuda.runtime.major: '13', nvidia.com/cuda.runtime.minor: '0',
    nvidia.com/gpu.clique: 00000000-0000-0000-0000-0000000000a1.7, nvidia.com/gpu.compute.major: '10', nvidia.com/gpu.compute.minor: '0',
    nvidia.com/gpu.count: '4', nvidia.com/gpu.family: blackwell, nvidia.com/gpu.machine: GB200-NVL, nvidia.com/gpu.memory: '189471',
    nvidia.com/gpu.mode: compute, nvidia.com/gpu.product: NVIDIA-GB200, nvidia.com/gpu.replicas: '1', nvidia.com/gpu.sharing-strategy: none,
    nvidia.com/mig.capable: 'true', nvidia.com/mig.strategy: single, nvidia.com/mps.capable: 'false', nvidia.com/vgpu.present: 'false'}
h100:
  deviceCount: 8
  firstDevice:
    attributes:
      addressingMode: {string: HMM}
      architecture: {string: Hopper}
      brand: {string: Nvidia}
      cudaComputeCapability: {version: 9.0.0}
      cudaDriverVersion: {version: 13.0.0}
      driverVersion: {version: 580.105.8}
      productName: {string: NVIDIA H100 80GB HBM3}
      resource.kubernetes.io/numaNode: {int: 0}
      resource.kubernetes.io/pciBusID: {string: '0000:53:00.0'}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:53'}
      type: {string: gpu}
      uuid: {string: GPU-794eeaef-9821-4c05-ba31-0d88c3bb3fe8}
    capacity:
      memory: {value: 81559Mi}
    name: gpu-0
  labels: {nvidia.com/cuda.driver-version.full: 580.105.08, nvidia.com/cuda.driver-version.major: '580', nvidia.com/cuda.driver-version.minor: '105',
    nvidia.com/cuda.driver-version.revision: 08, nvidia.com/cuda.driver.major: '580', nvidia.com/cuda.driver.minor: '105',
    nvidia.com/cuda.driver.rev: 08, nvidia.com/cuda.runtime-version.full: '13.0', nvidia.com/cuda.runtime-version.major: '13',
    nvidia.com/cuda.runtime-version.minor: '0', nvidia.com/cuda.runtime.major: '13', nvidia.com/cuda.runtime.minor: '0',
    nvidia.com/gpu.compute.major: '9', nvidia.com/gpu.compute.minor: '0', nvidia.com/gpu.count: '8', nvidia.com/gpu.family: hopper,
    nvidia.com/gpu.machine: HGX-H100, nvidia.com/gpu.memory: '81559', nvidia.com/gpu.mode: compute, nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3,
    nvidia.com/gpu.replicas: '1', nvidia.com/gpu.sharing-strategy: none, nvidia.com/mig.capable: 'true', nvidia.com/mig.strategy: single,
    nvidia.com/mps.capable: 'false', nvidia.com/vgpu.present: 'false'}
mig:
  deviceCount: 56
  firstDevice:
    attributes:
      addressingMode: {string: HMM}
      architecture: {string: Ampere}
      brand: {string: Nvidia}
      cudaComputeCapability: {version: 8.0.0}
      cudaDriverVersion: {version: 12.8.0}
      driverVersion: {version: 570.148.8}
      parentUUID: {string: GPU-0cfbedef-e11c-465b-8d7f-8da5a7a35112}
      productName: {string: NVIDIA A100-SXM4-80GB}
      profile: {string: 1g.10gb}
      resource.kubernetes.io/numaNode: {int: 0}
      resource.kubernetes.io/pciBusID: {string: '0000:07:00.0'}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:07'}
      type: {string: mig}
      uuid: {string: MIG-547baca9-3b78-4bba-90d6-eee18b17f207}
    capacity:
      copyEngines: {value: '1'}
      decoders: {value: '0'}
      encoders: {value: '0'}
      jpegEngines: {value: '0'}
      memory: {value: 9728Mi}
      memorySlice0: {value: '1'}
      multiprocessors: {value: '14'}
      ofaEngines: {value: '0'}
    name: gpu-0-mig-1g10gb-19-0
  labels: {nvidia.com/cuda.driver-version.full: 570.148.08, nvidia.com/cuda.driver-version.major: '570', nvidia.com/cuda.driver-version.minor: '148',
    nvidia.com/cuda.driver-version.revision: 08, nvidia.com/cuda.driver.major: '570', nvidia.com/cuda.driver.minor: '148',
    nvidia.com/cuda.driver.rev: 08, nvidia.com/cuda.runtime-version.full: '12.8', nvidia.com/cuda.runtime-version.major: '12',
    nvidia.com/cuda.runtime-version.minor: '8', nvidia.com/cuda.runtime.major: '12', nvidia.com/cuda.runtime.minor: '8',
    nvidia.com/gpu.compute.major: '8', nvidia.com/gpu.compute.minor: '0', nvidia.com/gpu.count: '56', nvidia.com/gpu.engines.copy: '1',
    nvidia.com/gpu.engines.decoder: '0', nvidia.com/gpu.engines.encoder: '0', nvidia.com/gpu.engines.jpeg: '0', nvidia.com/gpu.engines.ofa: '0',
    nvidia.com/gpu.family: ampere, nvidia.com/gpu.machine: HGX-A100, nvidia.com/gpu.memory: '9728', nvidia.com/gpu.mode: compute,
    nvidia.com/gpu.multiprocessors: '14', nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB-MIG-1g.10gb, nvidia.com/gpu.replicas: '1',
    nvidia.com/gpu.sharing-strategy: none, nvidia.com/gpu.slices.ci: '1', nvidia.com/gpu.slices.gi: '1', nvidia.com/mig.capable: 'true',
    nvidia.com/mig.strategy: single, nvidia.com/mps.capable: 'false', nvidia.com/vgpu.present: 'false'}
