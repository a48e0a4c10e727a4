{{/* The config file. First, values that would start a worker other than the one that was meant. */}}
{{- define "driftknn.config" -}}
{{- $kafka := .Values.kafka }}
{{- include "driftknn.checkLogin" $kafka }}
{{- if and (or $kafka.tls.caSecret $kafka.tls.clientSecret) (not $kafka.tls.enabled) }}
{{- fail "kafka.tls names a Secret, but kafka.tls.enabled is false" }}
{{- end }}
{{- range keys ($kafka.properties | default dict) }}
{{- if regexMatch "password|passphrase|secret|key\\.pem" . }}
{{- fail (printf "kafka.properties.%s would be readable in a ConfigMap: use kafka.sasl, kafka.tls, or env with a secretKeyRef" .) }}
{{- end }}
{{- end }}
{{- $registry := .Values.registry | default dict }}
{{- range keys ($registry.properties | default dict) }}
{{- if regexMatch "password|secret|token$|user\\.info" . }}
{{- fail (printf "registry.properties.%s would be readable in a ConfigMap: use registry.secret, or env with a secretKeyRef" .) }}
{{- end }}
{{- end }}
{{- range keys (.Values.options | default dict) }}
{{- if has (lower . | replace "_" "-") (list "bootstrap" "prefix" "instance-id" "metrics-host" "metrics-port" "token-provider") }}
{{- fail (printf "options.%s is set by the chart, which takes the brokers, the prefix and the login under kafka" .) }}
{{- end }}
{{- end }}

{{- $protocol := ternary "SSL" "PLAINTEXT" $kafka.tls.enabled }}
{{- $security := dict "security.protocol" $protocol }}
{{- with $kafka.sasl.mechanism }}
{{- $security = dict "security.protocol" (print "SASL_" $protocol) "sasl.mechanism" . }}
{{- end }}
{{- $oidc := $kafka.sasl.oidc | default dict }}
{{- with $oidc.tokenEndpoint }}
{{- $_ := set $security "sasl.oauthbearer.method" "oidc" }}
{{- $_ := set $security "sasl.oauthbearer.token.endpoint.url" . }}
{{- end }}
{{- with $oidc.scope }}
{{- $_ := set $security "sasl.oauthbearer.scope" . }}
{{- end }}
{{- with $oidc.extensions }}
{{- $_ := set $security "sasl.oauthbearer.extensions" (include "driftknn.pairs" .) }}
{{- end }}
{{- if $kafka.tls.caSecret }}
{{- $_ := set $security "ssl.ca.location" "/etc/driftknn/ca.crt" }}
{{- end }}
{{- if $kafka.tls.clientSecret }}
{{- $_ := set $security "ssl.certificate.location" "/etc/driftknn/tls.crt" }}
{{- $_ := set $security "ssl.key.location" "/etc/driftknn/tls.key" }}
{{- end }}

{{- include "driftknn.toml" (pick $kafka "bootstrap" "prefix") }}
{{- with $kafka.sasl.tokenProvider }}
{{- include "driftknn.toml" (dict "token_provider" .) }}
{{- end }}
{{- include "driftknn.toml" .Values.options }}

[kafka]
{{- include "driftknn.toml" (mergeOverwrite $security ($kafka.properties | default dict)) }}
{{- range $name, $settings := .Values.streams }}

[streams.{{ toJson $name }}]
{{- include "driftknn.toml" $settings }}
{{- end }}
{{- range $name, $source := .Values.sources }}

[sources.{{ toJson $name }}]
{{- include "driftknn.toml" (omit $source "labels" "when") }}
{{- with $source.when }}

[sources.{{ toJson $name }}.when]
{{- include "driftknn.toml" . }}
{{- end }}
{{- with $source.labels }}

[sources.{{ toJson $name }}.labels]
{{- include "driftknn.toml" (omit . "when") }}
{{- with .when }}

[sources.{{ toJson $name }}.labels.when]
{{- include "driftknn.toml" . }}
{{- end }}
{{- end }}
{{- end }}
{{- if or $registry.url $registry.properties }}

[registry]
{{- with $registry.url }}
{{- include "driftknn.toml" (dict "url" .) }}
{{- end }}
{{- include "driftknn.toml" $registry.properties }}
{{- end }}
{{- end }}

{{/* Takes the values under kafka, and fails unless they describe one whole login, or none. */}}
{{- define "driftknn.checkLogin" -}}
{{- /* After `helm upgrade --reuse-values`, values that the earlier chart lacked are absent. */}}
{{- $oidc := .sasl.oidc | default dict }}
{{- $usesOidc := or $oidc.tokenEndpoint $oidc.scope $oidc.extensions }}
{{- if and (or $usesOidc .sasl.tokenProvider) (ne .sasl.mechanism "OAUTHBEARER") }}
{{- fail "kafka.sasl.oidc and kafka.sasl.tokenProvider need kafka.sasl.mechanism to be OAUTHBEARER" }}
{{- end }}
{{- if .sasl.tokenProvider }}
{{- if or $usesOidc .sasl.secret }}
{{- fail "kafka.sasl.tokenProvider replaces kafka.sasl.oidc and kafka.sasl.secret: give the provider's own secrets through env" }}
{{- end }}
{{- else if and (eq .sasl.mechanism "OAUTHBEARER") (not $oidc.tokenEndpoint) }}
{{- fail "OAUTHBEARER needs kafka.sasl.oidc.tokenEndpoint or kafka.sasl.tokenProvider" }}
{{- else if ne (empty .sasl.mechanism) (empty .sasl.secret) }}
{{- fail "SASL needs both kafka.sasl.mechanism and kafka.sasl.secret, the name of a Secret with the login" }}
{{- end }}
{{- if and .sasl.awsRegion (not (and .sasl.tokenProvider .tls.enabled)) }}
{{- fail "kafka.sasl.awsRegion is for MSK's IAM login, which needs kafka.sasl.tokenProvider and kafka.tls.enabled" }}
{{- end }}
{{- end }}
