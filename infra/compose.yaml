# A single-host deployment of the whole system. docs/deployment.md lists its four required secrets.
name: surtitle

x-surtitle: &surtitle
  image: surtitle
  build: { context: .., dockerfile: infra/Dockerfile }
  restart: unless-stopped
  stop_grace_period: 30s
  volumes: [cache:/cache, data:/data]
  depends_on:
    kafka: { condition: service_healthy }
  environment:
    SURTITLE_BROKER: kafka:9092
    SURTITLE_CLICKHOUSE_URL: http://surtitle:${STORE_PASSWORD:?}@clickhouse:8123/surtitle
    SURTITLE_MLFLOW_URL: http://mlflow:5000
    SURTITLE_SECRET: ${SURTITLE_SECRET:?}
    SURTITLE_API_KEYS: '{"default": "${API_KEY:?}"}'
    SURTITLE_FLYWHEEL: '{"train_at": "${TRAIN_AT:-03:00}"}'
    SURTITLE_PUBLIC_ADDRESS: ${MEDIA_ADDRESS:-127.0.0.1}

services:
  gateway:
    <<: *surtitle
    command: serve --stage gateway --stage subtitles --rtp-port 5004
    # A WHIP session binds an ephemeral port, so the ephemeral range is limited to published ports.
    sysctls: { net.ipv4.ip_local_port_range: 20000 20199 }
    ports:
      - 127.0.0.1:8000:8000
      - ${MEDIA_ADDRESS:-127.0.0.1}:5004:5004/udp
      - ${MEDIA_ADDRESS:-127.0.0.1}:20000-20199:20000-20199/udp

  worker:
    <<: *surtitle
    command: serve --stage asr --stage translation --stage alignment --stage fillers --stage feedback

  sink:
    <<: *surtitle
    command: serve --stage sink

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    volumes: [kafka:/var/lib/kafka/data]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_CHECK_INTERVAL_MS: 30000
    healthcheck:
      test: /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server localhost:9092
      interval: 20s
      start_period: 60s

  clickhouse:
    image: clickhouse/clickhouse-server:25.8
    restart: unless-stopped
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./grafana/clickhouse-user.xml:/etc/clickhouse-server/users.d/grafana.xml:ro
    environment:
      CLICKHOUSE_DB: surtitle
      CLICKHOUSE_USER: surtitle
      CLICKHOUSE_PASSWORD: ${STORE_PASSWORD:?}
      CLICKHOUSE_DEFAULT_ACCESS_MANAGEMENT: 1
      GRAFANA_PASSWORD: ${GRAFANA_PASSWORD:?}

  mlflow:
    image: ghcr.io/mlflow/mlflow:v3.19.0
    restart: unless-stopped
    command: >
      mlflow server --host 0.0.0.0 --port 5000 --allowed-hosts mlflow:5000,127.0.0.1:5000
      --backend-store-uri sqlite:////mlflow/mlflow.db --artifacts-destination /mlflow/artifacts
    environment: { MLFLOW_DISABLE_TELEMETRY: "true" }
    volumes: [mlflow:/mlflow]
    ports: ["127.0.0.1:5000:5000"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes: [./prometheus:/etc/prometheus:ro, prometheus:/prometheus]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_PLUGINS_PREINSTALL_SYNC: grafana-clickhouse-datasource
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GRAFANA_PASSWORD: ${GRAFANA_PASSWORD:?}
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

volumes: { cache: {}, data: {}, kafka: {}, clickhouse: {}, mlflow: {}, prometheus: {} }
