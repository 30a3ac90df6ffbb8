groups:
  - id: registry.tracekeep.budget
    type: attribute_group
    brief: "What a step spent, and what its run has left."
    attributes:
      - id: tracekeep.budget.time.spent
        brief: Seconds spent by this step.
        stability: development
        type: double
        examples: [1.5]
      - id: tracekeep.budget.time.remaining
        brief: Seconds left after this step.
        stability: development
        type: double
        examples: [1.5]
      - id: tracekeep.budget.tokens.spent
        brief: Tokens spent by this step.
        stability: development
        type: int
        examples: [1200]
      - id: tracekeep.budget.tokens.remaining
        brief: Tokens left after this step.
        stability: development
        type: int
        examples: [1200]
      - id: tracekeep.budget.tool_calls.spent
        brief: Tool calls spent by this step.
        stability: development
        type: int
        examples: [1]
      - id: tracekeep.budget.tool_calls.remaining
        brief: Tool calls left after this step.
        stability: development
        type: int
        examples: [1]
      - id: tracekeep.budget.cost.spent
        brief: Estimated US dollars spent by this step.
        stability: development
        type: double
        examples: [0.02]
      - id: tracekeep.budget.cost.remaining
        brief: Estimated US dollars left after this step.
        stability: development
        type: double
        examples: [0.02]
  - id: tracekeep.budget.standard
    type: attribute_group
    brief: Standard attributes used beside these.
    attributes:
      - ref: gen_ai.usage.input_tokens
      - ref: gen_ai.usage.output_tokens
