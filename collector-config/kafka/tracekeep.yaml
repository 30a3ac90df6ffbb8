# Every gateway has this config and the same TRACEKEEP_KEY, but a TRACEKEEP_HOME of its own.
sampling:
  routine_rate: 5%
gateway:
  grpc: 127.0.0.1:14317
  http: 127.0.0.1:14318  # also /metrics, /healthz and /readyz
exporters:
  - name: backend
    endpoint: http://127.0.0.1:5317
    protocol: grpc
    signals: [traces, logs]  # Jaeger and Tempo take only traces
