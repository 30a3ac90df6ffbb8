"""One run told in order, for the terminal and the console alike."""

from typing import Any, Final

from msgspec import Struct

from tracekeep.analysis.calls import model_calls, writes
from tracekeep.analysis.findings import find
from tracekeep.analysis.keys import BUDGETS
from tracekeep.analysis.run import Run
from tracekeep.analysis.selection import iso_time
from tracekeep.analysis.steps import Step
from tracekeep.analysis.summary import Outcome, model_of, outcome_of, silent_calls
from tracekeep.analysis.timing import critical_path
from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import HandoffState, PartialReason, WriteOutcome
from tracekeep.processors.config.analysis import Findings

STORY_VERSION: Final = 1

_BUDGET_KEYS: Final = frozenset(key for pair in BUDGETS.values() for key in pair)
_PARTIAL: Final[dict[str | None, str]] = {
    PartialReason.UNFINISHED: "The run never ended: it hung or crashed.",
    PartialReason.OPEN_SPANS: "The run ended while some of its steps were still open.",
    PartialReason.LATE: "Earlier spans were sampled out before a late one made the trace matter.",
    PartialReason.MEMORY: "Earlier spans were given up under memory pressure.",
}


class Line(Struct, omit_defaults=True):
    """One step. Times are seconds from the run's start."""

    span_id: str
    name: str
    depth: int
    start: float
    seconds: float
    kind: str | None = None
    model: str | None = None
    # When the run waited on this step itself; None for a step off the critical path.
    critical: list[tuple[float, float]] | None = None
    previous_state: str | None = None
    state: str | None = None
    attempt: str | None = None
    outcome: str | None = None
    failure: dict[str, Any] | None = None
    passes_failure_on: bool = False
    write: dict[str, Any] | None = None
    handoff: dict[str, Any] | None = None
    budget: dict[str, dict[str, float | None]] | None = None
    tokens: dict[str, int] | None = None
    cost: float | None = None
    scores: dict[str, float] | None = None
    findings: list[str] | None = None
    is_open: bool = False
    is_orphan: bool = False


class Wait(Struct):
    """How long the run waited on a step itself, not on those below it."""

    span_id: str
    name: str
    seconds: float


class Story(Struct):
    format: int
    trace_id: str
    name: str
    started: str
    seconds: float
    labels: dict[str, str]
    outcome: Outcome
    ending: str
    rule: str | None
    weight: float | None
    tokens: dict[str, int] | None
    cost: float | None
    unpriced_models: list[str]
    # Longest first.
    critical_path: list[Wait]
    findings: list[dict[str, str]]
    missing: list[str]
    steps: list[Line]


def tell(run: Run, settings: Findings) -> Story:
    lines = {step.span_id: _line(run, step) for step in run.steps}
    waits = []
    for span_id, intervals in critical_path(run).items():
        line = lines[span_id]
        line.critical = [((a - run.start) / 1e9, (b - run.start) / 1e9) for a, b in intervals]
        if seconds := sum(end - start for start, end in intervals) / 1e9:
            waits.append(Wait(line.span_id, line.name, seconds))
    for step in run.failures:
        assert step.failure is not None
        lines[step.span_id].passes_failure_on = False
        lines[step.span_id].failure = step.failure._asdict() | {
            "related_step": step.mark(keys.FAILURE_RELATED_STEP)
        }
    missing = _missing_spans(run)
    for write in writes(run):
        lines[write.step.span_id].write = {
            "tool": write.tool,
            "risk": write.step.mark(keys.WRITE_RISK),
            "outcome": write.outcome,
            "has_receipt": write.has_receipt,
        }
        if not write.has_receipt and write.outcome != WriteOutcome.FAILED:
            missing.append(f"The write {write.tool} has no receipt.")
    for step, usage, cost in run.spends:
        lines[step.span_id].tokens = {"input": usage.input, "output": usage.output}
        lines[step.span_id].cost = cost
    silent = silent_calls(run, model_calls(run))
    if silent:
        missing.append(f"No tokens were reported for {_some(silent, 'model call')}.")
    unpriced = sorted({model_of(spend.step) for spend in run.spends if spend.cost is None})
    if unpriced:
        missing.append(f"The cost leaves out models without a price: {', '.join(unpriced)}.")
    findings = find(run, settings)
    for finding in findings:
        line = lines[finding.span_id]
        line.findings = [*(line.findings or ()), finding.kind.value]
    costs = [spend.cost for spend in run.spends if spend.cost is not None]
    tokens = {
        "input": sum(spend.usage.input for spend in run.spends),
        "output": sum(spend.usage.output for spend in run.spends),
    }
    return Story(
        STORY_VERSION,
        run.trace_id.hex(),
        run.head.name,
        iso_time(run.start // 10**9),
        run.seconds,
        run.labels,
        outcome_of(run),
        _ending(run),
        run.first_mark(keys.SAMPLING_RULE),
        run.head.weight,
        tokens if run.spends else None,
        sum(costs) if costs else None,
        unpriced,
        sorted(waits, key=lambda wait: wait.seconds, reverse=True),
        [{"kind": f.kind.value, "span_id": f.span_id.hex(), "detail": f.detail} for f in findings],
        list(dict.fromkeys(missing)),
        list(lines.values()),
    )


def _line(run: Run, step: Step) -> Line:
    marks, depth = step.marks, run.depth[step.span_id]
    line = Line(
        step.span_id.hex(),
        step.name,
        depth,
        (step.start - run.start) / 1e9,
        step.seconds,
        step.kind,
        step.profile.model,
        previous_state=step.mark(keys.STEP_PREVIOUS_STATE),
        state=step.mark(keys.STEP_STATE),
        attempt=step.mark(keys.STEP_ATTEMPT),
        outcome=step.mark(keys.STEP_INTERRUPTION) or step.mark(keys.STEP_OUTCOME),
        passes_failure_on=step.failure is not None,
        scores=dict(step.scores) or None,
        is_open=step.is_open,
        is_orphan=depth == 0 and not step.is_local_root,
    )
    if line.outcome == "error" and step.failure is None:
        line.outcome = "retried"
    if keys.HANDOFF_STATE in marks or keys.HANDOFF_DECISION in marks:
        line.handoff = {
            "state": step.mark(keys.HANDOFF_STATE) or HandoffState.NEEDS_OPERATOR.value,
            "id": step.mark(keys.HANDOFF_ID),
            "decision": step.mark(keys.HANDOFF_DECISION),
        }
    if not _BUDGET_KEYS.isdisjoint(marks):
        line.budget = {
            name: {"spent": _number(marks.get(spent)), "remaining": _number(marks.get(remaining))}
            for name, (spent, remaining) in BUDGETS.items()
            if spent in marks or remaining in marks
        }
    return line


def _number(value: Any) -> float | None:
    return value if isinstance(value, int | float) and abs(value) < 1e18 else None


def _some(steps: list[Step], noun: str) -> str:
    names = list(dict.fromkeys(step.name for step in steps))
    listed = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
    return f"{len(steps):,} {noun}{'s' if len(steps) > 1 else ''} ({listed})"


def _missing_spans(run: Run) -> list[str]:
    missing = []
    if cause := _PARTIAL.get(run.partial_reason):
        missing.append(cause)
    if run.root is None:
        missing.append("The root span is missing.")
    elif run.root.parent_id:
        missing.append("The trace began in a caller whose spans are not here.")
    if run.orphans:
        missing.append(f"The parent is missing for {_some(run.orphans, 'span')}.")
    if unended := [step for step in run.steps if step.is_open]:
        missing.append(f"No end was recorded for {_some(unended, 'span')}.")
    return missing


def _ending(run: Run) -> str:
    """Why the run stopped, in a sentence."""
    said = []
    last = run.failures[-1] if run.failures else None
    if last and last.failure:
        failure = last.failure
        cause = (
            f"{failure.type} {failure.reason}{f' ({failure.evidence})' if failure.evidence else ''}"
        )
        which = f"The last of {len(run.failures):,} failures was" if run.failures[1:] else "Failed"
        said.append(f"{which} at {last.name}: {cause}.")
    if run.handoff:
        said.append(f"Handed to a person: {run.handoff.mark(keys.HANDOFF_STATE)}.")
    elif not run.root or run.root.is_open:
        said.append("No end of the run was recorded.")
    elif last and last.failure and run.root.failure:
        said.append(f"Next action: {last.failure.next_action}.")
    elif run.first_mark(keys.STEP_INTERRUPTION) == "cancelled" and not last:
        said.append("Cancelled by its caller.")
    else:
        said.append("The run went on to its end." if last else "Ran to its end.")
    return " ".join(said)
