# For each operator's kind, the fields of its spec that the chart may use. The API server refuses any other.
# A field holds its type, a list with the type of its items, or more fields. `labels` maps text to text.
keda.sh/v1alpha1:
  ScaledObject:
    scaleTargetRef: {apiVersion: string, kind: string, name: string}
    minReplicaCount: integer
    maxReplicaCount: integer
    advanced:
      horizontalPodAutoscalerConfig:
        behavior:
          scaleUp: &scaling
            stabilizationWindowSeconds: integer
            policies: [{type: string, value: integer, periodSeconds: integer}]
          scaleDown: *scaling
    triggers: [{type: string, metadata: labels, authenticationRef: {name: string}}]
  TriggerAuthentication:
    secretTargetRef: &references [{parameter: string, name: string, key: string}]
    configMapTargetRef: *references
    podIdentity: {provider: string, identityOwner: string}
monitoring.coreos.com/v1:
  ServiceMonitor:
    selector: {matchLabels: labels}
    endpoints:
      - port: string
        interval: string
        relabelings: [{action: string, targetLabel: string, replacement: string}]
  PrometheusRule:
    groups:
      - name: string
        interval: string
        rules:
          - {alert: string, expr: string, for: string, keep_firing_for: string, labels: labels, annotations: labels}
