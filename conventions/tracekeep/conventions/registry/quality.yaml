groups:
  - id: registry.tracekeep.quality
    type: attribute_group
    brief: Judgements of an answer. A failed evaluation or a block is a failure.
    attributes:
      - id: tracekeep.evaluation.passed
        brief: Whether the answer passed the evaluation.
        stability: development
        type: boolean
      - id: tracekeep.feedback.score
        brief: A user's rating.
        stability: development
        type: double
        examples: [1.0]
      - id: tracekeep.feedback.comment
        brief: Digest of a user's comment.
        stability: development
        annotations: {tracekeep: {privacy: content}}
        type: string
        examples: ["tk1:5be1c0de:0f3a9c41d27e48b6a1c5e09d7b3f6284:57"]
      - id: tracekeep.guardrail.name
        brief: The guardrail that ran.
        stability: development
        annotations: {tracekeep: {privacy: structural}}
        type: string
        examples: ["no_card_numbers"]
      - id: tracekeep.guardrail.blocked
        brief: Whether the guardrail blocked.
        stability: development
        type: boolean
  - id: tracekeep.quality.standard
    type: attribute_group
    brief: Standard attributes used beside these.
    attributes:
      - ref: gen_ai.evaluation.name
      - ref: gen_ai.evaluation.score.value
      - ref: gen_ai.evaluation.score.label
