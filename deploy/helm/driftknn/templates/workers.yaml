apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "driftknn.metadata" . | nindent 2 }}
data:
  driftknn.toml: |
    {{- include "driftknn.config" . | trim | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "driftknn.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # A worker that is not ready has the metrics that say so.
  publishNotReadyAddresses: true
  selector:
    {{- include "driftknn.workers" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
---
# A StatefulSet for its stable pod names alone: the state is in Kafka.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "driftknn.metadata" . | nindent 2 }}
spec:
  serviceName: {{ include "driftknn.name" . }}
  podManagementPolicy: Parallel
  {{- if not .Values.keda.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- else }}
  {{- with include "driftknn.kedaReplicas" . }}
  replicas: {{ . }}
  {{- end }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "driftknn.workers" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "driftknn.workers" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- include "driftknn.podAnnotations" . | nindent 8 }}
    spec:
      {{- include "driftknn.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "driftknn.workers" . | nindent 14 }}
      containers:
        - name: worker
          args: [worker]
          {{- include "driftknn.container" . | nindent 10 }}
          resources: {{ toJson .Values.resources }}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
{{- if .Values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "driftknn.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ toJson .Values.disruptionBudget.maxUnavailable }}
  # While Kafka is away no worker is ready, which must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "driftknn.workers" . | nindent 6 }}
{{- end }}
