# What `dryrack chaos` needs beyond the role in smoke-rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: dryrack-chaos}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [watch, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [watch]}
  - {apiGroups: [resource.nvidia.com], resources: [computedomains], verbs: [list, watch]}
  # For dryrack's own steps.
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [dryrack.dev], resources: [faults], verbs: [list, watch, create, delete]}
