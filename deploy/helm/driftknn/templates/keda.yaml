{{- if .Values.keda.enabled }}
{{- $kafka := .Values.kafka }}
{{- if gt (int .Values.keda.minReplicas) (int .Values.keda.maxReplicas) }}
{{- fail "keda.minReplicas is above keda.maxReplicas" }}
{{- end }}
{{- if and $kafka.sasl.tokenProvider (not $kafka.sasl.awsRegion) }}
{{- fail "KEDA cannot call kafka.sasl.tokenProvider. For MSK's IAM login set kafka.sasl.awsRegion; for any other provider set keda.enabled to false" }}
{{- end }}

{{- /* KEDA reads these from a TriggerAuthentication alone, which can only refer to them. */}}
{{- $settings := dict }}
{{- $oidc := $kafka.sasl.oidc | default dict }}
{{- if $oidc.tokenEndpoint }}
{{- $_ := set $settings "oauthTokenEndpointUri" (include "driftknn.kedaTokenEndpoint" .) }}
{{- end }}
{{- with $oidc.scope }}
{{- $_ := set $settings "scopes" (regexFindAll "\\S+" . -1 | join ",") }}
{{- end }}
{{- with $oidc.extensions }}
{{- $_ := set $settings "oauthExtensions" (include "driftknn.pairs" .) }}
{{- end }}

{{- $secrets := list }}
{{- with $kafka.sasl.secret }}
{{- $secrets = append $secrets (dict "parameter" "username" "name" . "key" $kafka.sasl.usernameKey) }}
{{- $secrets = append $secrets (dict "parameter" "password" "name" . "key" $kafka.sasl.passwordKey) }}
{{- end }}
{{- with $kafka.tls.caSecret }}
{{- $secrets = append $secrets (dict "parameter" "ca" "name" . "key" $kafka.tls.caKey) }}
{{- end }}
{{- with $kafka.tls.clientSecret }}
{{- $secrets = append $secrets (dict "parameter" "cert" "name" . "key" "tls.crt") }}
{{- $secrets = append $secrets (dict "parameter" "key" "name" . "key" "tls.key") }}
{{- end }}

{{- /* A trigger for the input topic, and one for each topic that a source reads. */}}
{{- $lags := list (dict "group" $kafka.prefix "topic" (print $kafka.prefix ".input") "threshold" .Values.keda.lagThreshold) }}
{{- range $name, $source := .Values.sources }}
{{- range list $source.topic ($source.labels | default dict).topic | compact | uniq }}
{{- $threshold := $.Values.keda.sourceLagThreshold | default 50000 }}
{{- $lags = append $lags (dict "group" (print $kafka.prefix ".source." $name) "topic" . "threshold" $threshold "start" $source.start) }}
{{- end }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "driftknn.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: {{ include "driftknn.name" . }}
  minReplicaCount: {{ int .Values.keda.minReplicas }}
  maxReplicaCount: {{ int .Values.keda.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      # Every change pauses all the workers for a restore, which itself adds lag.
      behavior:
        scaleUp: {stabilizationWindowSeconds: 60}
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    {{- range $lags }}
    - type: kafka
      metadata:
        bootstrapServers: {{ include "driftknn.kedaBootstrap" $ | quote }}
        consumerGroup: {{ quote .group }}
        topic: {{ quote .topic }}
        lagThreshold: {{ int .threshold | quote }}
        # One worker serves a partition, so more workers cannot help one busy stream.
        limitToPartitionsWithLag: "true"
        offsetResetPolicy: {{ .start | default "earliest" }}
        # The oldest protocol that Kafka 4 still speaks. KEDA's default is older.
        version: "2.1.0"
        tls: {{ ternary "enable" "disable" $kafka.tls.enabled }}
        {{- with $kafka.sasl.mechanism }}
        sasl: {{ get (dict "PLAIN" "plaintext" "SCRAM-SHA-256" "scram_sha256" "SCRAM-SHA-512" "scram_sha512" "OAUTHBEARER" "oauthbearer") . }}
        {{- end }}
        {{- with $kafka.sasl.awsRegion }}
        saslTokenProvider: aws_msk_iam
        awsRegion: {{ quote . }}
        {{- end }}
      {{- if or $secrets $kafka.sasl.awsRegion }}
      authenticationRef:
        name: {{ include "driftknn.name" $ }}
      {{- end }}
    {{- end }}
{{- if or $secrets $kafka.sasl.awsRegion }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "driftknn.metadata" . | nindent 2 }}
spec:
  {{- with $secrets }}
  secretTargetRef:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $settings }}
  configMapTargetRef:
    {{- range $key, $_ := . }}
    - {parameter: {{ $key }}, name: {{ include "driftknn.name" $ }}-keda, key: {{ $key }}}
    {{- end }}
  {{- end }}
  {{- if $kafka.sasl.awsRegion }}
  podIdentity:
    provider: aws
    identityOwner: {{ .Values.keda.awsIdentityOwner | default "workload" }}
  {{- end }}
{{- end }}
{{- if $settings }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "driftknn.name" . }}-keda
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "driftknn.labels" . | nindent 4 }}
data:
  {{- toYaml $settings | nindent 2 }}
{{- end }}
{{- end }}
