# Applications -> this Collector -> tracekeep -> this Collector -> Tempo.
# Run it beside: tracekeep serve --config ../tracekeep.yaml
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:4317
      http:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:4318
  # Back from the gateway, redacted and sampled. Nothing else should send here.
  otlp/tracekeep:
    protocols:
      grpc:
        endpoint: 127.0.0.1:14319

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024

exporters:
  # To the gateway. Never give this queue a `storage`: it holds raw text.
  otlp/tracekeep:
    endpoint: 127.0.0.1:14317
    tls: {insecure: true}
    compression: none
    timeout: 30s
    retry_on_failure: {initial_interval: 1s, max_interval: 5s, max_elapsed_time: 0s}  # for ever
    sending_queue:
      block_on_overflow: true  # push back on senders; don't drop
  otlp/tempo:
    endpoint: ${env:TEMPO_ENDPOINT:-http://127.0.0.1:5317}
    tls: {insecure: true}  # an https:// endpoint uses TLS all the same
    headers:
      X-Scope-OrgID: ${env:TEMPO_TENANT:-single-tenant}  # read only if multitenancy is on
    # With no queue or retry here, kept spans wait out an outage in the gateway's disk outbox.
    sending_queue: {enabled: false}
    retry_on_failure: {enabled: false}

service:
  telemetry:
    metrics: {level: none}
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp/tracekeep]
    # Tempo stores no logs, but a log record that reports a failure keeps its trace.
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp/tracekeep]
    traces/tracekeep:
      receivers: [otlp/tracekeep]
      exporters: [otlp/tempo]
