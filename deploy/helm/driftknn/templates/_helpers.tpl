{{/* At most 52 characters, since a StatefulSet adds 11 for a label on its pods. */}}
{{- define "driftknn.name" -}}
{{- $name := ternary .Release.Name (printf "%s-driftknn" .Release.Name) (contains "driftknn" .Release.Name) }}
{{- /* A Service's name must start with a letter. */}}
{{- if regexMatch "^[0-9]" $name }}
{{- $name = printf "driftknn-%s" .Release.Name }}
{{- end }}
{{- $name | replace "." "-" | trunc 52 | trimSuffix "-" }}
{{- end }}

{{/* Prometheus's job label, which tells this release from every other in the cluster. */}}
{{- define "driftknn.job" -}}
{{ .Release.Namespace }}/{{ include "driftknn.name" . }}
{{- end }}

{{- define "driftknn.release" -}}
app.kubernetes.io/name: driftknn
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "driftknn.workers" -}}
{{ include "driftknn.release" . }}
app.kubernetes.io/component: worker
{{- end }}

{{- define "driftknn.labels" -}}
{{ include "driftknn.release" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "driftknn.metadata" -}}
name: {{ include "driftknn.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "driftknn.labels" . | nindent 2 }}
{{- end }}

{{/* Lines of TOML. Helm's toToml would write the integer 3 as 3.0. */}}
{{- define "driftknn.toml" -}}
{{- range $key, $value := . }}
{{ toJson $key }} = {{ toJson $value }}
{{- end }}
{{- end }}

{{/* A map as a=1,b=2. */}}
{{- define "driftknn.pairs" -}}
{{- $pairs := list }}
{{- range $key, $value := . }}
{{- $pairs = append $pairs (print $key "=" $value) }}
{{- end }}
{{- join "," $pairs }}
{{- end }}
