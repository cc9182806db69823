# Every key of this format version. It must keep opening: never edit it.
apiVersion: dryrack.dev/v1alpha1
kind: Cluster
pools:
  - name: worker
    profile: gb200
    nodes: 4
    nodesPerRack: 2
    gpusPerNode: 4
    allocation: device-plugin
    rdma: {resource: rdma/ib, hcaPrefix: mlx5_, linkLayer: infiniband}
    labels: {team: training}
    taints: [{key: reserved, value: "yes", effect: NoSchedule}]
  - {name: mig, profile: a100-80, rdma: false, mig: {strategy: mixed, config: {3g.40gb: 2}}}
  - name: shared
    profile: l40s
    timeSlicing: {replicas: 4, renameByDefault: true, failRequestsGreaterThanOne: true}
  - {name: dra, profile: h100, allocation: dra, rdma: roce, mig: {config: all-disabled}}
topology:
  enabled: true
  domains:
    - {name: one, uuid: 00000000-0000-0000-0000-000000000011, cliques: [{id: 3, nodes: [worker-0, worker-1]}]}
without: [volcano]
images:
  - {match: "*/proxy*", idle: true}
featureGates: {DRADeviceTaints: true}
driverGates: {NVMLDeviceHealthCheck: true}
