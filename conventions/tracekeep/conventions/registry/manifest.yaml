name: tracekeep
description: Steps, budgets, failures, writes and human handoffs of LLM agents.
schema_url: https://tracekeep.invalid/schemas/0.1.0
dependencies:
  - schema_url: https://opentelemetry.io/schemas/1.41.1
    registry_path: https://github.com/open-telemetry/semantic-conventions@v1.41.1[model]
