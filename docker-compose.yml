# The clusters of `cargo xtask kafka up`, on the same ports.
#
#   docker compose --profile one up      127.0.0.1:19010
#   docker compose --profile three up    127.0.0.1:19010,127.0.0.1:19020,127.0.0.1:19030

x-image: &image apache/kafka:4.4.0

x-common: &common
  CLUSTER_ID: a3VyaWVyLWxvY2FsLWthZg
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_LISTENERS: HOST://:9092,CONTROLLER://:9093,NODES://:9094
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTROLLER:PLAINTEXT,NODES:PLAINTEXT
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_INTER_BROKER_LISTENER_NAME: NODES
  KAFKA_NUM_PARTITIONS: 6
  KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
  KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 1
  KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0

x-replicated: &replicated
  <<: *common
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka-1:9093,2@kafka-2:9093,3@kafka-3:9093
  KAFKA_DEFAULT_REPLICATION_FACTOR: 3
  KAFKA_MIN_INSYNC_REPLICAS: 2
  KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 3
  KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 3
  KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 2

services:
  kafka:
    image: *image
    profiles: [one]
    ports: ["127.0.0.1:19010:9092"]
    environment:
      <<: *common
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:19010,NODES://kafka:9094
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  kafka-1:
    image: *image
    profiles: [three]
    ports: ["127.0.0.1:19010:9092"]
    environment:
      <<: *replicated
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:19010,NODES://kafka-1:9094

  kafka-2:
    image: *image
    profiles: [three]
    ports: ["127.0.0.1:19020:9092"]
    environment:
      <<: *replicated
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:19020,NODES://kafka-2:9094

  kafka-3:
    image: *image
    profiles: [three]
    ports: ["127.0.0.1:19030:9092"]
    environment:
      <<: *replicated
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:19030,NODES://kafka-3:9094
