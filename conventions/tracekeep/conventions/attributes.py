"""Attribute keys. Generated from the registry by `make generate`."""

from typing import Final

STEP_KIND: Final = "tracekeep.step.kind"
STEP_ID: Final = "tracekeep.step.id"
STEP_INDEX: Final = "tracekeep.step.index"
STEP_STATE: Final = "tracekeep.step.state"
STEP_PREVIOUS_STATE: Final = "tracekeep.step.previous_state"
STEP_ATTEMPT: Final = "tracekeep.step.attempt"
STEP_INPUT_DIGEST: Final = "tracekeep.step.input_digest"
STEP_OUTPUT_DIGEST: Final = "tracekeep.step.output_digest"
STEP_OUTCOME: Final = "tracekeep.step.outcome"
STEP_INTERRUPTION: Final = "tracekeep.step.interruption"
STEP_TRANSFER: Final = "tracekeep.step.transfer"
BUDGET_TIME_SPENT: Final = "tracekeep.budget.time.spent"
BUDGET_TIME_REMAINING: Final = "tracekeep.budget.time.remaining"
BUDGET_TOKENS_SPENT: Final = "tracekeep.budget.tokens.spent"
BUDGET_TOKENS_REMAINING: Final = "tracekeep.budget.tokens.remaining"
BUDGET_TOOL_CALLS_SPENT: Final = "tracekeep.budget.tool_calls.spent"
BUDGET_TOOL_CALLS_REMAINING: Final = "tracekeep.budget.tool_calls.remaining"
BUDGET_COST_SPENT: Final = "tracekeep.budget.cost.spent"
BUDGET_COST_REMAINING: Final = "tracekeep.budget.cost.remaining"
RUN_ID: Final = "tracekeep.run.id"
RUN_RESUMED: Final = "tracekeep.run.resumed"
SCENARIO: Final = "tracekeep.scenario"
VERSION_MODEL: Final = "tracekeep.version.model"
VERSION_PROMPT: Final = "tracekeep.version.prompt"
VERSION_DATA: Final = "tracekeep.version.data"
VERSION_DEPENDENCIES: Final = "tracekeep.version.dependencies"
FAILURE_TYPE: Final = "tracekeep.failure.type"
FAILURE_REASON: Final = "tracekeep.failure.reason"
FAILURE_MESSAGE: Final = "tracekeep.failure.message"
FAILURE_RECOVERABILITY: Final = "tracekeep.failure.recoverability"
FAILURE_NEXT_ACTION: Final = "tracekeep.failure.next_action"
FAILURE_RELATED_STEP: Final = "tracekeep.failure.related_step"
FAILURE_EVIDENCE: Final = "tracekeep.failure.evidence"
WRITE_RISK: Final = "tracekeep.write.risk"
WRITE_SOURCE: Final = "tracekeep.write.source"
WRITE_TOOL: Final = "tracekeep.write.tool"
WRITE_TARGET: Final = "tracekeep.write.target"
WRITE_PARAMETERS_DIGEST: Final = "tracekeep.write.parameters_digest"
WRITE_RECEIPT: Final = "tracekeep.write.receipt"
WRITE_READ_BACK: Final = "tracekeep.write.read_back"
WRITE_OUTCOME: Final = "tracekeep.write.outcome"
HANDOFF_STATE: Final = "tracekeep.handoff.state"
HANDOFF_ID: Final = "tracekeep.handoff.id"
HANDOFF_REASON: Final = "tracekeep.handoff.reason"
HANDOFF_CHECKPOINT: Final = "tracekeep.handoff.checkpoint"
HANDOFF_DECISION: Final = "tracekeep.handoff.decision"
HANDOFF_DECIDED_BY: Final = "tracekeep.handoff.decided_by"
EVALUATION_PASSED: Final = "tracekeep.evaluation.passed"
FEEDBACK_SCORE: Final = "tracekeep.feedback.score"
FEEDBACK_COMMENT: Final = "tracekeep.feedback.comment"
GUARDRAIL_NAME: Final = "tracekeep.guardrail.name"
GUARDRAIL_BLOCKED: Final = "tracekeep.guardrail.blocked"
SAMPLING_RULE: Final = "tracekeep.sampling.rule"
SAMPLING_BY_SESSION: Final = "tracekeep.sampling.by_session"
SAMPLING_WOULD_DROP: Final = "tracekeep.sampling.would_drop"
SAMPLING_PARTIAL: Final = "tracekeep.sampling.partial"
SAMPLING_PARTIAL_REASON: Final = "tracekeep.sampling.partial_reason"
SAMPLING_OPEN: Final = "tracekeep.sampling.open"

# How each key's text is redacted; see `vocabulary.Privacy`.
PRIVACY: Final = {
    STEP_ID: "label",
    STEP_STATE: "label",
    STEP_PREVIOUS_STATE: "label",
    STEP_INPUT_DIGEST: "content",
    STEP_OUTPUT_DIGEST: "content",
    RUN_ID: "label",
    SCENARIO: "structural",
    VERSION_MODEL: "structural",
    VERSION_PROMPT: "structural",
    VERSION_DATA: "structural",
    VERSION_DEPENDENCIES: "structural",
    FAILURE_REASON: "code",
    FAILURE_MESSAGE: "content",
    FAILURE_RELATED_STEP: "label",
    FAILURE_EVIDENCE: "code",
    WRITE_TOOL: "structural",
    WRITE_TARGET: "content",
    WRITE_PARAMETERS_DIGEST: "content",
    WRITE_RECEIPT: "content",
    WRITE_READ_BACK: "content",
    HANDOFF_ID: "label",
    HANDOFF_REASON: "content",
    HANDOFF_CHECKPOINT: "label",
    HANDOFF_DECIDED_BY: "content",
    FEEDBACK_COMMENT: "content",
    GUARDRAIL_NAME: "structural",
    SAMPLING_RULE: "structural",
}
