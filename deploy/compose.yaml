# Three nodes without authentication. Programs on this machine use 127.0.0.1:9092-9094, and containers on the
# same network use node-1:19092 and so on.
name: highwater

x-node: &node
  image: highwater:0.2.0
  pull_policy: never
  restart: on-failure
  stop_grace_period: 2m
  read_only: true
  cap_drop: [ALL]
  healthcheck:
    test: [CMD, highwater, status, --bootstrap-server, "localhost:19092", --timeout, 2s]
    interval: 5s

x-settings: &settings
  KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@node-1:9093,2@node-2:9093,3@node-3:9093
  KAFKA_HTTP_LISTENER: ":8080"

services:
  node-1:
    <<: *node
    # Unless the image has been loaded, this builds it for all three nodes.
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: [HIGHWATER_COMMIT]
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:8080:8080"]
    volumes: ["data-1:/var/lib/highwater"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: "1"
      KAFKA_BROKER_RACK: a
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://node-1:19092

  node-2:
    <<: *node
    ports: ["127.0.0.1:9093:9092", "127.0.0.1:8081:8080"]
    volumes: ["data-2:/var/lib/highwater"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: "2"
      KAFKA_BROKER_RACK: b
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9093,INTERNAL://node-2:19092

  node-3:
    <<: *node
    ports: ["127.0.0.1:9094:9092", "127.0.0.1:8082:8080"]
    volumes: ["data-3:/var/lib/highwater"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: "3"
      KAFKA_BROKER_RACK: c
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9094,INTERNAL://node-3:19092

volumes:
  data-1:
  data-2:
  data-3:
