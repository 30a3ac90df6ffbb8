# Collector -> tracekeep -> Jaeger, in containers:
#   export TRACEKEEP_KEY=$(openssl rand -hex 32)    # keep it: digests depend on it
#   docker compose -f collector-config/compose.yaml up --build
name: tracekeep

services:
  collector:
    image: otel/opentelemetry-collector:0.165.0
    command: [--config, /etc/collector.yaml]
    environment:
      LISTEN_HOST: 0.0.0.0
      JAEGER_ENDPOINT: http://jaeger:5317
    volumes:
      - ./jaeger/collector.yaml:/etc/collector.yaml:ro
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    depends_on: [jaeger]

  tracekeep:
    build:
      context: ..
      dockerfile: collector-config/Dockerfile
    # In the Collector's network, so that both hops stay on loopback.
    network_mode: service:collector
    depends_on:
      collector: {condition: service_started, restart: true}
    environment:
      TRACEKEEP_KEY: ${TRACEKEEP_KEY:?set it to 32 or more random characters}
    volumes:
      - ./tracekeep.yaml:/etc/tracekeep.yaml:ro
      - outbox:/var/lib/tracekeep
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 1m
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:14318/healthz", timeout=3)
      interval: 10s

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    command: [--config, /etc/jaeger.yaml]
    environment:
      LISTEN_HOST: 0.0.0.0
    volumes:
      - ./jaeger/jaeger.yaml:/etc/jaeger.yaml:ro
    ports:
      - 127.0.0.1:16686:16686

volumes:
  outbox:
