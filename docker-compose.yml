# A throwaway Kafka, PostgreSQL and S3 server for trying and testing Kollector. Their passwords are public, so
# they are published on loopback only. scripts/broker/start.sh lists Kafka's ports.
name: kollector
services:
  kafka:
    image: apache/kafka:4.4.0
    command: [sh, /start.sh, /opt/kafka/libs, /tmp/kafka, 0.0.0.0]
    environment:
      KAFKA_PORT: ${KAFKA_PORT:-9092}
    volumes:
      - ./scripts/broker/start.sh:/start.sh:ro
    ports:
      - 127.0.0.1:${KAFKA_PORTS:-9092-9094}:${KAFKA_PORTS:-9092-9094}
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server 127.0.0.1:$$KAFKA_PORT --list
      interval: 2s
      timeout: 30s
      retries: 30
  postgres:
    image: postgres:15
    user: postgres
    entrypoint: [sh, -c, "sh /init.sh /tmp/data 0.0.0.0 5432 && exec postgres -D /tmp/data"]
    volumes:
      - ./scripts/database/init.sh:/init.sh:ro
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5442}:5432
    healthcheck:
      test: pg_isready --host 127.0.0.1
      interval: 1s
      retries: 60
  s3:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [sh, /start.sh, /tmp/store, 0.0.0.0, "8333"]
    volumes:
      - ./scripts/store/start.sh:/start.sh:ro
    ports:
      - 127.0.0.1:${S3_PORT:-8333}:8333
    healthcheck:
      test: test -f /tmp/store/ready
      interval: 1s
      retries: 90
  # `docker compose up kollector` runs ./appdata.toml. It shares the host's network, since Kafka
  # advertises loopback, and so the console is at 127.0.0.1:9464.
  kollector:
    profiles: [service]
    build: .
    network_mode: host
    environment:
      KAFKA_BROKERS: 127.0.0.1:${KAFKA_PORT:-9092}
    volumes:
      - ./appdata.toml:/etc/kollector/appdata.toml:ro
      - archive:/etc/kollector/data
    stop_grace_period: 40s
    depends_on:
      kafka: { condition: service_healthy }
volumes:
  archive:
