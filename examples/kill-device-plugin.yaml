# A pod scenario in Krkn's format.
- id: two-plugins-at-once
  config:
    namespace_pattern: ^nvidia-gpu-operator$
    label_selector: app=nvidia-device-plugin-daemonset
    kill: 2
    execution: parallel
    krkn_pod_recovery_time: 60
