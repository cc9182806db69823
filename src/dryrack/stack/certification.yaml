apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: certifications.nvcre.nvidia.com}
spec:
  group: nvcre.nvidia.com
  scope: Namespaced
  names: {kind: Certification, plural: certifications}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: '.status.conditions[?(@.status=="True")].type'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.status=="True")].reason'}
        - {name: Simulated, type: boolean, jsonPath: .status.simulated}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            # Unknown fields are kept, so that the controller can refuse them by name.
            spec:
              type: object
              required: [target, categories]
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: spec is immutable after creation}
              properties:
                target: {type: object, x-kubernetes-preserve-unknown-fields: true}
                categories:
                  type: array
                  minItems: 1
                  maxItems: 64
                  items:
                    type: object
                    required: [domain, variant]
                    x-kubernetes-preserve-unknown-fields: true
                    properties: {domain: {type: string}, variant: {type: string}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: bandwidthmeasurements.nvcre.nvidia.com}
spec:
  group: nvcre.nvidia.com
  scope: Namespaced
  names: {kind: BandwidthMeasurement, plural: bandwidthmeasurements}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Complete")].reason'}
        - {name: BusBW, type: string, jsonPath: .status.peakBusBW}
        - {name: Simulated, type: boolean, jsonPath: .status.simulated}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
