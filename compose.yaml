# docker compose up -d                      one process, on SQLite
# docker compose --profile cluster up -d    PostgreSQL and two workers; set POSTGRES_PASSWORD in .env first
# Keys go in .env, beside this file. docs/install.md has the rest.
name: hubbub

x-hubbub: &hubbub
  build:
    context: .
    args:
      EXTRAS: anthropic mcp postgres ${HUBBUB_EXTRAS:-}
  env_file: [{path: .env, required: false}]
  volumes: [home:/data]
  init: true
  restart: unless-stopped
  stop_grace_period: 35s # more than server.drain_seconds
  read_only: true
  tmpfs: [/tmp, "/home/hubbub:uid=1000,gid=1000"]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  healthcheck: {test: [CMD, ready], interval: 15s, timeout: 10s, start_period: 30s}
  logging: &logging {driver: json-file, options: {max-size: 20m, max-file: "5"}}

x-worker: &worker
  <<: *hubbub
  profiles: [cluster]
  environment:
    HUBBUB_DATABASE_URL: postgresql://hubbub@postgres/hubbub
    PGPASSWORD: ${POSTGRES_PASSWORD:-}
  depends_on:
    postgres: {condition: service_healthy}

services:
  hubbub:
    <<: *hubbub
    profiles: [""] # only while no profile is chosen
    ports: ["127.0.0.1:2026:2026"]

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:2026:2026"]

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:2027:2026"]

  postgres:
    image: postgres:17
    profiles: [cluster]
    environment:
      POSTGRES_USER: hubbub
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-} # there is no default: while it is empty, PostgreSQL does not start
    volumes: [postgres:/var/lib/postgresql/data]
    restart: unless-stopped
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, hubbub], interval: 5s, start_period: 30s}
    logging: *logging

volumes:
  home:
  postgres:
