"""Attribute values. Generated from the registry by `make generate`."""

from enum import StrEnum
from typing import Final


class StepKind(StrEnum):
    """What the step does."""

    GENERATION = "generation"
    TOOL = "tool"
    RETRIEVER = "retriever"
    AGENT = "agent"
    CHAIN = "chain"
    EMBEDDING = "embedding"
    EVALUATOR = "evaluator"
    GUARDRAIL = "guardrail"
    SPAN = "span"
    EVENT = "event"


class StepOutcome(StrEnum):
    """How the step ended."""

    OK = "ok"
    EMPTY = "empty"
    DENIED = "denied"
    ERROR = "error"


class Interruption(StrEnum):
    """Why an error on this span is not a failure."""

    CANCELLED = "cancelled"
    RETRIED = "retried"


class FailureType(StrEnum):
    """Where the fault lies."""

    MODEL = "MODEL"
    TOOL = "TOOL"
    DATA = "DATA"
    STATE = "STATE"
    SECURITY = "SECURITY"
    BUDGET = "BUDGET"


class Recoverability(StrEnum):
    """Whether the run can go on."""

    RECOVERABLE = "recoverable"
    TRANSIENT = "transient"
    CONDITIONAL = "conditional"
    HUMAN_REQUIRED = "human_required"
    TERMINAL = "terminal"


class NextAction(StrEnum):
    """What should happen next."""

    RETRY = "retry"
    REPAIR = "repair"
    DEGRADE = "degrade"
    ROLLBACK = "rollback"
    HANDOFF = "handoff"
    ABORT = "abort"


class WriteRisk(StrEnum):
    """How much harm the write can do. Every write has it."""

    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    UNKNOWN = "unknown"


class WriteSource(StrEnum):
    """How the write is known."""

    DECLARED = "declared"
    CALLED = "called"
    REQUESTED = "requested"


class WriteOutcome(StrEnum):
    """Whether the write happened."""

    CONFIRMED = "confirmed"
    UNVERIFIED = "unverified"
    MISMATCH = "mismatch"
    FAILED = "failed"
    UNKNOWN = "unknown"


class HandoffState(StrEnum):
    """What the person is needed for."""

    NEEDS_APPROVAL = "NEEDS_APPROVAL"
    NEEDS_CLARIFICATION = "NEEDS_CLARIFICATION"
    NEEDS_OPERATOR = "NEEDS_OPERATOR"
    SECURITY_REVIEW = "SECURITY_REVIEW"


class HandoffDecision(StrEnum):
    """What the person decided."""

    APPROVE = "approve"
    REJECT = "reject"
    SUPPLY = "supply"
    SWITCH_TOOL = "switch_tool"
    ROLLBACK = "rollback"
    ABORT = "abort"


class PartialReason(StrEnum):
    """Why the trace is partial."""

    UNFINISHED = "unfinished"
    OPEN_SPANS = "open_spans"
    LATE = "late"
    MEMORY = "memory"


BY_ATTRIBUTE: Final[dict[str, type[StrEnum]]] = {
    "tracekeep.step.kind": StepKind,
    "tracekeep.step.outcome": StepOutcome,
    "tracekeep.step.interruption": Interruption,
    "tracekeep.failure.type": FailureType,
    "tracekeep.failure.recoverability": Recoverability,
    "tracekeep.failure.next_action": NextAction,
    "tracekeep.write.risk": WriteRisk,
    "tracekeep.write.source": WriteSource,
    "tracekeep.write.outcome": WriteOutcome,
    "tracekeep.handoff.state": HandoffState,
    "tracekeep.handoff.decision": HandoffDecision,
    "tracekeep.sampling.partial_reason": PartialReason,
}
