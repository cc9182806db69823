# Faults of this format version. They must keep applying: never edit them.
apiVersion: dryrack.dev/v1alpha1
kind: Fault
metadata: {name: broken-gpu}
spec: {kind: xid, node: hgx-1, gpu: 3, code: 48, for: 1h}
---
apiVersion: dryrack.dev/v1alpha1
kind: Fault
metadata: {name: slow-nic}
spec: {kind: nic-slow, selector: dryrack.dev/pool=hgx, nic: 2, factor: 0.25}
---
apiVersion: dryrack.dev/v1alpha1
kind: Fault
metadata: {name: whole-rack}
spec: {kind: gpudirect-off, rack: rack-rack-0}
