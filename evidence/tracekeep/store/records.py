"""What the store takes and returns. Importing this needs no extra."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Final

from msgspec import Struct

from tracekeep.conventions.enums import (
    FailureType,
    HandoffDecision,
    HandoffState,
    NextAction,
    Recoverability,
    StepKind,
    StepOutcome,
    WriteOutcome,
    WriteRisk,
)


class Record(Struct, frozen=True):
    """Its `repr` leaves content out, as records end up in logs and tracebacks."""

    def __repr__(self) -> str:
        shown = (
            f"{name}={'...' if name in _CONTENT else repr(getattr(self, name))}"
            for name in self.__struct_fields__
            if getattr(self, name) is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"


_CONTENT: Final = frozenset(
    {"message", "note", "parameters", "snapshot", "target", "details", "evidence"}
)


class Failure(Record, frozen=True):
    """Why a step failed, and what should happen next."""

    type: FailureType
    reason: str
    recoverability: Recoverability
    next_action: NextAction
    step: str | None = None
    related_step: str | None = None
    evidence: str | None = None
    message: str | None = None
    attempt: int = 1
    retry_after: float | None = None

    @property
    def has_public_evidence(self) -> bool:
        """A status code, or the name of a budget's limit. Any other evidence is content."""
        evidence = self.evidence or ""
        return evidence in Amounts.__struct_fields__ or (
            evidence.isdecimal() and len(evidence) == 3
        )


class Amounts(Record, frozen=True):
    """Of a budget: limits, what is spent, or what is left. None is no limit. Cost is in dollars."""

    seconds: float | None = None
    tokens: int | None = None
    tool_calls: int | None = None
    cost: float | None = None


class StepRecord(Record, frozen=True):
    id: str
    name: str
    kind: StepKind
    seconds: float
    state: str | None = None
    outcome: StepOutcome | None = None
    failure_reason: str | None = None
    input_digest: str | None = None
    output_digest: str | None = None


class Checkpoint(Record, frozen=True):
    name: str
    snapshot: Any = None
    state: str | None = None


class RunIds(Record, frozen=True):
    """Whose run a ticket or a write belongs to. `user` is a digest."""

    run: str
    trace: str | None = None
    session: str | None = None
    user: str | None = None


class Writer(Record, frozen=True):
    """One try at a run. A resumed run's `execution` is its claim on the ticket."""

    name: str
    ids: RunIds
    execution: str
    ticket_id: str | None = None
    # The caller chose the run's id, so another execution with it is the same job again.
    is_restartable: bool = False


class Evidence(Record, frozen=True):
    """What a person needs to decide, and another process to go on."""

    steps: list[StepRecord] = []
    spent: Amounts = Amounts()
    remaining: Amounts = Amounts()
    snapshot: Any = None
    checkpoints: list[Checkpoint] = []
    state: str | None = None
    # The rest is for the resumed run.
    limits: Amounts = Amounts()
    transitions: dict[str, list[str]] | None = None
    next_index: int = 0
    attributes: dict[str, Any] = {}
    reference: str | None = None


class Decision(Record, frozen=True):
    action: HandoffDecision
    by: str
    at: datetime
    note: str | None = None
    parameters: dict[str, Any] = {}
    tool: str | None = None
    checkpoint: str | None = None


class WriteRecord(Record, frozen=True):
    """Without `ended_at`, the write is running or its process died."""

    id: str
    outcome: WriteOutcome
    risk: WriteRisk
    run_id: str
    trace_id: str | None
    ticket_id: str | None
    started_at: datetime
    ended_at: datetime | None
    name: str | None = None
    target: Any = None


class TicketStatus(StrEnum):
    WAITING = "waiting"  # for a decision
    DECIDED = "decided"  # and waiting for a resumer
    CLAIMED = "claimed"  # a resumer is running, or died
    FAILED = "failed"  # the resumed run raised
    DONE = "done"
    EXPIRED = "expired"
    CLOSED = "closed"  # by an operator, or by an erasure


OPEN: Final = (
    TicketStatus.WAITING,
    TicketStatus.DECIDED,
    TicketStatus.CLAIMED,
    TicketStatus.FAILED,
)


class TicketRecord(Record, frozen=True):
    """From `run_name` on, fields are empty if the ticket is erased or its key is not at hand."""

    id: str
    status: TicketStatus
    state: HandoffState
    run_id: str
    trace_id: str | None
    created_at: datetime
    changed_at: datetime
    expires_at: datetime | None
    run_name: str | None = None
    reason: str | None = None
    failure: Failure | None = None
    decision: Decision | None = None
    claimed_by: str | None = None
    # Lists leave these two out.
    evidence: Evidence | None = None
    writes: list[WriteRecord] | None = None

    def __repr__(self) -> str:
        return f"TicketRecord(id={self.id!r}, status='{self.status}', state='{self.state}')"


class AuditEntry(Record, frozen=True):
    """`origin` is the account, host and process. An unreadable entry has no actor or origin."""

    number: int
    at: datetime
    action: str
    subject: str
    run_id: str | None
    trace_id: str | None
    actor: str | None = None
    origin: str | None = None
    details: dict[str, Any] = {}
