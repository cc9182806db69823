# For NVIDIA's nvidia-device-plugin chart. The nodes need CDI enabled, and the container toolkit's hook at this path.
nvidiaDriverRoot: /var/lib/dryrack/driver
deviceListStrategy: cdi-cri
deviceDiscoveryStrategy: nvml
cdi: {nvidiaHookPath: /usr/bin/nvidia-cdi-hook}
