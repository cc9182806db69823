# For NVIDIA's nvidia-device-plugin chart. The container runtime must have CDI enabled.
nvidiaDriverRoot: /var/lib/dryrack/driver
deviceListStrategy: cdi-cri
deviceDiscoveryStrategy: nvml
