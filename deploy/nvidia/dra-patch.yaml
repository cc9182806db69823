# For the DRA driver's kubelet plugin, which reads the kernel's files at fixed paths. Without this, devices lack the
# attributes pcieRoot and numaNode, and a MIG device cannot be prepared.
spec:
  template:
    spec:
      containers:
        - name: gpus
          env:
            - {name: ALT_PROC_DEVICES_PATH, value: /driver-root/proc/devices}
          lifecycle:
            postStart: {exec: {command: [mount, --bind, /driver-root/proc/driver, /proc/driver]}}
          volumeMounts:
            - {name: driver-root, mountPath: /sys/bus/pci, subPath: sys/bus/pci, readOnly: true}
            - {name: driver-root, mountPath: /sys/devices, subPath: sys/devices, readOnly: true}
