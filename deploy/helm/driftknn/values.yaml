image:
  # Build deploy/Dockerfile, and push it where the cluster can pull it.
  repository: driftknn
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Workers beyond the number of partitions stand idle. Ignored with keda.enabled.
replicas: 2

kafka:
  bootstrap: kafka:9092
  # The start of the topics' names, and the consumer group. Releases that share it share the work.
  prefix: driftknn
  sasl:
    # PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER. Empty for no SASL.
    mechanism: ""
    # An existing Secret with the login. For OIDC, the user name is the client id and the password its secret.
    secret: ""
    usernameKey: username
    passwordKey: password
    # OAUTHBEARER by OIDC's client credentials.
    oidc:
      tokenEndpoint: ""
      # Scopes, with spaces between.
      scope: ""
      # SASL extensions, such as {logicalCluster: lkc-abc, identityPoolId: pool-xyz}.
      extensions: {}
    # OAUTHBEARER by a Python function in your image, as MODULE:FUNCTION. It needs no Secret.
    tokenProvider: ""
    # For a provider that does MSK's IAM login: the pods' AWS_REGION, and the region of KEDA's own IAM login.
    awsRegion: ""
  tls:
    enabled: false
    # An existing Secret with the brokers' certificate authority, unless that is a public one.
    caSecret: ""
    caKey: ca.crt
    # An existing Secret with tls.crt and tls.key, for brokers that ask for a client certificate.
    clientSecret: ""
  # Other librdkafka properties. They go in a ConfigMap: give secret ones through env.
  properties: {}

# Any option of `driftknn worker --help`, without its leading dashes.
options:
  # Keep it to about half of the memory limit below.
  max-memory-bytes: 1073741824

# Model options for single streams, such as {sensors: {distance: manhattan, k: 5}, cards: {positive: fraud}}.
streams: {}

# Streams that are fed from your own topics. Each has the keys of a [sources.NAME] table in docs/sources.md, such as
# {payments: {topic: payments, id: event_id, features: [amount], labels: {topic: outcomes, id: event_id, label: class}}}.
sources: {}

# For sources whose records have schemas.
registry:
  url: ""
  # An existing Secret whose key has the login, as USER:PASSWORD.
  secret: ""
  userInfoKey: user-info
  # Other properties of the registry's client. They go in a ConfigMap: give secret ones through env.
  properties: {}
  # An existing ConfigMap of files, such as Protobuf descriptor sets, which a source then names by their keys.
  # A certificate authority in it is at /etc/driftknn/KEY.
  filesConfigMap: ""

# A search uses as many threads as the CPU limit allows.
resources:
  requests: {cpu: 500m, memory: 2Gi}
  limits: {cpu: 2, memory: 2Gi}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# These two need the Prometheus Operator. The labels are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  # At most 60s, or the peaks of the drift signals can be missed.
  interval: 15s
  labels: {}
rules:
  enabled: false
  labels: {}
  # Names of alerts to leave out.
  disabled: []
  # Where those on call can read docs/monitoring.md.
  runbookUrl: docs/monitoring.md

# A ConfigMap of the two dashboards, labelled for Grafana's sidecar.
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}

# Scaling by the consumer group's lag. Needs KEDA 2.13 or newer, or 2.14 for MSK's IAM login.
keda:
  enabled: false
  minReplicas: 1
  maxReplicas: 6
  # The lag that one worker should have, in messages.
  lagThreshold: 200
  # The same for each of the sources' topics, in records.
  sourceLagThreshold: 50000
  # Brokers for KEDA, if not kafka.bootstrap. Either way, a Service's short name gets this release's namespace.
  bootstrap: ""
  # Whose IAM role KEDA uses with kafka.sasl.awsRegion: `workload` for the role in the annotation
  # eks.amazonaws.com/role-arn of serviceAccountName, or `keda` for the KEDA operator's own.
  awsIdentityOwner: workload

# A producer to try the release with.
replay:
  enabled: false
  args: [sea-f1, --loop, --rate=400, "--distance=canberra,euclidean"]
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {memory: 512Mi}

# These go into every pod as they are. A variable in env replaces the chart's own of that name.
env: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
serviceAccountName: ""
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
