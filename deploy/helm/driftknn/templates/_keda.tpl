{{/*
Takes (list $ HOST), and gives a name that finds the same host from KEDA's namespace.
HOST.NAMESPACE.svc needs no cluster domain, since every pod's DNS search path ends in that domain.
*/}}
{{- define "driftknn.qualifiedHost" -}}
{{- $namespace := (first .).Release.Namespace }}
{{- $host := last . }}
{{- $relative := and (regexMatch "^[A-Za-z0-9-]+$" $host) (ne $host "localhost") }}
{{- /* A StatefulSet's POD.SERVICE looks like SERVICE.NAMESPACE, so the Service must be known as one. */}}
{{- if regexMatch "^[a-z0-9-]+-[0-9]+\\.[a-z][a-z0-9-]*$" $host }}
{{- $service := splitList "." $host | last }}
{{- $relative = or (hasSuffix "-headless" $service) (lookup "v1" "Service" $namespace $service) }}
{{- end }}
{{- $host }}{{ if $relative }}.{{ $namespace }}.svc{{ end }}
{{- end }}

{{/* The workers' brokers for KEDA, whose Kafka client takes no protocol or spaces, and has no default port. */}}
{{- define "driftknn.kedaBootstrap" -}}
{{- $brokers := list }}
{{- range regexFindAll "[^,\\s]+" (.Values.keda.bootstrap | default .Values.kafka.bootstrap) -1 }}
{{- $address := splitList "://" . | last | trimSuffix ":" }}
{{- $port := regexFind ":[0-9]+$" $address }}
{{- $host := include "driftknn.qualifiedHost" (list $ (trimSuffix $port $address)) }}
{{- $brokers = append $brokers (print $host ($port | default ":9092")) }}
{{- end }}
{{- join "," $brokers }}
{{- end }}

{{- define "driftknn.kedaTokenEndpoint" -}}
{{- $url := .Values.kafka.sasl.oidc.tokenEndpoint }}
{{- $start := regexFind "^https?://[^:/?]+" $url }}
{{- $parts := splitList "://" $start }}
{{- first $parts }}://{{ include "driftknn.qualifiedHost" (list . (last $parts)) }}{{ trimPrefix $start $url }}
{{- end }}

{{/*
The StatefulSet's `replicas` under KEDA: the running count, or nothing where it is safe to leave the field out.
Kubernetes resets the field to 1 when Helm stops setting it, unless Helm applies server-side and the autoscaler
has taken the field over. From then on it is left out, so that a rollback does not bring back an old count.
*/}}
{{- define "driftknn.kedaReplicas" -}}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace (include "driftknn.name" .) }}
{{- $serverSide := false }}
{{- $owned := false }}
{{- range .metadata.managedFields }}
{{- if and (eq .operation "Apply") (not .subresource) }}
{{- $serverSide = true }}
{{- $owned = or $owned (hasKey (dig "fieldsV1" "f:spec" dict .) "f:replicas") }}
{{- end }}
{{- end }}
{{- if or $owned (not $serverSide) }}{{ .spec.replicas }}{{ end }}
{{- end }}
{{- end }}
