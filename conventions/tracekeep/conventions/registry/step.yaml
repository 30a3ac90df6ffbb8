groups:
  - id: registry.tracekeep.step
    type: attribute_group
    brief: One step of an agent's run.
    attributes:
      - id: tracekeep.step.kind
        brief: What the step does.
        stability: development
        annotations: {tracekeep: {enum: StepKind}}
        type:
          members:
            - {id: generation, value: generation, stability: development, brief: A call to a language model.}
            - {id: tool, value: tool, stability: development, brief: "A call to a tool, MCP tools included."}
            - {id: retriever, value: retriever, stability: development, brief: A search for documents.}
            - {id: agent, value: agent, stability: development, brief: "An agent, or a whole run."}
            - {id: chain, value: chain, stability: development, brief: "A fixed sequence of steps, or other orchestration."}
            - {id: embedding, value: embedding, stability: development, brief: A call to an embedding model.}
            - {id: evaluator, value: evaluator, stability: development, brief: A judgement of an answer.}
            - {id: guardrail, value: guardrail, stability: development, brief: A safety check.}
            - {id: span, value: span, stability: development, brief: Any other work.}
            - {id: event, value: event, stability: development, brief: A point in time.}
      - id: tracekeep.step.id
        brief: Identifies the step within its run.
        stability: development
        annotations: {tracekeep: {privacy: label}}
        type: string
        examples: ["query_metrics-3"]
      - id: tracekeep.step.index
        brief: "Position of the step in its run, from 0."
        stability: development
        type: int
        examples: [3]
      - id: tracekeep.step.state
        brief: State of the agent during the step.
        stability: development
        annotations: {tracekeep: {privacy: label}}
        type: string
        examples: ["TOOL_RUNNING"]
      - id: tracekeep.step.previous_state
        brief: State that the agent came from.
        stability: development
        annotations: {tracekeep: {privacy: label}}
        type: string
        examples: ["PLANNING"]
      - id: tracekeep.step.attempt
        brief: "Which attempt at the step this is, from 1."
        stability: development
        type: int
        examples: [2]
      - id: tracekeep.step.input_digest
        brief: Digest of the step's input.
        stability: development
        annotations: {tracekeep: {privacy: content}}
        type: string
        examples: ["tk1:5be1c0de:0f3a9c41d27e48b6a1c5e09d7b3f6284:57"]
      - id: tracekeep.step.output_digest
        brief: Digest of the step's output.
        stability: development
        annotations: {tracekeep: {privacy: content}}
        type: string
        examples: ["tk1:5be1c0de:0f3a9c41d27e48b6a1c5e09d7b3f6284:57"]
      - id: tracekeep.step.outcome
        brief: How the step ended.
        stability: development
        annotations: {tracekeep: {enum: StepOutcome}}
        type:
          members:
            - {id: ok, value: ok, stability: development, brief: It gave a result.}
            - {id: empty, value: empty, stability: development, brief: It ran and found nothing.}
            - {id: denied, value: denied, stability: development, brief: It was refused.}
            - {id: error, value: error, stability: development, brief: It failed.}
      - id: tracekeep.step.interruption
        brief: Why an error on this span is not a failure.
        stability: development
        annotations: {tracekeep: {enum: Interruption}}
        type:
          members:
            - {id: cancelled, value: cancelled, stability: development, brief: The caller stopped listening.}
            - {id: retried, value: retried, stability: development, brief: A retry inside the same model call succeeded.}
      - id: tracekeep.step.transfer
        brief: The step passes control to another agent. This is never a handoff.
        stability: development
        type: boolean
  - id: tracekeep.step.standard
    type: attribute_group
    brief: Standard attributes used beside these.
    attributes:
      - ref: gen_ai.operation.name
      - ref: gen_ai.tool.name
