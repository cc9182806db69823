apiVersion: apps/v1
kind: DaemonSet
metadata: {name: rdma-shared-dp-ds, namespace: kube-system}
spec:
  selector:
    matchLabels: {name: rdma-shared-dp-ds}
  template:
    spec:
      nodeSelector: {feature.node.kubernetes.io/pci-15b3.present: "true"}
      containers:
        - {name: k8s-rdma-shared-dp-ds, image: "dryrack.dev/k8s-rdma-shared-dev-plugin:v1", command: [k8s-rdma-shared-dp]}
---
apiVersion: v1
kind: Namespace
metadata: {name: kube-system}
