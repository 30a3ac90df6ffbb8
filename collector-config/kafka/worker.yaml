# Kafka -> this Collector -> one gateway. Run one of these beside each gateway.
receivers:
  kafka/traces: &consumer
    brokers: ["${env:KAFKA_BROKER:-127.0.0.1:9092}"]
    traces: {topics: [tracekeep-spans]}
    group_id: tracekeep-spans
    initial_offset: earliest
    # A record counts as read once the gateway has taken it, or has refused it for good.
    message_marking: {after: true, on_error: false, on_permanent_error: true}
    error_backoff: {enabled: true, initial_interval: 1s, max_interval: 5s, multiplier: 2}
  kafka/logs:
    <<: *consumer
    logs: {topics: [tracekeep-logs]}
    group_id: tracekeep-logs

exporters:
  otlp/tracekeep:
    endpoint: 127.0.0.1:14317
    tls: {insecure: true}
    compression: none
    timeout: 30s
    # Kafka is the queue, and the receiver retries.
    sending_queue: {enabled: false}
    retry_on_failure: {enabled: false}

service:
  telemetry:
    metrics: {level: none}
  pipelines:
    traces:
      receivers: [kafka/traces]
      exporters: [otlp/tracekeep]
    logs:
      receivers: [kafka/logs]
      exporters: [otlp/tracekeep]
