"""One trace as a tree of steps, however untidily its spans arrived."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Final, NamedTuple, Self

from tracekeep.analysis import keys as where
from tracekeep.analysis.steps import Step, label, step_of
from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import PartialReason, StepKind
from tracekeep.processors.classify.facts import MODEL_CALLS, Usage
from tracekeep.processors.classify.usage import count_once
from tracekeep.processors.model import Span
from tracekeep.processors.prices import estimate_cost

_JUDGEMENTS: Final = (StepKind.EVALUATOR, StepKind.EVENT)


class Spend(NamedTuple):
    """Tokens at the step where they arose. A cost of None means that the model has no price."""

    step: Step
    usage: Usage
    cost: float | None


class Run:
    """`steps` are in reading order: each before its children, and those by their start."""

    def __init__(self, trace_id: bytes, arrivals: Iterable[Step]) -> None:
        self.trace_id = trace_id
        self.by_id = _distinct(arrivals)
        self.steps: list[Step] = []
        self.depth: dict[bytes, int] = {}
        self.parent: dict[bytes, Step] = {}
        self.tops: list[Step] = []
        self._arrange()
        self.root = next((step for step in self.tops if not step.parent_id), None) or next(
            (step for step in self.tops if step.is_local_root), None
        )
        self.orphans = [step for step in self.tops if not step.is_local_root]
        self._settle_throttled_requests()
        timed = [step for step in self.steps if not self._is_afterthought(step)]
        self.start = min((step.start for step in timed), default=0)
        self.end = max((step.end for step in timed), default=0)

    @classmethod
    def of(cls, spans: Iterable[Span]) -> Self:
        """From one trace's annotated, redacted spans."""
        listed = list(spans)
        return cls(listed[0].trace_id if listed else b"", map(step_of, listed))

    @property
    def head(self) -> Step:
        return self.root or self.tops[0]

    @property
    def seconds(self) -> float:
        """Wall time."""
        return (self.end - self.start) / 1e9

    def first_mark(self, key: str) -> str | None:
        return next(
            (step.mark(key) for step in (self.head, *self.steps) if key in step.marks), None
        )

    @cached_property
    def labels(self) -> dict[str, str]:
        marks = {}
        for step in (*reversed(self.steps), self.head):
            marks.update(step.marks)
        found = {
            name: next((label(marks[key]) for key in listed if marks.get(key) is not None), None)
            for name, listed in where.LABELS.items()
        }
        return {name: value for name, value in found.items() if value}

    @property
    def is_only_judged(self) -> bool:
        """Scores sent after the run are all there is. Their sender could not know that."""
        return all(
            top.parent_id and top.is_local_root and top.kind is StepKind.EVALUATOR
            for top in self.tops
        )

    @cached_property
    def partial_reason(self) -> str | None:
        """Why the sampler marked the trace partial, unless the spans it missed came after all."""
        if self.is_only_judged:
            return PartialReason.LATE
        reasons = {step.mark(keys.SAMPLING_PARTIAL_REASON) for step in self.steps} - {None}
        if self.root and not self.orphans and not any(step.is_open for step in self.steps):
            reasons -= {"unfinished", "open_spans"}
        return min(map(str, reasons), default=None)

    @property
    def is_whole(self) -> bool:
        return self.root is not None and not self.orphans and not self.partial_reason

    @cached_property
    def failures(self) -> list[Step]:
        """The steps where failures arose, in order. Those that only passed one on are left out."""
        below: dict[bytes, set[tuple[str, str]]] = {}
        arisen = []
        for step in reversed(self.steps):
            seen = below.pop(step.span_id, None) or set()
            if step.failure:
                cause = step.failure[:2]
                if not (cause in seen or (seen and step.profile.failure_is_vague)):
                    arisen.append(step)
                seen.add(cause)
            if seen and (parent := self.parent.get(step.span_id)):
                larger, smaller = sorted((seen, below.get(parent.span_id, set())), key=len)[::-1]
                larger |= smaller
                below[parent.span_id] = larger
        return sorted(arisen, key=lambda step: step.end)

    @cached_property
    def handoff(self) -> Step | None:
        """The step at which the run was left waiting for a person."""
        paused = [step for step in self.steps if keys.HANDOFF_STATE in step.marks]
        decided = {
            step.mark(keys.HANDOFF_ID) for step in self.steps if keys.HANDOFF_DECISION in step.marks
        }
        waiting = [step for step in paused if step.mark(keys.HANDOFF_ID) not in decided]
        return min(reversed(waiting), key=lambda step: step.end, default=None)

    @cached_property
    def spends(self) -> list[Spend]:
        metered = [step for step in self.steps if step.usage or step.kind in MODEL_CALLS]
        parents = {span_id: parent.span_id for span_id, parent in self.parent.items()}
        counted = count_once(metered, dict.fromkeys(self.by_id) | parents)
        return [
            Spend(step, usage, estimate_cost(step.profile.model, step.profile.provider, usage))
            for step, usage in counted
        ]

    def nearest_above(self, is_wanted: Callable[[Step], bool]) -> dict[bytes, Step]:
        """For each step that has one, its nearest ancestor of the wanted sort."""
        above: dict[bytes, Step] = {}
        for step in self.steps:
            if parent := self.parent.get(step.span_id):
                nearest = parent if is_wanted(parent) else above.get(parent.span_id)
                if nearest:
                    above[step.span_id] = nearest
        return above

    def _arrange(self) -> None:
        by_start = sorted(self.by_id.values(), key=lambda s: (s.start, -s.end, s.span_id))
        children: dict[bytes, list[Step]] = {}
        for step in by_start:
            children.setdefault(step.parent_id, []).append(step)
        # The second round takes spans whose parents form a circle.
        for top in (*(step for step in by_start if step.parent_id not in self.by_id), *by_start):
            if top.span_id in self.depth:
                continue
            self.tops.append(top)
            self.depth[top.span_id] = 0
            stack = [top]
            while stack:
                step = stack.pop()
                self.steps.append(step)
                for child in reversed(children.get(step.span_id, ())):
                    if child.span_id not in self.depth:
                        self.depth[child.span_id] = self.depth[step.span_id] + 1
                        self.parent[child.span_id] = step
                        stack.append(child)

    def _settle_throttled_requests(self) -> None:
        """One inside a model call fares as that call did. Only raw files still need this."""
        for step in self.steps:
            call = self.parent.get(step.span_id) if step.profile.throttled else None
            if call and call.kind in MODEL_CALLS:
                step.failure = call.failure

    def _is_afterthought(self, step: Step) -> bool:
        """Feedback can come days later, and is no part of the run's time."""
        is_judgement = step.kind in _JUDGEMENTS or bool(step.scores)
        return is_judgement and self.root is not None and step.start > self.root.end


def _distinct(arrivals: Iterable[Step]) -> dict[bytes, Step]:
    """One step for each span: a finished copy replaces an open one, and notes are merged in."""
    by_id: dict[bytes, Step] = {}
    notes = []
    for step in arrivals:
        earlier = by_id.get(step.span_id)
        if step.is_note:
            notes.append(step)
        elif earlier is None or (not step.is_open, step.end) > (not earlier.is_open, earlier.end):
            by_id[step.span_id] = step
    for note in notes:
        if noted := by_id.get(note.span_id):
            noted.failure = noted.failure or note.failure
            noted.marks = note.marks | noted.marks
            noted.scores += [score for score in note.scores if score not in noted.scores]
    return by_id
