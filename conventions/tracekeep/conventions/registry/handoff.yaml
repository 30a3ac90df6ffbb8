groups:
  - id: registry.tracekeep.handoff
    type: attribute_group
    brief: A run that waits for a person.
    attributes:
      - id: tracekeep.handoff.state
        brief: What the person is needed for.
        stability: development
        annotations: {tracekeep: {enum: HandoffState}}
        type:
          members:
            - {id: needs_approval, value: NEEDS_APPROVAL, stability: development, brief: An action waits for consent.}
            - {id: needs_clarification, value: NEEDS_CLARIFICATION, stability: development, brief: The task is unclear.}
            - {id: needs_operator, value: NEEDS_OPERATOR, stability: development, brief: The agent cannot go on alone.}
            - {id: security_review, value: SECURITY_REVIEW, stability: development, brief: Something looks unsafe.}
      - id: tracekeep.handoff.id
        brief: Id of the ticket.
        stability: development
        annotations: {tracekeep: {privacy: label}}
        type: string
        examples: ["9d2f6c1ab07e"]
      - id: tracekeep.handoff.reason
        brief: Digest of the reason.
        stability: development
        annotations: {tracekeep: {privacy: content}}
        type: string
        examples: ["tk1:5be1c0de:0f3a9c41d27e48b6a1c5e09d7b3f6284:57"]
      - id: tracekeep.handoff.checkpoint
        brief: The checkpoint to go on from.
        stability: development
        annotations: {tracekeep: {privacy: label}}
        type: string
        examples: ["before_write"]
      - id: tracekeep.handoff.decision
        brief: What the person decided.
        stability: development
        annotations: {tracekeep: {enum: HandoffDecision}}
        type:
          members:
            - {id: approve, value: approve, stability: development, brief: Go ahead.}
            - {id: reject, value: reject, stability: development, brief: Do not do it.}
            - {id: supply, value: supply, stability: development, brief: Go on with these parameters.}
            - {id: switch_tool, value: switch_tool, stability: development, brief: Go on with another tool.}
            - {id: rollback, value: rollback, stability: development, brief: Return to a checkpoint.}
            - {id: abort, value: abort, stability: development, brief: End the run.}
      - id: tracekeep.handoff.decided_by
        brief: Digest of the name of the person who decided.
        stability: development
        annotations: {tracekeep: {privacy: content}}
        type: string
        examples: ["tk1:5be1c0de:0f3a9c41d27e48b6a1c5e09d7b3f6284:57"]
