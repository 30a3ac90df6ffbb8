# Applications -> this Collector -> Kafka, keyed by trace id. Run any number of these.
# The topics hold RAW spans and logs: see docs/scaling.md.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:4317
      http:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024

exporters:
  kafka:
    brokers: ["${env:KAFKA_BROKER:-127.0.0.1:9092}"]
    traces: {topic: tracekeep-spans}
    logs: {topic: tracekeep-logs}
    partition_traces_by_id: true
    producer:
      required_acks: -1  # all replicas
      # A larger record is dropped. The default is 1 MB; the receiver takes requests of 20 MiB.
      max_message_bytes: 22020096
    timeout: 30s
    retry_on_failure: {initial_interval: 1s, max_interval: 5s, max_elapsed_time: 0s}  # for ever
    sending_queue:
      block_on_overflow: true  # push back on senders; don't drop

service:
  telemetry:
    metrics: {level: none}
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [kafka]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [kafka]
