apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "dryrack.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dryrack.labels" . | nindent 4 }}
data:
  values.yaml: {{ pick .Values "gpu" "topology" | toJson | quote }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "dryrack.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dryrack.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "dryrack.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "dryrack.labels" . | nindent 8 }}
    spec:
      {{- include "dryrack.pod" . | nindent 6 }}
      nodeSelector:
        kubernetes.io/os: linux
        {{- range $key, $value := omit .Values.nodeSelector "kubernetes.io/os" }}
        {{ $key | quote }}: {{ $value | quote }}
        {{- end }}
      priorityClassName: system-node-critical
      containers:
        - name: agent
          {{- include "dryrack.container" . | nindent 10 }}
          args:
            - driver
            - agent
            - --release={{ .Release.Namespace }}/{{ include "dryrack.name" . }}
            - {{ print "--root=" .Values.driverRoot | quote }}
            - --cdi-folder=/cdi
            {{- if .Values.devicePlugin.enabled }}
            - --plugin-folder=/device-plugins
            {{- end }}
            - {{ ternary "--gpu-labels" "--no-gpu-labels" .Values.gpuLabels.enabled }}
            - {{ ternary "--imex" "--no-imex" .Values.imex.enabled }}
            - {{ print "--imex-archive=" .Values.imex.archive | quote }}
            - {{ print "--imex-sha256=" .Values.imex.sha256 | quote }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          startupProbe:
            exec: {command: [test, -e, /tmp/ready]}
            periodSeconds: 1
            failureThreshold: 600
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [MKNOD]}
          volumeMounts:
            - {name: driver, mountPath: {{ .Values.driverRoot | quote }}}
            - {name: cdi, mountPath: /cdi}
            {{- if .Values.devicePlugin.enabled }}
            - {name: device-plugins, mountPath: /device-plugins}
            {{- end }}
      volumes:
        - {name: driver, hostPath: {path: {{ .Values.driverRoot | quote }}, type: DirectoryOrCreate}}
        - {name: cdi, hostPath: {path: {{ .Values.cdiFolder | quote }}, type: DirectoryOrCreate}}
        {{- if .Values.devicePlugin.enabled }}
        - {name: device-plugins, hostPath: {path: {{ .Values.devicePlugin.kubeletFolder | quote }}, type: Directory}}
        {{- end }}
