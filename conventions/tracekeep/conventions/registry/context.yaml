groups:
  - id: registry.tracekeep.context
    type: attribute_group
    brief: "Which run this is, and what it ran on. Run, session and user are three separate ids."
    attributes:
      - id: tracekeep.run.id
        brief: "Identifies a run, across pauses and services."
        stability: development
        annotations: {tracekeep: {privacy: label}}
        type: string
        examples: ["6f1c2d9e8a7b4c30"]
      - id: tracekeep.run.resumed
        brief: The run goes on from a handoff. Such a trace is always kept.
        stability: development
        type: boolean
      - id: tracekeep.scenario
        brief: "The kind of task, for comparing like with like."
        stability: development
        annotations: {tracekeep: {privacy: structural}}
        type: string
        examples: ["account_diagnosis"]
      - id: tracekeep.version.model
        brief: Version of the model or its settings.
        stability: development
        annotations: {tracekeep: {privacy: structural}}
        type: string
        examples: ["2026-08"]
      - id: tracekeep.version.prompt
        brief: Version of the prompt.
        stability: development
        annotations: {tracekeep: {privacy: structural}}
        type: string
        examples: ["v8"]
      - id: tracekeep.version.data
        brief: Version of the data or index.
        stability: development
        annotations: {tracekeep: {privacy: structural}}
        type: string
        examples: ["2026-12-01"]
      - id: tracekeep.version.dependencies
        brief: Version of the agent's code and dependencies.
        stability: development
        annotations: {tracekeep: {privacy: structural}}
        type: string
        examples: ["1.4.2"]
  - id: tracekeep.context.standard
    type: attribute_group
    brief: Standard attributes used beside these.
    attributes:
      - ref: session.id
      - ref: user.id
      - ref: deployment.environment.name
