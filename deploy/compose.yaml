# export HINSTREAM_TOKEN=$(openssl rand -hex 16)
# docker compose -f deploy/compose.yaml up --build
name: hinstream

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server localhost:19092 --list
      interval: 10s
      timeout: 20s
      retries: 12
    restart: unless-stopped

  worker:
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [serve, --kafka, "kafka:19092", --classify, paper, --similar, author-paper-author]
    environment:
      HINSTREAM_TOKEN: ${HINSTREAM_TOKEN:?set it to 16 or more random characters}
    ports: ["127.0.0.1:6066:6066"]
    volumes: ["network:/data"]
    depends_on:
      kafka: { condition: service_healthy }
    # Time for the checkpoint that it takes as it stops.
    stop_grace_period: 125s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    secrets: [hinstream-token]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${HINSTREAM_TOKEN}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/hinstream.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/hinstream.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/hinstream.yaml:ro
      - ./grafana/hinstream.json:/etc/grafana/dashboards/hinstream.json:ro
    restart: unless-stopped

secrets:
  hinstream-token: { environment: HINSTREAM_TOKEN }

volumes:
  kafka:
  network:
  prometheus:
