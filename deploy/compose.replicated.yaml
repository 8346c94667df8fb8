# Adds a second copy of the merger and of each shard to compose.yaml, and an etcd for the mergers.
#   echo COMPOSE_FILE=compose.yaml:compose.replicated.yaml >>.env
#   docker compose up -d

# As in compose.yaml, since anchors don't reach from one file to another.
x-service: &service
  image: ${GRADBUS_IMAGE:-gradbus}
  pull_policy: never
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  dns_search: .
  dns_opt: ["ndots:1"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-server: &server
  <<: *service
  stop_grace_period: 10m
  depends_on:
    keys: {condition: service_completed_successfully}
  healthcheck: &in-sync
    test: >-
      gradbus call --merger "$$GRADBUS_ADVERTISE" '{"op": "hello"}' | grep -q '"in_sync": true'
    interval: 5s
    timeout: 15s
    retries: 3
    start_period: 10m

x-environment: &environment
  GRADBUS_MERGER: &mergers tcp://merger:7700,tcp://merger-b:7700
  GRADBUS_DATA_DIR: /data
  GRADBUS_KEYS: /keys
  GRADBUS_KEY: /keys/cluster.key
  GRADBUS_SYNC: ${GRADBUS_SYNC:-auto}
  GRADBUS_MAX_MEMORY: ${GRADBUS_MAX_MEMORY:-0}

x-shard: &shard
  <<: *server
  command: gradbus-shard

x-etcd: &etcd
  GRADBUS_ETCD: https://etcd:2379
  GRADBUS_ETCD_CA: /etcd-key/etcd.pem
  GRADBUS_ETCD_CERT: /etcd-key/etcd.pem
  GRADBUS_ETCD_KEY: /etcd-key/etcd.key

x-after-keys: &after-keys
  keys: {condition: service_completed_successfully}
  etcd-key: {condition: service_completed_successfully}

services:
  etcd-key:
    <<: *service
    restart: "no"
    command: etcd-keygen /etcd-key
    # That one builds the image.
    depends_on: [keys]
    volumes: ["etcd-key:/etcd-key"]

  # One member is enough on one machine: the mergers go on without it, and refill an empty one.
  etcd:
    <<: *service
    command: etcd-member
    depends_on: *after-keys
    environment: {<<: *etcd, NAME: etcd}
    volumes: ["etcd:/data", "etcd-key:/etcd-key:ro"]
    healthcheck:
      test: >-
        etcdctl --endpoints $$GRADBUS_ETCD --cacert $$GRADBUS_ETCD_CA --cert $$GRADBUS_ETCD_CERT
        --key $$GRADBUS_ETCD_KEY endpoint health
      timeout: 15s
      interval: 5s

  merger:
    command: merger-copy
    depends_on: *after-keys
    environment:
      <<: *etcd
      COPY: 0
      GRADBUS_MERGER: *mergers
      GRADBUS_REPLICAS: 2
      GRADBUS_ADVERTISE: tcp://merger:7700
    volumes: ["etcd-key:/etcd-key:ro"]
    healthcheck: *in-sync

  merger-b:
    <<: *server
    command: merger-copy
    depends_on: *after-keys
    environment:
      <<: [*environment, *etcd]
      COPY: 1
      GRADBUS_SHARDS: 2
      GRADBUS_REPLICAS: 2
      GRADBUS_LISTEN: tcp://*:7700
      GRADBUS_ADVERTISE: tcp://merger-b:7700
      GRADBUS_PUBLISH: tcp://*:7701
      GRADBUS_ADVERTISE_PUBLISH: tcp://127.0.0.1:${GRADBUS_EVENTS_B_PORT:-7801}
    ports:
      - 127.0.0.1:${GRADBUS_MERGER_B_PORT:-7800}:7700
      - 127.0.0.1:${GRADBUS_EVENTS_B_PORT:-7801}:7701
    volumes: ["merger-b:/data", "keys:/keys:ro", "etcd-key:/etcd-key:ro"]

  shard-0:
    environment: {GRADBUS_MERGER: *mergers}
    healthcheck: *in-sync

  shard-0-b:
    <<: *shard
    environment:
      <<: *environment
      GRADBUS_ID: 0
      GRADBUS_LISTEN: tcp://*:7710
      GRADBUS_ADVERTISE: tcp://shard-0-b:7710
      GRADBUS_ADVERTISE_LOOPBACK: tcp://127.0.0.1:${GRADBUS_SHARD_0_B_PORT:-7810}
    ports: ["127.0.0.1:${GRADBUS_SHARD_0_B_PORT:-7810}:7710"]
    volumes: ["shard-0-b:/data", "keys:/keys:ro"]

  shard-1:
    environment: {GRADBUS_MERGER: *mergers}
    healthcheck: *in-sync

  shard-1-b:
    <<: *shard
    environment:
      <<: *environment
      GRADBUS_ID: 1
      GRADBUS_LISTEN: tcp://*:7710
      GRADBUS_ADVERTISE: tcp://shard-1-b:7710
      GRADBUS_ADVERTISE_LOOPBACK: tcp://127.0.0.1:${GRADBUS_SHARD_1_B_PORT:-7811}
    ports: ["127.0.0.1:${GRADBUS_SHARD_1_B_PORT:-7811}:7710"]
    volumes: ["shard-1-b:/data", "keys:/keys:ro"]

  worker:
    environment: {GRADBUS_MERGER: *mergers}

volumes:
  etcd-key:
  etcd:
  merger-b:
  shard-0-b:
  shard-1-b:
