# Put POSTGRES_PASSWORD and KGSERVE_API_KEY in .env, then: docker compose up --detach --build
# docs/deployment.md has the rest.
name: kgserve

x-kgserve: &kgserve
  build: {context: ., target: server}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["data:/data"]
  environment: &environment
    KGSERVE_DATABASE_URL: postgresql://kgserve@postgres:5432/kgserve
    # Apart from the address, so that any character may be in it.
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD in .env}
    KGSERVE_REDIS_URL: redis://redis:6379
  depends_on:
    migrate: {condition: service_completed_successfully}
  logging: &logging
    driver: local

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: kgserve
      POSTGRES_PASSWORD: *password
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, which the server does not offer while it is still making the database.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, kgserve]
      interval: 2s
      retries: 30
    logging: *logging

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-lru]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
    logging: *logging

  migrate:
    <<: *kgserve
    restart: "no"
    command: [kgserve, migrate]
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *kgserve
    command: [kgserve, serve, --host, 0.0.0.0, --port, "8000", --workers, "${API_WORKERS:-2}"]
    environment:
      <<: *environment
      KGSERVE_API_KEY: ${KGSERVE_API_KEY:?put KGSERVE_API_KEY in .env}
    ports: ["${API_ADDRESS:-127.0.0.1:8000}:8000"]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      timeout: 5s
      start_period: 60s

  trainer:
    <<: *kgserve
    build: {context: ., target: cpu}
    command: [trainer, schedule, --every, "${TRAIN_EVERY:-1h}"]

  # docker compose --profile gpu up --detach --build --scale trainer=0
  trainer-gpu:
    <<: *kgserve
    profiles: [gpu]
    build: {context: ., target: gpu}
    command: [trainer, schedule, --every, "${TRAIN_EVERY:-1h}", --device, cuda]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

volumes:
  data:
  postgres:
