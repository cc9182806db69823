# For the device plugin's DaemonSet, only with MIG: it reads the kernel's files at fixed paths.
spec:
  template:
    spec:
      containers:
        - name: nvidia-device-plugin-ctr
          command: [sh, -c, mount --bind /driver-root/proc/driver /proc/driver && exec nvidia-device-plugin]
          securityContext: {$patch: replace, privileged: true}
