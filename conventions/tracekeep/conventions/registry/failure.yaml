groups:
  - id: registry.tracekeep.failure
    type: attribute_group
    brief: "Why a step failed, and what to do next."
    attributes:
      - id: tracekeep.failure.type
        brief: Where the fault lies.
        stability: development
        annotations: {tracekeep: {enum: FailureType}}
        type:
          members:
            - {id: model, value: MODEL, stability: development, brief: "The model failed, or its answer is unusable."}
            - {id: tool, value: TOOL, stability: development, brief: A tool or outside service failed.}
            - {id: data, value: DATA, stability: development, brief: "The data is missing, stale or wrong."}
            - {id: state, value: STATE, stability: development, brief: The agent's own state or logic is broken.}
            - {id: security, value: SECURITY, stability: development, brief: "Permission was refused, or a guardrail blocked."}
            - {id: budget, value: BUDGET, stability: development, brief: "Time, tokens, calls or money ran out."}
      - id: tracekeep.failure.reason
        brief: A lower-case code for the cause.
        stability: development
        annotations: {tracekeep: {privacy: code}}
        type: string
        examples: ["rate_limited"]
      - id: tracekeep.failure.message
        brief: Digest of the free-text explanation.
        stability: development
        annotations: {tracekeep: {privacy: content}}
        type: string
        examples: ["tk1:5be1c0de:0f3a9c41d27e48b6a1c5e09d7b3f6284:57"]
      - id: tracekeep.failure.recoverability
        brief: Whether the run can go on.
        stability: development
        annotations: {tracekeep: {enum: Recoverability}}
        type:
          members:
            - {id: recoverable, value: recoverable, stability: development, brief: The agent can mend it.}
            - {id: transient, value: transient, stability: development, brief: It may pass by itself.}
            - {id: conditional, value: conditional, stability: development, brief: It can be mended if something else changes.}
            - {id: human_required, value: human_required, stability: development, brief: Only a person can mend it.}
            - {id: terminal, value: terminal, stability: development, brief: The run cannot go on.}
      - id: tracekeep.failure.next_action
        brief: What should happen next.
        stability: development
        annotations: {tracekeep: {enum: NextAction}}
        type:
          members:
            - {id: retry, value: retry, stability: development, brief: "Try again, after a wait."}
            - {id: repair, value: repair, stability: development, brief: Correct the request and try again.}
            - {id: degrade, value: degrade, stability: development, brief: Go on with less.}
            - {id: rollback, value: rollback, stability: development, brief: Return to a checkpoint.}
            - {id: handoff, value: handoff, stability: development, brief: Ask a person.}
            - {id: abort, value: abort, stability: development, brief: "Stop, with any partial results."}
      - id: tracekeep.failure.related_step
        brief: Id of the step that led to the failure.
        stability: development
        annotations: {tracekeep: {privacy: label}}
        type: string
        examples: ["query_metrics-3"]
      - id: tracekeep.failure.evidence
        brief: "Small evidence, such as a status code."
        stability: development
        annotations: {tracekeep: {privacy: code}}
        type: string
        examples: ["429"]
  - id: tracekeep.failure.standard
    type: attribute_group
    brief: Standard attributes used beside these.
    attributes:
      - ref: error.type
