# Two pods in one rack, each with an IMEX channel.
apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata:
  name: trainers
spec:
  numNodes: 2
  channel:
    resourceClaimTemplate: {name: trainers-channel}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainers
spec:
  replicas: 2
  selector:
    matchLabels: {app: trainers}
  template:
    metadata:
      labels: {app: trainers}
    spec:
      affinity:
        podAffinity:  # the scheduler knows nothing of cliques unless it is told
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: nvidia.com/gpu.clique
              labelSelector:
                matchLabels: {app: trainers}
      resourceClaims:
        - {name: channel, resourceClaimTemplateName: trainers-channel}
      containers:
        - name: main
          image: nvcr.io/nvidia/pytorch:25.06-py3
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 4}
            claims: [{name: channel}]
