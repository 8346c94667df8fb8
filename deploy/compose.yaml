# A merger, two shards and two workers. docs/reference/containers.md explains the variables.
#   docker compose -f deploy/compose.yaml up -d

x-service: &service
  image: ${GRADBUS_IMAGE:-gradbus}
  pull_policy: never
  restart: unless-stopped
  # Process 1 would ignore the signal with which a service aborts itself.
  init: true
  read_only: true
  cap_drop: [ALL]
  # Keeps Docker from asking outside servers for the name of a stopped container. They could answer
  # with a stranger's address, or so slowly that the container is found late when it is back.
  dns_search: .
  dns_opt: ["ndots:1"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-server: &server
  <<: *service
  # For the last snapshot. If it is cut short, the next start replays the journal instead.
  stop_grace_period: 10m
  depends_on: &after-keys
    keys: {condition: service_completed_successfully}

x-environment: &environment
  GRADBUS_MERGER: tcp://merger:7700
  GRADBUS_DATA_DIR: /data
  GRADBUS_KEYS: /keys
  # For health checks, and commands run with `exec`.
  GRADBUS_KEY: /keys/cluster.key
  GRADBUS_SYNC: ${GRADBUS_SYNC:-auto}
  GRADBUS_MAX_MEMORY: ${GRADBUS_MAX_MEMORY:-0}

x-healthcheck: &healthcheck
  interval: 5s
  timeout: 15s
  retries: 3

x-shard: &shard
  <<: *server
  command: gradbus-shard
  healthcheck:
    <<: *healthcheck
    test: >-
      gradbus call --merger "$$GRADBUS_ADVERTISE" '{"op": "status"}' | grep -q '"admitted": true'
    # For loading a large snapshot. The first success ends this period.
    start_period: 10m

services:
  # Makes the keys on the first start, and ends. Workers may run as any user, and need no more than
  # their own key, so it goes to a volume of its own.
  keys:
    <<: *service
    restart: "no"
    # The other services run the image that is built here.
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        BASE: ${GRADBUS_BASE:-debian:12-slim}
        OPTIMIZATION: ${GRADBUS_OPTIMIZATION:-3}
    command:
      - sh
      - -ec
      - |
        test -e /keys/cluster.key || gradbus keygen /keys admin
        test -e /keys/worker.key || gradbus keygen /keys worker
        cmp -s /keys/worker.key /worker-key/worker.key || install -m 644 /keys/worker.key /worker-key
    volumes: ["keys:/keys", "worker-key:/worker-key"]

  merger:
    <<: *server
    command: gradbus-merger
    environment:
      <<: *environment
      GRADBUS_SHARDS: 2
      GRADBUS_LISTEN: tcp://*:7700
      GRADBUS_PUBLISH: tcp://*:7701
      GRADBUS_ADVERTISE_PUBLISH: tcp://127.0.0.1:${GRADBUS_EVENTS_PORT:-7701}
    ports:
      - 127.0.0.1:${GRADBUS_MERGER_PORT:-7700}:7700
      - 127.0.0.1:${GRADBUS_EVENTS_PORT:-7701}:7701
    volumes: ["merger:/data", "keys:/keys:ro"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, gradbus, call, '{"op": "hello"}']
      start_period: 10m

  shard-0:
    <<: *shard
    environment:
      <<: *environment
      GRADBUS_ID: 0
      GRADBUS_LISTEN: tcp://*:7710
      GRADBUS_ADVERTISE: tcp://shard-0:7710
      GRADBUS_ADVERTISE_LOOPBACK: tcp://127.0.0.1:${GRADBUS_SHARD_0_PORT:-7710}
    ports: ["127.0.0.1:${GRADBUS_SHARD_0_PORT:-7710}:7710"]
    volumes: ["shard-0:/data", "keys:/keys:ro"]

  shard-1:
    <<: *shard
    environment:
      <<: *environment
      GRADBUS_ID: 1
      GRADBUS_LISTEN: tcp://*:7711
      GRADBUS_ADVERTISE: tcp://shard-1:7711
      GRADBUS_ADVERTISE_LOOPBACK: tcp://127.0.0.1:${GRADBUS_SHARD_1_PORT:-7711}
    ports: ["127.0.0.1:${GRADBUS_SHARD_1_PORT:-7711}:7711"]
    volumes: ["shard-1:/data", "keys:/keys:ro"]

  worker:
    <<: *service
    command: gradbus-worker
    depends_on: *after-keys
    deploy:
      replicas: ${GRADBUS_WORKERS:-2}
    user: ${GRADBUS_WORKER_USER:-10001:10001}
    environment:
      GRADBUS_MERGER: tcp://merger:7700
      GRADBUS_KEY: /worker-key/worker.key
    volumes:
      - worker-key:/worker-key:ro
      # Each worker's own, for its cache of jobs' data.
      - /var/tmp
    healthcheck:
      <<: *healthcheck
      test: >-
        gradbus call '{"op": "status"}' | grep -q "\"worker\": \"$$(hostname)-"

volumes:
  keys:
  worker-key:
  merger:
  shard-0:
  shard-1:
