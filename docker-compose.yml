# Kafka, two workers, a looping replay, Prometheus, and Grafana on http://127.0.0.1:3000.
# It is for one machine: one broker, and no TLS or logins. See docs/deploy.md.
name: driftknn

x-driftknn: &driftknn
  build:
    context: .
    dockerfile: deploy/Dockerfile
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: on-failure

x-replay: &replay
  <<: *driftknn
  environment:
    DRIFTKNN_BOOTSTRAP: kafka:19092
  depends_on:
    worker: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.2.2  # docs/guarantee.md says why not 4.3 or 4.4
    environment:
      KAFKA_HEAP_OPTS: -Xms512m -Xmx512m
      # Any broker setting here replaces all of the image's, so the list is complete.
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: NETWORK
      KAFKA_LISTENERS: NETWORK://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: NETWORK://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: NETWORK:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 3
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 3
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # The replay never ends, and must not fill the disk.
      KAFKA_LOG_RETENTION_HOURS: 6
      KAFKA_LOG_ROLL_HOURS: 1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/19092"]
      interval: 3s
      start_period: 2m
    restart: on-failure

  # Each container has a host name of its own, from which the worker makes its transactional id.
  worker:
    <<: *driftknn
    command: [worker]
    environment:
      DRIFTKNN_BOOTSTRAP: kafka:19092
      DRIFTKNN_CONFIG: /etc/driftknn/driftknn.toml
      DRIFTKNN_PARTITIONS: 6
      # Input that was still unread at `down` may have expired by the next `up`.
      DRIFTKNN_ON_EXPIRED_INPUT: skip
    volumes: ["./deploy/compose.toml:/etc/driftknn/driftknn.toml:ro"]
    deploy:
      replicas: 2
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
      interval: 5s
      start_period: 2m
    stop_grace_period: 30s

  # The same rows go to six streams, one for each distance and policy. f1's range jumps every 25 s.
  replay:
    <<: *replay
    command:
      - replay
      - sea-f1
      - --loop
      - --rate=400
      - --distance=canberra,euclidean
      - --normalization=none,previous,full

  replay-auto:
    <<: *replay
    command: [replay, sea-f1, --loop, --rate=400, --auto, --stream=sea-f1.auto]

  # Plain JSON events and labels, on two topics that the workers read as a source.
  replay-events:
    <<: *replay
    command: [replay, sea-f1, --loop, --rate=400, --as-events, --stream=readings]

  prometheus:
    image: prom/prometheus:v3.5.1
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=7d
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/helm/driftknn/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      start_period: 1m
    restart: on-failure

  grafana:
    image: grafana/grafana:12.3.2
    entrypoint: [sh, /etc/grafana/start.sh]
    command: [/run.sh]
    environment:
      # The password of `admin`, from your shell or a .env file. Without one, nobody can log in.
      GRAFANA_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:-}
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/model.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/start.sh:/etc/grafana/start.sh:ro
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/driftknn.yml:ro
      - ./deploy/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/driftknn.yml:ro
      - ./deploy/helm/driftknn/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      start_period: 2m
    restart: on-failure

volumes:
  kafka:
  prometheus:
  grafana:
