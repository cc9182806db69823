# For NVIDIA's dra-driver-nvidia-gpu chart. The container runtime must have CDI enabled.
nvidiaDriverRoot: /var/lib/dryrack/driver
altProcDevices: /var/lib/dryrack/driver/proc/devices
gpuResourcesEnabledOverride: true
