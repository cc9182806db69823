# Ends the agents first, while they still have the right to take their labels off the nodes.
apiVersion: batch/v1
kind: Job
metadata:
  name: withdraw-{{ include "dryrack.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    spec:
      {{- include "dryrack.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: withdraw
          {{- include "dryrack.container" . | nindent 10 }}
          args: [driver, withdraw, "--release={{ .Release.Namespace }}/{{ include "dryrack.name" . }}"]
