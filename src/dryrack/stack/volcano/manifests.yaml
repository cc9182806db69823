apiVersion: v1
kind: Namespace
metadata: {name: volcano-system}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: volcano-admission, namespace: volcano-system}
spec:
  selector:
    matchLabels: {app: volcano-admission}
  template:
    spec:
      containers:
        - {name: admission, image: "dryrack.dev/vc-webhook-manager:v1.16", command: [vc-webhook-manager]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: volcano-controllers, namespace: volcano-system}
spec:
  selector:
    matchLabels: {app: volcano-controller}
  template:
    spec:
      containers:
        - {name: volcano-controllers, image: "dryrack.dev/vc-controller-manager:v1.16", command: [vc-controller-manager]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: volcano-scheduler, namespace: volcano-system}
spec:
  selector:
    matchLabels: {app: volcano-scheduler}
  template:
    spec:
      containers:
        - {name: volcano-scheduler, image: "dryrack.dev/vc-scheduler:v1.16", command: [vc-scheduler]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: volcano-admission-service}
webhooks:
  - name: mutatejob.volcano.sh
    clientConfig: {url: "<<url>>/volcano/default-job", caBundle: <<ca_bundle>>}
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
      - {apiGroups: [batch.volcano.sh], apiVersions: [v1alpha1], resources: [jobs], operations: [CREATE]}
  - name: mutatepod.volcano.sh
    clientConfig: {url: "<<url>>/volcano/mark-pod", caBundle: <<ca_bundle>>}
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - {name: asks-for-volcano, expression: "object.spec.schedulerName == 'volcano'"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: volcano-admission-service}
webhooks:
  - name: validatejob.volcano.sh
    clientConfig: {url: "<<url>>/volcano/check-job", caBundle: <<ca_bundle>>}
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
      - {apiGroups: [batch.volcano.sh], apiVersions: [v1alpha1], resources: [jobs], operations: [CREATE, UPDATE]}
  - name: validatepodgroup.volcano.sh
    clientConfig: {url: "<<url>>/volcano/check-pod-group", caBundle: <<ca_bundle>>}
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
      - {apiGroups: [scheduling.volcano.sh], apiVersions: [v1beta1], resources: [podgroups], operations: [CREATE]}
  - name: validatequeue.volcano.sh
    clientConfig: {url: "<<url>>/volcano/check-queue", caBundle: <<ca_bundle>>}
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
      - {apiGroups: [scheduling.volcano.sh], apiVersions: [v1beta1], resources: [queues], operations: ["*"]}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: jobs.batch.volcano.sh}
spec:
  group: batch.volcano.sh
  scope: Namespaced
  names: {kind: Job, plural: jobs, shortNames: [vcjob, vj]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: STATUS, type: string, jsonPath: .status.state.phase}
        - {name: minAvailable, type: integer, jsonPath: .status.minAvailable}
        - {name: RUNNINGS, type: integer, jsonPath: .status.running}
        - {name: AGE, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: QUEUE, type: string, jsonPath: .spec.queue, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              default: {}
              properties:
                queue: {type: string, default: default}
                schedulerName: {type: string, default: volcano}
                priorityClassName: {type: string}
                minAvailable: &count {type: integer, minimum: 0}
                minSuccess: {type: integer, minimum: 1}
                maxRetry: *count
                ttlSecondsAfterFinished: *count
                runningEstimate: {type: string}
                networkTopology: &anything {type: object, x-kubernetes-preserve-unknown-fields: true}
                plugins:
                  type: object
                  additionalProperties: {type: array, items: {type: string}}
                volumes:
                  type: array
                  items:
                    type: object
                    properties: {mountPath: {type: string}, volumeClaimName: {type: string}, volumeClaim: *anything}
                policies: &policies
                  type: array
                  items:
                    type: object
                    properties:
                      action: {type: string}
                      event: {type: string}
                      events: {type: array, items: {type: string}}
                      exitCode: {type: integer}
                      timeout: {type: string, pattern: '^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$'}
                tasks:
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
                      replicas: {type: integer, minimum: 0, default: 0}
                      minAvailable: *count
                      maxRetry: *count
                      policies: *policies
                      topologyPolicy: {type: string}
                      partitionPolicy: *anything
                      template: *anything
                      dependsOn:
                        type: object
                        properties: {name: {type: array, items: {type: string}}, iteration: {type: string}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podgroups.scheduling.volcano.sh}
spec:
  group: scheduling.volcano.sh
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, shortNames: [pg, podgroup-v1beta1]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: STATUS, type: string, jsonPath: .status.phase}
        - {name: minMember, type: integer, jsonPath: .spec.minMember}
        - {name: RUNNINGS, type: integer, jsonPath: .status.running}
        - {name: AGE, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: QUEUE, type: string, jsonPath: .spec.queue, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              default: {}
              properties:
                minMember: {type: integer, minimum: 0, default: 0}
                minTaskMember: {type: object, additionalProperties: {type: integer}}
                queue: {type: string, default: default}
                priorityClassName: {type: string}
                minResources:
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true, pattern: '^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$'}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: queues.scheduling.volcano.sh}
spec:
  group: scheduling.volcano.sh
  scope: Cluster
  names: {kind: Queue, plural: queues, shortNames: [q, queue-v1beta1]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: PARENT, type: string, jsonPath: .spec.parent}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              default: {}
              properties:
                weight: {type: integer, minimum: 1, maximum: 65535, default: 1}
                reclaimable: {type: boolean, default: true}
                priority: {type: integer}
                parent: {type: string}
                dequeueStrategy: {type: string, enum: [traverse, fifo]}
                capability: &amounts
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true, pattern: '^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$'}
                deserved: *amounts
                guarantee: {type: object, properties: {resource: *amounts}}
