"""The seven findings. Each says where to look, and stays silent where the spans can't tell."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Final

from msgspec import Struct

from tracekeep.analysis.calls import Call, model_calls, tool_calls, tool_name, writes
from tracekeep.analysis.run import Run
from tracekeep.analysis.steps import Step
from tracekeep.analysis.timing import CLOCK_SLACK, covered
from tracekeep.analysis.unseen import unseen_results
from tracekeep.analysis.wording import duration
from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import Recoverability, StepKind, StepOutcome, WriteOutcome
from tracekeep.conventions.findings import FindingKind
from tracekeep.processors.classify.facts import MODEL_CALLS
from tracekeep.processors.config.analysis import Findings
from tracekeep.processors.config.fields import glob_matcher
from tracekeep.processors.model import Span

# Asking a model again can cure a poor answer, but not these.
_LASTING_MODEL_FAILURES: Final = frozenset(
    {"invalid_request", "context_overflow", "not_found", "permission_denied", "budget_exceeded"}
)
_WHATEVER_THE_ARGUMENTS: Final = (Recoverability.HUMAN_REQUIRED, Recoverability.TERMINAL)
_DOUBTS: Final[dict[str, str]] = {
    WriteOutcome.UNKNOWN: "may or may not have happened",
    WriteOutcome.MISMATCH: "was read back with a different value",
}

Hit = tuple[Step, str]


class Finding(Struct, frozen=True, array_like=True, gc=False):
    kind: FindingKind
    span_id: bytes
    detail: str


def find(run: Run, settings: Findings) -> list[Finding]:
    calls = tool_calls(run)
    return [
        Finding(kind, step.span_id, detail)
        for kind, detect in _DETECTORS.items()
        if kind not in settings.disable
        for step, detail in detect(run, calls, settings)
    ]


def kinds_found(spans: Sequence[Span], settings: Findings) -> set[str]:
    """For one trace's annotated, redacted spans."""
    return {finding.kind.value for finding in find(Run.of(spans), settings)}


def _by_name(calls: Iterable[Call]) -> Iterable[list[Call]]:
    grouped: dict[str, list[Call]] = {}
    for call in calls:
        grouped.setdefault(call.name, []).append(call)
    return grouped.values()


def _repeated_tool(_run: Run, calls: list[Call], settings: Findings) -> Iterator[Hit]:
    least, window = settings.repeated_tool.calls, round(settings.repeated_tool.within * 1e9)
    for same in _by_name(calls) if len(calls) >= least else ():
        starts = [call.start for call in same]
        first, after = max(
            ((bisect_left(starts, start - window), n + 1) for n, start in enumerate(starts)),
            key=lambda bounds: bounds[1] - bounds[0],
        )
        burst = same[first:after]
        if len(burst) >= least:
            seconds = (burst[-1].start - burst[0].start) / 1e9
            detail = f"{burst[0].name} was called {len(burst)} times in {duration(seconds)}"
            arguments = {call.arguments for call in burst}
            if None not in arguments:
                detail += f", with {'equal' if len(arguments) == 1 else 'differing'} arguments"
            yield burst[0].step, detail


def _is_incurable(call: Call) -> bool:
    failure = call.failure
    if failure is None or failure.recoverability is Recoverability.TRANSIENT:
        return False
    if call.has_span and call.step.kind in MODEL_CALLS:
        return call.arguments is not None and failure.reason in _LASTING_MODEL_FAILURES
    return call.arguments is not None or failure.recoverability in _WHATEVER_THE_ARGUMENTS


def _blind_retry(run: Run, calls: list[Call], settings: Findings) -> Iterator[Hit]:
    if not run.failures:
        return
    # After a write or a person's decision, the same call can have another result.
    changes = sorted(
        [write.step.end for write in writes(run) if not write.step.failure]
        + [step.start for step in run.steps if keys.HANDOFF_DECISION in step.marks]
    )
    models = [call._replace(name=call.step.profile.model or call.name) for call in model_calls(run)]
    failed: dict[tuple[str, str | None], Call] = {}
    repeats: dict[bytes, tuple[Call, list[Call]]] = {}
    for call in (*calls, *models):
        earlier = failed.get((call.name, call.arguments))
        if earlier and bisect_left(changes, earlier.end) >= bisect_left(changes, call.start + 1):
            is_same = call.arguments is not None or call.failure == earlier.failure
            if is_same and call.start >= earlier.end - min(CLOCK_SLACK, _half(earlier)):
                repeats.setdefault(earlier.step.span_id, (earlier, []))[1].append(call)
        elif _is_incurable(call):
            failed[call.name, call.arguments] = call
    for first, again in repeats.values():
        if first.failure and len(again) >= settings.blind_retry.repeats:
            times = "once" if len(again) == 1 else f"{len(again)} times"
            how = " unchanged" if first.arguments else ""
            cause = f"{first.failure.reason}, which retrying cannot cure"
            yield again[0].step, f"{first.name} was repeated{how} {times} after {cause}"


def _half(call: Call) -> int:
    return (call.end - call.start) // 2


def _denied_loop(_run: Run, calls: list[Call], settings: Findings) -> Iterator[Hit]:
    for same in _by_name(calls) if len(calls) >= settings.denied_loop.calls else ():
        streaks: list[list[Call]] = [[]]
        for call in same:
            # Without a span of its own, a call is not known to have succeeded.
            if call.is_denied or (streaks[-1] and (call.failure or not call.has_span)):
                streaks[-1].append(call)
            elif streaks[-1]:
                streaks.append([])
        longest = max(streaks, key=len)
        if len(longest) >= settings.denied_loop.calls:
            asked = f"{longest[0].name} was asked for {len(longest)} times"
            yield longest[0].step, f"{asked} though permission was refused"


@lru_cache(maxsize=16)
def _search_tools(globs: tuple[str, ...]) -> Callable[[str], bool]:
    return glob_matcher(list(globs), ignore_case=True)


def _empty_retrieval(run: Run, _calls: list[Call], settings: Findings) -> Iterator[Hit]:
    def outcome(step: Step) -> object:
        return step.marks.get(keys.STEP_OUTCOME)

    def retrieves(step: Step) -> bool:
        is_tool = step.kind is StepKind.TOOL
        return step.kind is StepKind.RETRIEVER or (is_tool and is_search(tool_name(step)))

    if not any(outcome(step) == StepOutcome.EMPTY for step in run.steps):
        return
    answer = max((s for s in run.steps if s.conversation), key=lambda s: s.start, default=None)
    if not answer or answer.failure or (answer.conversation and answer.conversation.requested):
        return
    is_search = _search_tools(tuple(settings.empty_retrieval.tools))
    before = [s for s in run.steps if retrieves(s) and s.end <= answer.start + CLOCK_SLACK]
    # Of a search tool and the retriever in it, the inner one knows best, if it knows at all.
    above = run.nearest_above(retrieves)
    repeats = {
        outer.span_id if outcome(step) else step.span_id
        for step in before
        if (outer := above.get(step.span_id))
    }
    tried = [step for step in before if step.span_id not in repeats and not step.failure]
    last_find = max((s.end for s in tried if outcome(s) != StepOutcome.EMPTY), default=-1)
    empty = [s for s in tried if outcome(s) == StepOutcome.EMPTY and s.start >= last_find]
    if empty:
        yield empty[-1], f"an answer was generated after {tool_name(empty[-1])} found nothing"


def _external_wait(run: Run, _calls: list[Call], settings: Findings) -> Iterator[Hit]:
    if not run.seconds or run.seconds < settings.external_wait.min_duration:
        return
    outside = [
        step
        for step in run.steps
        if keys.HANDOFF_STATE not in step.marks
        and (
            step.kind in (StepKind.TOOL, StepKind.RETRIEVER)
            or (step.is_client and step.kind in (None, StepKind.SPAN))
        )
    ]
    model = [(step.start, step.end) for step in run.steps if step.kind in MODEL_CALLS]
    waited = covered([*model, *((step.start, step.end) for step in outside)]) - covered(model)
    share = waited / (run.end - run.start)
    if share >= settings.external_wait.share:
        longest = max(outside, key=lambda step: step.seconds)
        spent = f"{share:.0%} of {duration(run.seconds)} went on outside calls"
        yield longest, f"{spent}; the longest was {tool_name(longest)}"


def _unverified_write(run: Run, _calls: list[Call], _settings: Findings) -> Iterator[Hit]:
    for write in writes(run):
        if doubt := _DOUBTS.get(write.outcome):
            yield write.step, f"the write {write.tool} {doubt}"
        elif write.outcome == WriteOutcome.UNVERIFIED and not write.has_receipt:
            yield write.step, f"the write {write.tool} has no receipt"


def _unseen_result(run: Run, calls: list[Call], _settings: Findings) -> Iterator[Hit]:
    for call in unseen_results(run, calls):
        yield call.step, f"the result of {call.name} is in no later prompt"


_DETECTORS: Final[dict[FindingKind, Callable[[Run, list[Call], Findings], Iterator[Hit]]]] = {
    FindingKind.REPEATED_TOOL: _repeated_tool,
    FindingKind.BLIND_RETRY: _blind_retry,
    FindingKind.DENIED_LOOP: _denied_loop,
    FindingKind.EMPTY_RETRIEVAL: _empty_retrieval,
    FindingKind.EXTERNAL_WAIT: _external_wait,
    FindingKind.UNVERIFIED_WRITE: _unverified_write,
    FindingKind.UNSEEN_RESULT: _unseen_result,
}
