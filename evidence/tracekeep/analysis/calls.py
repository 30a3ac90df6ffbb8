"""A run's tool calls, model calls and writes: each once, though several spans may record it."""

from collections import Counter
from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

from tracekeep.analysis.run import Run
from tracekeep.analysis.steps import Step
from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import FailureType, StepKind, WriteOutcome, WriteSource
from tracekeep.conventions.taxonomy import Failure
from tracekeep.processors.classify.facts import MODEL_CALLS


class Call(NamedTuple):
    step: Step
    name: str
    start: int
    end: int
    arguments: str | None
    call_id: str | None
    failure: Failure | None
    # False for a call that shows only in a model's messages.
    has_span: bool = True

    @property
    def is_denied(self) -> bool:
        if self.failure and self.failure.reason == "permission_denied":
            return True
        return self.has_span and self.step.marks.get(keys.STEP_OUTCOME) == "denied"


class Write(NamedTuple):
    step: Step
    tool: str
    outcome: str
    has_receipt: bool


def tool_name(step: Step) -> str:
    return step.profile.tool or step.name


def _once(run: Run, is_call: Callable[[Step], bool], name: Callable[[Step], str]) -> list[Call]:
    """A span around one namesake is that same call. Around several, they are its attempts."""
    steps = [step for step in run.steps if is_call(step)]
    above = run.nearest_above(is_call) if len(steps) > 1 else {}
    wrappers = {
        step.span_id: outer.span_id
        for step in steps
        if (outer := above.get(step.span_id)) and name(outer) == name(step)
    }
    inside = Counter(wrappers.values())
    calls: dict[bytes, Call] = {}
    for step in steps:
        wrapper = wrappers.get(step.span_id, b"")
        own = Call(step, name(step), step.start, step.end, step.input, step.call_id, step.failure)
        if inside[wrapper] == 1:
            outer_call = calls.pop(wrapper)
            own = outer_call._replace(
                arguments=outer_call.arguments or own.arguments,
                call_id=outer_call.call_id or own.call_id,
                failure=outer_call.failure or own.failure,
            )
        if inside[step.span_id] <= 1:
            calls[step.span_id] = own
    return sorted(calls.values(), key=lambda call: call.start)


def model_calls(run: Run) -> list[Call]:
    calls = _once(run, lambda step: step.kind in MODEL_CALLS, lambda step: str(step.kind))
    # An SDK and its instrumentor can record one call side by side.
    distinct = {
        (usage.response_id, usage.output)
        if (usage := call.step.usage) and usage.response_id
        else call.step.span_id: call
        for call in calls
    }
    return list(distinct.values())


def tool_calls(run: Run) -> list[Call]:
    calls = _once(run, lambda step: step.kind is StepKind.TOOL, tool_name)
    return calls or _calls_in_messages(run)


def _calls_in_messages(run: Run) -> list[Call]:
    """Instrumentors of model clients make no tool spans; a failure shows in the next prompt."""
    turns = [call.step for call in model_calls(run) if call.step.conversation]
    calls = []
    for turn, following in zip_longest(turns, turns[1:]):
        requests = turn.conversation.requested if turn.conversation else []
        failure = following.failure if following and len(requests) == 1 else None
        if failure and failure.type is FailureType.MODEL:
            failure = None
        calls += [
            Call(turn, each.tool, turn.end, turn.end, each.arguments, each.call_id, failure, False)
            for each in requests
        ]
    return calls


def writes(run: Run) -> list[Write]:
    """Those that ran. One that a model only asked for, or that waits for approval, did not."""
    marked = [step for step in run.steps if _ran_a_write(step)]
    if not marked:
        return []
    above = run.nearest_above(_ran_a_write)
    repeats = set()
    for step in marked:
        outer = above.get(step.span_id)
        if outer and not _is_declared(step):
            repeats.add(step.span_id)
        elif outer and not _is_declared(outer):
            repeats.add(outer.span_id)
    with_spans = {_write_tool(step) for step in marked if step.kind is not StepKind.GENERATION}
    own = [
        step
        for step in marked
        if step.span_id not in repeats
        and (step.kind is not StepKind.GENERATION or _write_tool(step) not in with_spans)
    ]
    # Frameworks make an ordinary tool span for the call at which they pause.
    if run.handoff and own and not _is_declared(own[-1]):
        last_turn = max((step.start for step in run.steps if step.conversation), default=0)
        if own[-1].start > last_turn:
            own.pop()
    return [
        Write(step, _write_tool(step), _outcome(step), bool(step.marks.get(keys.WRITE_RECEIPT)))
        for step in own
    ]


def _ran_a_write(step: Step) -> bool:
    marks = step.marks
    if keys.WRITE_RISK not in marks or marks.get(keys.WRITE_SOURCE) == WriteSource.REQUESTED:
        return False
    return keys.WRITE_OUTCOME in marks or keys.HANDOFF_STATE not in marks


def _is_declared(step: Step) -> bool:
    return step.marks.get(keys.WRITE_SOURCE) != WriteSource.CALLED


def _write_tool(step: Step) -> str:
    return step.mark(keys.WRITE_TOOL) or tool_name(step)


def _outcome(step: Step) -> str:
    if declared := step.mark(keys.WRITE_OUTCOME):
        return declared.lower()
    failure = None if step.kind is StepKind.GENERATION else step.failure
    if step.is_open or (failure and failure.reason in ("timeout", "unavailable")):
        return WriteOutcome.UNKNOWN.value
    return (WriteOutcome.FAILED if failure else WriteOutcome.UNVERIFIED).value
