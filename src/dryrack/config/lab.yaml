# What `dryrack up` starts when it is given no shape: one of everything.
apiVersion: dryrack.dev/v1alpha1
kind: Cluster
pools:
  - {name: worker, profile: gb200, nodes: 4, nodesPerRack: 2}
  - {name: hgx, profile: h100, nodes: 2}
  - {name: mig, profile: a100-80, nodes: 1, rdma: false, mig: {strategy: single, config: all-1g.10gb}}
  - {name: dra, profile: h100, nodes: 1, allocation: dra}
