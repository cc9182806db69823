{{- define "dryrack.name" -}}
{{ printf "dryrack-agent-%s" .Release.Name | trimSuffix "-dryrack" | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "dryrack.labels" -}}
app.kubernetes.io/name: dryrack
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "dryrack.container" -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "dryrack.pod" -}}
serviceAccountName: {{ include "dryrack.name" . }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}
