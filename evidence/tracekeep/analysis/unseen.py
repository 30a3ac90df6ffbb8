"""Which tool results never reached a later prompt."""

from bisect import bisect_left
from collections.abc import Iterator

from tracekeep.analysis.calls import Call
from tracekeep.analysis.run import Run
from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import StepKind


def unseen_results(run: Run, calls: list[Call]) -> Iterator[Call]:
    """Only calls with an id are judged: any other result may have been pasted into a message."""
    turns = [(step, step.conversation) for step in run.steps if step.conversation]
    if not calls or not turns or not run.is_whole:
        return
    seen = set[str]().union(*(conversation.results for _, conversation in turns))
    # Many tool spans lack the id, which the model's request for the same call has.
    ids: dict[tuple[str, str | None], set[str]] = {}
    for _, conversation in turns:
        for request in (*conversation.requested, *conversation.recalled):
            if request.call_id and request.arguments:
                ids.setdefault((request.tool, request.arguments), set()).add(request.call_id)
    unanswered = {request for request, asked in ids.items() if seen.isdisjoint(asked)}
    starts = sorted(step.start for step, _ in turns)
    last_unreadable = max(
        (step.start for step, c in turns if not c.is_legible or c.has_result_without_id), default=-1
    )
    enclosing = run.nearest_above(lambda step: step.kind is StepKind.TOOL)

    for call in calls:
        if call.call_id:
            is_missing = call.call_id not in seen
        else:
            is_missing = (call.name, call.arguments) in unanswered
        if not is_missing or call.step.output in seen or not _has_result(call):
            continue
        following = bisect_left(starts, call.end)
        if following < len(starts) and last_unreadable < call.end:
            # The last tool of an inner agent answers the outer call, not a prompt.
            outer = enclosing.get(call.step.span_id)
            if outer is None or starts[following] < outer.end:
                yield call


def _has_result(call: Call) -> bool:
    marks = call.step.marks
    passes_control = keys.HANDOFF_STATE in marks or keys.STEP_TRANSFER in marks
    return call.has_span and not (call.failure or call.step.is_open or passes_control)
