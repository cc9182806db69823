apiVersion: v1
kind: Namespace
metadata: {name: mpi-operator}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: mpi-operator, namespace: mpi-operator}
spec:
  selector:
    matchLabels: {app: mpi-operator}
  template:
    spec:
      containers:
        - {name: mpi-operator, image: "dryrack.dev/mpi-operator:v0.8", command: [mpi-operator]}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: mpijobs.kubeflow.org}
spec:
  group: kubeflow.org
  scope: Namespaced
  names: {kind: MPIJob, plural: mpijobs}
  versions:
    - name: v2beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [mpiReplicaSpecs]
              properties:
                slotsPerWorker: {type: integer, default: 1}
                sshAuthMountPath: {type: string, default: /root/.ssh}
                mpiImplementation: {type: string, enum: [OpenMPI, Intel, MPICH], default: OpenMPI}
                launcherCreationPolicy: {type: string, default: AtStartup}
                runLauncherAsWorker: {type: boolean, default: false}
                mpiReplicaSpecs:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      replicas: {type: integer}
                      restartPolicy: {type: string}
                      template: {type: object, x-kubernetes-preserve-unknown-fields: true}
                runPolicy:
                  type: object
                  default: {}
                  properties:
                    cleanPodPolicy: {type: string}
                    backoffLimit: {type: integer}
                    activeDeadlineSeconds: {type: integer}
                    ttlSecondsAfterFinished: {type: integer}
                    suspend: {type: boolean, default: false}
                    managedBy: {type: string}
                    schedulingPolicy:
                      type: object
                      properties:
                        minAvailable: {type: integer}
                        queue: {type: string}
                        priorityClass: {type: string}
                        scheduleTimeoutSeconds: {type: integer}
                        minResources: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
