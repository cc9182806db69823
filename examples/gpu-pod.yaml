apiVersion: v1
kind: Pod
metadata:
  name: hello-gpu
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:13.0.0-base-ubuntu24.04
      command: [nvidia-smi]
      resources:
        limits: {nvidia.com/gpu: 1}
