groups:
  - id: registry.tracekeep.sampling
    type: attribute_group
    brief: Why a span was kept. Its weight is in the tracestate.
    attributes:
      - id: tracekeep.sampling.rule
        brief: The rule that decided.
        stability: development
        annotations: {tracekeep: {privacy: structural}}
        type: string
        examples: ["failure"]
      - id: tracekeep.sampling.by_session
        brief: "The chance was drawn for the session, not the trace."
        stability: development
        type: boolean
      - id: tracekeep.sampling.would_drop
        brief: The span left in a dry run. Its verdict was to drop it.
        stability: development
        type: boolean
      - id: tracekeep.sampling.partial
        brief: Spans of this trace are missing or never ended.
        stability: development
        type: boolean
      - id: tracekeep.sampling.partial_reason
        brief: Why the trace is partial.
        stability: development
        annotations: {tracekeep: {enum: PartialReason}}
        type:
          members:
            - {id: unfinished, value: unfinished, stability: development, brief: "The root never ended: the run hung or crashed."}
            - {id: open_spans, value: open_spans, stability: development, brief: "The root ended, but another span never did."}
            - {id: late, value: late, stability: development, brief: The trace was dropped before this span made it must-keep.}
            - {id: memory, value: memory, stability: development, brief: Earlier spans were given up under memory pressure.}
      - id: tracekeep.sampling.open
        brief: The span had not ended. Its end time is when it was exported; the finished span may follow.
        stability: development
        type: boolean
