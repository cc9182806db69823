"""The simulated kubelet: nodes, pods, volumes, the sandbox, logs and exec."""
