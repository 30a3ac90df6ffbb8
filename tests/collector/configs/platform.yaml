# The platform team's Collector.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC:-127.0.0.1:4317}
      http:
        endpoint: ${env:OTLP_HTTP:-127.0.0.1:14318}  # behind the proxy

# Order matters here.
processors:
  memory_limiter: {check_interval: 1s, limit_mib: 1000}
  attributes/region:
    actions:
      - {key: cloud.region, value: "eu-west-1", action: upsert}
  batch:

exporters:
  # Our own backend.
  otlp/main: &backend
    endpoint: ${env:MAIN:-127.0.0.1:5317}
    tls:
      insecure: true
  otlp/metrics:
    <<: *backend
    endpoint: ${env:METRICS:-127.0.0.1:6317}

# RED metrics.
connectors:
  spanmetrics:
    metrics_flush_interval: 200ms

service:
  telemetry:
    metrics: {level: none}
  pipelines:
    traces:
      receivers: [otlp]
      processors: &usual [memory_limiter, attributes/region, batch]
      exporters:
        - spanmetrics  # feeds the alerts
        - otlp/main  # kept for a week
    # Logs go to the same place.
    logs:
      receivers: [otlp]
      processors: *usual
      exporters: [otlp/main]  # no archive yet
    metrics:
      receivers: [otlp, spanmetrics]
      exporters: [otlp/metrics]
