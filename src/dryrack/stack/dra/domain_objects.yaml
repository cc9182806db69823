# What the controller makes for each ComputeDomain, in this order.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: computedomain-daemon-<<uid>>
  namespace: nvidia
  finalizers: [resource.nvidia.com/computeDomain]
  labels: {resource.nvidia.com/computeDomain: <<uid>>, resource.nvidia.com/computeDomainTarget: Daemon}
spec:
  spec:
    devices:
      requests:
        - name: daemon
          exactly: {deviceClassName: compute-domain-daemon.nvidia.com}
      config:
        - requests: [daemon]
          opaque:
            driver: compute-domain.nvidia.com
            parameters: {apiVersion: resource.nvidia.com/v1beta1, kind: ComputeDomainDaemonConfig, domainID: <<uid>>}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: computedomain-daemon-<<uid>>
  namespace: nvidia
  finalizers: [resource.nvidia.com/computeDomain]
spec:
  selector:
    matchLabels: {resource.nvidia.com/computeDomain: <<uid>>}
  template:
    spec:
      serviceAccountName: compute-domain-daemon-service-account
      nodeSelector: {resource.nvidia.com/computeDomain: <<uid>>}
      resourceClaims:
        - {name: compute-domain-daemon, resourceClaimTemplateName: computedomain-daemon-<<uid>>}
      containers:
        - name: compute-domain-daemon
          image: dryrack.dev/dra-driver-nvidia-gpu:v0.5.0
          command: [compute-domain-daemon, -v, $(LOG_VERBOSITY), run]
          env:
            - {name: LOG_VERBOSITY, value: "4"}
            - {name: MAX_NODES_PER_IMEX_DOMAIN, value: "18"}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          resources:
            claims: [{name: compute-domain-daemon}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: <<template>>
  namespace: <<namespace>>
  finalizers: [resource.nvidia.com/computeDomain]
  labels: {resource.nvidia.com/computeDomain: <<uid>>, resource.nvidia.com/computeDomainTarget: Workload}
spec:
  spec:
    devices:
      requests:
        - name: channel
          exactly: {deviceClassName: compute-domain-default-channel.nvidia.com}
      config:
        - requests: [channel]
          opaque:
            driver: compute-domain.nvidia.com
            parameters:
              apiVersion: resource.nvidia.com/v1beta1
              kind: ComputeDomainChannelConfig
              domainID: <<uid>>
              allocationMode: <<mode>>
