- id: device-plugin
  config: {namespace_pattern: ".*", name_pattern: "(?!.*(mps-control|feature-discovery|validator)).*(nvidia-device-plugin|dryrack-agent)"}
- id: dra-plugin
  among: dra-nodes
  config: {namespace_pattern: ".*", name_pattern: ".*dra-driver.*-kubelet-plugin"}
- id: imex-daemon
  among: new-domain
  config: {namespace_pattern: ".*", label_selector: resource.nvidia.com/computeDomain}
- id: gfd
  config: {namespace_pattern: ".*", name_pattern: ".*gpu-feature-discovery"}
