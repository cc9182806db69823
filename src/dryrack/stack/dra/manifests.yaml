apiVersion: v1
kind: Namespace
metadata: {name: nvidia}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: compute-domain-daemon-service-account, namespace: nvidia}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: dra-driver-nvidia-gpu-kubelet-plugin, namespace: nvidia}
spec:
  selector:
    matchLabels: {dra-driver-nvidia-gpu-component: kubelet-plugin}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dra-driver-nvidia-gpu, app.kubernetes.io/instance: nvidia-dra-driver}
    spec:
      nodeSelector: {nvidia.com/gpu.present: "true"}
      initContainers:
        - {name: init-container, image: "dryrack.dev/dra-driver-nvidia-gpu:v0.5.0", command: [nvidia-validator]}
      containers:
        - name: compute-domains
          image: dryrack.dev/dra-driver-nvidia-gpu:v0.5.0
          command: [compute-domain-kubelet-plugin]
        - name: gpus
          image: dryrack.dev/dra-driver-nvidia-gpu:v0.5.0
          command: [gpu-kubelet-plugin]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dra-driver-nvidia-gpu-controller, namespace: nvidia}
spec:
  selector:
    matchLabels: {dra-driver-nvidia-gpu-component: controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dra-driver-nvidia-gpu, app.kubernetes.io/instance: nvidia-dra-driver}
    spec:
      containers:
        - name: compute-domain
          image: dryrack.dev/dra-driver-nvidia-gpu:v0.5.0
          command: [compute-domain-controller]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  extendedResourceName: nvidia.com/gpu  # dropped unless the gate DRAExtendedResource is on
  selectors:
    - cel:
        expression: >-
          device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig.nvidia.com}
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig'
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: vfio.gpu.nvidia.com}
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'vfio'
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: compute-domain-default-channel.nvidia.com}
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == 'compute-domain.nvidia.com' && device.attributes['compute-domain.nvidia.com'].type == 'channel'
          && device.attributes['compute-domain.nvidia.com'].id == 0
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: compute-domain-daemon.nvidia.com}
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == 'compute-domain.nvidia.com' && device.attributes['compute-domain.nvidia.com'].type == 'daemon'
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: computedomains.resource.nvidia.com}
spec:
  group: resource.nvidia.com
  scope: Namespaced
  names: {kind: ComputeDomain, plural: computedomains}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          description: A group of pods on several nodes that may share GPU memory over NVLink.
          properties:
            spec:
              type: object
              required: [channel]
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: A computeDomain.spec is immutable}
              properties:
                numNodes:
                  type: integer
                  default: 0
                  minimum: 0
                  description: How many nodes make the domain Ready. It reserves and limits nothing.
                channel:
                  type: object
                  required: [resourceClaimTemplate]
                  properties:
                    allocationMode: {type: string, enum: [All, Single], default: Single}
                    resourceClaimTemplate:
                      type: object
                      required: [name]
                      properties:
                        name: {type: string}
            status:
              type: object
              required: [status]
              properties:
                status: {type: string, enum: [Ready, NotReady], default: NotReady}
                nodes:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, ipAddress, cliqueID]
                    properties:
                      name: {type: string}
                      ipAddress: {type: string}
                      cliqueID: {type: string}
                      index: {type: integer}
                      status: {type: string, enum: [Ready, NotReady], default: NotReady}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: computedomaincliques.resource.nvidia.com}
spec:
  group: resource.nvidia.com
  scope: Namespaced
  names: {kind: ComputeDomainClique, plural: computedomaincliques}
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: The IMEX daemons of one ComputeDomain in one NVLink clique.
          properties:
            daemons:
              type: array
              x-kubernetes-list-type: map
              x-kubernetes-list-map-keys: [nodeName]
              items:
                type: object
                required: [nodeName, ipAddress, cliqueID]
                properties:
                  nodeName: {type: string}
                  ipAddress: {type: string}
                  cliqueID: {type: string}
                  index: {type: integer}
                  status: {type: string, enum: [Ready, NotReady], default: NotReady}
