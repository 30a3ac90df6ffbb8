---
# Four spaces, shared lists and merged pipelines.
receivers:
    otlp:
        protocols:
            grpc: &unused
                endpoint: "127.0.0.1:4317"
    otlp/edge:
        protocols:
            http: {endpoint: '127.0.0.1:14317'}
processors:
    batch/small: {send_batch_size: 50, send_batch_max_size: 100}
    tail_sampling:
        policies:
        - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}
exporters:
    otlphttp/vendor:
        endpoint: http://127.0.0.1:5318
        headers:
            x-note: |
                # not a comment
    otlp/archive:
        endpoint: 127.0.0.1:6317
        sending_queue: {enabled: false}
service:
    pipelines:
        logs: &shared
            receivers: [otlp]
            processors: [batch/small]
            exporters: &everywhere
            - otlphttp/vendor  # billed by the byte
            # The archive is for audits.
            - otlp/archive
        metrics: *shared
        traces:
            <<: *shared
            processors: [tail_sampling, batch/small]
        # The same logs again.
        logs/again:
            receivers: [otlp]  # as above
            exporters: [otlp/archive]
        traces/edge:
            receivers: [otlp/edge]
            exporters: [otlp/archive]
        metrics/edge:
            receivers: [otlp/edge]
            exporters: *everywhere
# The end.
