# For GPU Feature Discovery's DaemonSet, whose chart has no value that mounts a driver root.
spec:
  template:
    spec:
      containers:
        - name: gpu-feature-discovery-ctr
          env:
            - {name: LD_LIBRARY_PATH, value: /dryrack/usr/lib64}
            - {name: GFD_MACHINE_TYPE_FILE, value: /dryrack/sys/class/dmi/id/product_name}
          volumeMounts:
            - {name: dryrack, mountPath: /dryrack, readOnly: true}
            - {name: dryrack, mountPath: /sys/bus/pci, subPath: sys/bus/pci, readOnly: true}
            - {name: dryrack, mountPath: /sys/devices, subPath: sys/devices, readOnly: true}
      volumes:
        - {name: dryrack, hostPath: {path: /var/lib/dryrack/driver, type: Directory}}
