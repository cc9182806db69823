apiVersion: v2
name: dryrack
description: A simulated NVIDIA driver for nodes that have a real kubelet and no GPU
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
