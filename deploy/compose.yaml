# One machine, each service in its own container. See docs/deploy.md.
name: turnlog

x-servers: &servers
  TURNLOG_NATS_URL: nats://turnlog:${NATS_PASSWORD:?see docs/deploy.md}@nats:4222
  TURNLOG_DATABASE_URL: postgresql://turnlog:${POSTGRES_PASSWORD:?see docs/deploy.md}@postgres:5432/turnlog

x-kept: &kept
  restart: unless-stopped
  # It rotates its files. The default driver fills the disk that NATS writes to.
  logging: {driver: local}

x-confined: &confined
  <<: *kept
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *confined
  image: ${TURNLOG_IMAGE:-turnlog}
  init: true
  volumes: [/tmp]
  environment: *servers
  env_file: [{path: app.env, required: false}]
  networks: [default, servers]
  ulimits: {nofile: 65536}
  # Longer than TURNLOG_DRAIN_SECONDS.
  stop_grace_period: 40s
  depends_on:
    nats: {condition: service_healthy}
    postgres: {condition: service_healthy}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      # Past any HTTP_PROXY that app.env sets.
      - import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/readyz')
    interval: 10s
    timeout: 5s
    start_period: 60s

services:
  edge:
    <<: *confined
    image: nginx:1.28-alpine
    user: "101"
    command: [nginx, -e, stderr, -c, /etc/turnlog/edge.conf, -g, "daemon off;"]
    volumes: ["./edge.conf:/etc/turnlog/edge.conf:ro"]
    tmpfs: [/tmp]
    ulimits: {nofile: 65536}
    ports: ["${TURNLOG_PUBLISH:-127.0.0.1:8000}:8080"]
    networks: [edge]
    depends_on:
      # nginx looks the gateway's name up once.
      gateway: {condition: service_healthy, restart: true}

  gateway:
    <<: *service
    command: turnlog serve app.py --host 0.0.0.0 --port 8000 --only gateway
    networks: [edge, default, servers]
    environment:
      <<: *servers
      TURNLOG_SECRET: ${TURNLOG_SECRET:?see docs/deploy.md}

  ingest:
    <<: *service
    command: turnlog serve app.py --host 0.0.0.0 --port 8000 --only ingest

  dispatcher:
    <<: *service
    command: turnlog serve app.py --host 0.0.0.0 --port 8000 --only dispatcher

  approvals:
    <<: *service
    command: turnlog serve app.py --host 0.0.0.0 --port 8000 --only approvals

  projector:
    <<: *service
    command: turnlog serve app.py --host 0.0.0.0 --port 8000 --only projector

  nats:
    <<: *confined
    image: nats:2.10.27-alpine
    command: [nats-server, --config, /etc/turnlog/server.conf]
    environment:
      NATS_PASSWORD: '"${NATS_PASSWORD:?see docs/deploy.md}"'
      NATS_STORE_SIZE: ${NATS_STORE_SIZE:-20GB}
    volumes: ["./nats/server.conf:/etc/turnlog/server.conf:ro", "nats:/data"]
    networks: [servers]
    stop_grace_period: 60s
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 5s
      start_period: 5m

  postgres:
    <<: *kept
    image: postgres:17
    environment:
      POSTGRES_USER: turnlog
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see docs/deploy.md}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [servers]
    shm_size: 256m
    stop_grace_period: 60s
    healthcheck:
      # Over TCP, which the image keeps closed while it creates the database.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, turnlog]
      interval: 5s
      start_period: 5m

networks:
  # For these two alone, so that no other service gets the address of a gateway that restarts.
  edge:
  servers: {internal: true}

volumes:
  nats:
  postgres:
