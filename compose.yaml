# Three nodes on one machine, to try things out: docker compose up --build
# Clients on the host use localhost:9092 to 9094, and other containers ringmill-1:19092.
name: ringmill

x-node: &node
  build: .
  restart: on-failure
  stop_grace_period: 1m
  # Docker's default profile denies io_uring, so the nodes run on epoll. This allows it:
  # security_opt: [seccomp=unconfined]

x-settings: &settings
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@ringmill-1:9093,2@ringmill-2:9093,3@ringmill-3:9093
  KAFKA_DEFAULT_REPLICATION_FACTOR: 3
  KAFKA_MIN_INSYNC_REPLICAS: 2
  # Each would otherwise take all cores, and up to a quarter of the memory.
  KAFKA_RINGMILL_SHARDS: 1
  KAFKA_RINGMILL_CACHE_BYTES: 268435456

services:
  ringmill-1:
    <<: *node
    hostname: ringmill-1
    environment:
      <<: *settings
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,INTERNAL://ringmill-1:19092
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9404:9404"]
    volumes: ["data-1:/var/lib/ringmill"]
  ringmill-2:
    <<: *node
    hostname: ringmill-2
    environment:
      <<: *settings
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9093,INTERNAL://ringmill-2:19092
    ports: ["127.0.0.1:9093:9092", "127.0.0.1:9405:9404"]
    volumes: ["data-2:/var/lib/ringmill"]
  ringmill-3:
    <<: *node
    hostname: ringmill-3
    environment:
      <<: *settings
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9094,INTERNAL://ringmill-3:19092
    ports: ["127.0.0.1:9094:9092", "127.0.0.1:9406:9404"]
    volumes: ["data-3:/var/lib/ringmill"]

volumes:
  data-1:
  data-2:
  data-3:
