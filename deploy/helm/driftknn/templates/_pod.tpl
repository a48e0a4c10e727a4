{{/* What the workers' pods and the replay's have in common. */}}

{{- define "driftknn.podAnnotations" -}}
checksum/config: {{ include "driftknn.config" . | sha256sum }}
{{- with .Values.podAnnotations }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "driftknn.pod" -}}
# A Service named driftknn-* would otherwise set DRIFTKNN_* variables, which are options.
enableServiceLinks: false
automountServiceAccountToken: false
securityContext: {{ toJson .Values.podSecurityContext }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" "serviceAccountName" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
volumes:
  - name: tmp
    emptyDir: {}
  - name: config
    projected:
      sources:
        - configMap:
            name: {{ include "driftknn.name" . }}
        {{- with (.Values.registry | default dict).filesConfigMap }}
        - configMap:
            name: {{ quote . }}
        {{- end }}
        {{- with .Values.kafka.tls.caSecret }}
        - secret:
            name: {{ quote . }}
            items: [{key: {{ quote $.Values.kafka.tls.caKey }}, path: ca.crt}]
        {{- end }}
        {{- with .Values.kafka.tls.clientSecret }}
        - secret:
            name: {{ quote . }}
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
        {{- end }}
{{- end }}

{{- define "driftknn.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: config, mountPath: /etc/driftknn, readOnly: true}
{{- /* Kubernetes refuses a name twice in a server-side apply, so the user's variable replaces ours. */}}
{{- $given := dict }}
{{- range .Values.env }}
{{- $_ := set $given .name true }}
{{- end }}
{{- if hasKey $given "POD_NAME" }}
{{- fail "env names POD_NAME, which the chart sets to the pod's name for the instance id: remove it from env" }}
{{- end }}
env:
  {{- range include "driftknn.env" . | fromYamlArray }}
  {{- if not (hasKey $given .name) }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- range .Values.env }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "driftknn.env" -}}
- name: DRIFTKNN_CONFIG
  value: /etc/driftknn/driftknn.toml
- name: POD_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
# The same after a restart, so that the new process aborts the old one's transaction at once.
- name: DRIFTKNN_INSTANCE_ID
  value: "{{ .Release.Namespace }}.$(POD_NAME)"
{{- $registry := .Values.registry | default dict }}
{{- with $registry.secret }}
- name: DRIFTKNN_REGISTRY_BASIC_AUTH_USER_INFO
  valueFrom: {secretKeyRef: {name: {{ quote . }}, key: {{ $registry.userInfoKey | default "user-info" | quote }}}}
{{- end }}
{{- with .Values.kafka.sasl }}
{{- if .secret }}
{{- $oidc := eq .mechanism "OAUTHBEARER" }}
- name: DRIFTKNN_KAFKA_SASL_{{ ternary "OAUTHBEARER_CLIENT_ID" "USERNAME" $oidc }}
  valueFrom: {secretKeyRef: {name: {{ quote .secret }}, key: {{ quote .usernameKey }}}}
- name: DRIFTKNN_KAFKA_SASL_{{ ternary "OAUTHBEARER_CLIENT_SECRET" "PASSWORD" $oidc }}
  valueFrom: {secretKeyRef: {name: {{ quote .secret }}, key: {{ quote .passwordKey }}}}
{{- end }}
{{- with .awsRegion }}
- name: AWS_REGION
  value: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}
