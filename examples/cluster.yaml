# dryrack up -f examples/cluster.yaml
apiVersion: dryrack.dev/v1alpha1
kind: Cluster
pools:
  - name: rack
    profile: gb200
    nodes: 4
    nodesPerRack: 2
    labels: {team: training}
  - name: sliced
    profile: h100
    mig: {strategy: mixed, config: all-balanced}
  - name: shared
    profile: l40s
    timeSlicing: {replicas: 4}
    taints:
      - {key: inference, effect: NoSchedule}
  - name: custom
    profile: h100-pcie.yaml
images:
  - {match: "*/prometheus*", idle: true}
