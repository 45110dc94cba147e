# One Kafka broker for development, on 127.0.0.1:9092:
#   docker compose -f docker-compose.kafka.yml up --detach --wait
# With PostgreSQL for the outbox, at postgresql://railhook:railhook@127.0.0.1:5432/railhook:
#   docker compose -f docker-compose.kafka.yml --profile outbox up --detach --wait
services:
  kafka:
    image: apache/kafka:4.4.0
    ports:
      # The same port inside and out, so that one advertised address serves both sides.
      - "127.0.0.1:${KAFKA_PORT:-9092}:${KAFKA_PORT:-9092}"
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: "PLAINTEXT://:${KAFKA_PORT:-9092},CONTROLLER://127.0.0.1:1093"
      KAFKA_ADVERTISED_LISTENERS: "PLAINTEXT://127.0.0.1:${KAFKA_PORT:-9092}"
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:1093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 4
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: 1000
      KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS: 1000
    healthcheck:
      test: "/opt/kafka/bin/kafka-topics.sh --bootstrap-server 127.0.0.1:${KAFKA_PORT:-9092} --list"
      interval: 5s
      timeout: 20s
      retries: 20

  postgres:
    profiles: [outbox]
    image: postgres:17
    command: [postgres, -c, wal_level=logical]
    ports:
      - "127.0.0.1:${POSTGRES_PORT:-5432}:5432"
    environment:
      POSTGRES_USER: railhook
      POSTGRES_PASSWORD: railhook
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username railhook
      interval: 2s
      retries: 30
