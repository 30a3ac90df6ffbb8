# The gateway for jaeger/collector.yaml and tempo/collector.yaml.
sampling:
  routine_rate: 5%
gateway:
  grpc: 127.0.0.1:14317
  http: 127.0.0.1:14318  # also /metrics, /healthz and /readyz
exporters:
  - name: collector
    endpoint: http://127.0.0.1:14319
    protocol: grpc
    compression: none
    signals: [traces]
