groups:
  - id: registry.tracekeep.write
    type: attribute_group
    brief: A change to the world outside the agent.
    attributes:
      - id: tracekeep.write.risk
        brief: How much harm the write can do. Every write has it.
        stability: development
        annotations: {tracekeep: {enum: WriteRisk}}
        type:
          members:
            - {id: low, value: low, stability: development, brief: Easy to undo.}
            - {id: medium, value: medium, stability: development, brief: Can be undone with effort.}
            - {id: high, value: high, stability: development, brief: Hard or impossible to undo.}
            - {id: unknown, value: unknown, stability: development, brief: Nobody declared it.}
      - id: tracekeep.write.source
        brief: How the write is known.
        stability: development
        annotations: {tracekeep: {enum: WriteSource}}
        type:
          members:
            - {id: declared, value: declared, stability: development, brief: The application said so.}
            - {id: called, value: called, stability: development, brief: A tool that writes was called.}
            - {id: requested, value: requested, stability: development, brief: A model asked for a tool that writes; it may not have run.}
      - id: tracekeep.write.tool
        brief: The tool that writes.
        stability: development
        annotations: {tracekeep: {privacy: structural}}
        type: string
        examples: ["update_budget"]
      - id: tracekeep.write.target
        brief: Digest of what is changed.
        stability: development
        annotations: {tracekeep: {privacy: content}}
        type: string
        examples: ["tk1:5be1c0de:0f3a9c41d27e48b6a1c5e09d7b3f6284:57"]
      - id: tracekeep.write.parameters_digest
        brief: Digest of the parameters.
        stability: development
        annotations: {tracekeep: {privacy: content}}
        type: string
        examples: ["tk1:5be1c0de:0f3a9c41d27e48b6a1c5e09d7b3f6284:57"]
      - id: tracekeep.write.receipt
        brief: "Digest of the answer from the system written to. A model saying \"done\" is no receipt."
        stability: development
        annotations: {tracekeep: {privacy: content}}
        type: string
        examples: ["tk1:5be1c0de:0f3a9c41d27e48b6a1c5e09d7b3f6284:57"]
      - id: tracekeep.write.read_back
        brief: Digest of what an independent read found afterwards.
        stability: development
        annotations: {tracekeep: {privacy: content}}
        type: string
        examples: ["tk1:5be1c0de:0f3a9c41d27e48b6a1c5e09d7b3f6284:57"]
      - id: tracekeep.write.outcome
        brief: Whether the write happened.
        stability: development
        annotations: {tracekeep: {enum: WriteOutcome}}
        type:
          members:
            - {id: confirmed, value: confirmed, stability: development, brief: A read-back found what was expected.}
            - {id: unverified, value: unverified, stability: development, brief: Nothing checked it.}
            - {id: mismatch, value: mismatch, stability: development, brief: A read-back found something else.}
            - {id: failed, value: failed, stability: development, brief: It is known not to have happened.}
            - {id: unknown, value: unknown, stability: development, brief: "It may have happened, as after a timeout."}
