# Jaeger 2, with traces in memory: for trying things out.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:5317

exporters:
  jaeger_storage_exporter:
    trace_storage: memory

extensions:
  jaeger_storage:
    backends:
      memory:
        memory: {max_traces: 100000}
  jaeger_query:
    enable_tracing: false
    storage: {traces: memory}
    http:
      endpoint: ${env:LISTEN_HOST:-127.0.0.1}:16686
    grpc:
      endpoint: 127.0.0.1:16685

service:
  extensions: [jaeger_storage, jaeger_query]
  telemetry:
    metrics: {level: none}
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
