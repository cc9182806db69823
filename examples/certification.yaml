apiVersion: nvcre.nvidia.com/v1alpha1
kind: Certification
metadata:
  name: acceptance
spec:
  target:
    nodeSelector:
      nvidia.com/gpu.product: NVIDIA-GB200
  testScale: intra-rack
  categories:
    - domain: communication
      variant: nccl-all-reduce
      options:
        thresholds:
          busBandwidthGBps: value >= 700
    - domain: communication
      variant: nccl-alltoall
