# dryrack's own steps. To test a remediation operator, add `cordoned: true` to the first expectation.
- apiVersion: dryrack.dev/v1alpha1
  id: a-fatal-xid-costs-one-gpu
  steps:
    - fault: {kind: xid, node: hgx-0, gpu: 3, code: 48, for: 5m}
    - expect: {node: hgx-0, allocatable: {nvidia.com/gpu: 7}, within: 30s}
    - clear: true
    - expect: {node: hgx-0, allocatable: {nvidia.com/gpu: 8}, cordoned: false, within: 30s}
