# A throwaway Kafka for trying and testing Kollector. Its passwords are public, so it is published
# on loopback only. scripts/broker/start.sh lists the ports.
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
