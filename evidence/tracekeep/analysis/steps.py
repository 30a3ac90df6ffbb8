"""Reduces an annotated, redacted span to the few facts that analysis needs."""

import hashlib
import math
from collections.abc import Iterable
from functools import cache
from typing import Any, Final

from msgspec import Struct

from tracekeep.analysis import keys as where
from tracekeep.analysis.conversation import Conversation, conversation_of
from tracekeep.conventions import attributes as keys
from tracekeep.conventions import taxonomy
from tracekeep.conventions.enums import FailureType, NextAction, Recoverability, StepKind
from tracekeep.conventions.taxonomy import Failure
from tracekeep.processors.classify.classifier import Classifier, text_of
from tracekeep.processors.classify.facts import Profile, Usage
from tracekeep.processors.classify.layout import Layout
from tracekeep.processors.classify.signals import member
from tracekeep.processors.config.root import Writes
from tracekeep.processors.memo import Memo
from tracekeep.processors.model import STATUS_ERROR, Attributes, Origin, Span, has_remote_parent
from tracekeep.processors.redaction.digest import WITHHELD, is_digest
from tracekeep.processors.sampling import threshold

MAX_LABEL_LENGTH: Final = 200
FEEDBACK: Final = "feedback"

_KIND_CLIENT: Final = 3
_LARGEST_SCORE: Final = 1e12


class Step(Struct, array_like=True, gc=False):
    span_id: bytes
    parent_id: bytes
    name: str
    start: int
    end: int
    profile: Profile
    # Our own attributes, and those that label the run.
    marks: dict[str, Any]
    # How many spans this one stands for, if its tracestate says.
    weight: float | None = None
    is_local_root: bool = False
    is_client: bool = False
    usage: Usage | None = None
    failure: Failure | None = None
    scores: list[tuple[str, float]] = []
    # Where sampling went by session: the randomness that the session's traces share.
    draw: int | None = None
    call_id: str | None = None
    # Equal for equal input, and for equal output.
    input: str | None = None
    output: str | None = None
    conversation: Conversation | None = None
    # It is no span, but what a log record said about the span with this id.
    is_note: bool = False

    @property
    def kind(self) -> StepKind | None:
        return self.profile.kind

    @property
    def is_open(self) -> bool:
        return self.marks.get(keys.SAMPLING_OPEN) is True

    @property
    def seconds(self) -> float:
        return (self.end - self.start) / 1e9

    def mark(self, key: str) -> str | None:
        value = self.marks.get(key)
        return None if value is None else label(value)


def label(value: Any) -> str | None:
    """Short, and fit for any database."""
    return text_of(value)[:MAX_LABEL_LENGTH].replace("\0", "\ufffd") or None


def _weight(trace_state: str) -> float | None:
    # Only an explicit `rv` can contradict a threshold: other samplers hash the id as they like.
    least, _ = threshold.upstream(trace_state, b"\xff" * 16)
    return None if least is None else threshold.weight(least)


_weights: Final = Memo(_weight)
_resource_marks: Final[Memo[Origin, dict[str, Any]]] = Memo(
    lambda origin: marks_in(origin.resource), limit=256
)


@cache
def _classifier() -> Classifier:
    return Classifier(Writes())


def step_of(span: Span) -> Step:
    classifier, attributes = _classifier(), span.attributes
    layout = classifier.layout(attributes)
    error = span.status_message if span.status == STATUS_ERROR else None
    profile = classifier.span(layout, span.name, attributes, error, span.events)
    marks = _resource_marks[span.origin] | marks_in(attributes)
    # A span that lacks one of its times is shown as a point, not as decades.
    start = span.start or span.end
    step = Step(
        span.span_id,
        span.parent_id,
        span.name,
        start,
        max(start, span.end),
        profile,
        marks,
        _weights[span.trace_state],
        not span.parent_id or has_remote_parent(span.flags, span.kind),
        span.kind == _KIND_CLIENT,
        classifier.usage(layout, attributes),
        failure_in(marks, profile),
        scores_in(attributes),
    )
    if marks.get(keys.SAMPLING_BY_SESSION) is True:
        step.draw = threshold.upstream(span.trace_state, span.trace_id)[1]
    for event in span.events:
        step.scores += scores_in(event.attributes)
    if profile.kind in (StepKind.GENERATION, StepKind.TOOL, StepKind.RETRIEVER):
        _add_content(step, span, layout)
    return step


def marks_in(attributes: Attributes) -> dict[str, Any]:
    return {key: attributes[key] for key in where.MARKS.intersection(attributes)}


def failure_in(marks: Attributes, profile: Profile) -> Failure | None:
    """What is written on the span says more than a second classification can."""
    written = member(FailureType, marks[keys.FAILURE_TYPE]) if keys.FAILURE_TYPE in marks else None
    if written is None:
        return profile.failure
    usual = taxonomy.failure_for(label(marks.get(keys.FAILURE_REASON, "")) or "error", type=written)
    return Failure(
        written,
        usual.reason,
        member(Recoverability, marks.get(keys.FAILURE_RECOVERABILITY)) or usual.recoverability,
        member(NextAction, marks.get(keys.FAILURE_NEXT_ACTION)) or usual.next_action,
        label(marks.get(keys.FAILURE_EVIDENCE, "")),
    )


def scores_in(attributes: Attributes) -> list[tuple[str, float]]:
    value = attributes.get("gen_ai.evaluation.score.value")
    feedback = attributes.get(keys.FEEDBACK_SCORE)
    if value is None and "gen_ai.evaluation.name" in attributes:
        value = attributes.get(keys.EVALUATION_PASSED)
    if value is None and feedback is None:
        return []
    name = label(attributes.get("gen_ai.evaluation.name", "")) or "evaluation"
    return [
        (each, float(score))
        for each, score in ((name, value), (FEEDBACK, feedback))
        if isinstance(score, int | float) and math.fabs(score) < _LARGEST_SCORE
    ]


def first_of(attributes: Attributes, listed: Iterable[str]) -> Any:
    return next(filter(None, map(attributes.get, listed)), None)


def input_of(attributes: Attributes) -> Any:
    return first_of(attributes, where.INPUT)


def output_of(attributes: Attributes) -> Any:
    return first_of(
        attributes, (keys.STEP_OUTPUT_DIGEST, *_classifier().layout(attributes).outputs)
    )


def _add_content(step: Step, span: Span, layout: Layout) -> None:
    attributes = span.attributes
    step.input = _identity(input_of(attributes))
    if step.kind is StepKind.GENERATION:
        step.conversation = conversation_of(span, layout)
        return
    step.call_id = label(first_of(attributes, where.CALL_ID) or "")
    step.output = _identity(output_of(attributes))
    # A digest ends with its content's size, and the only list of two bytes is `[]`.
    documents = attributes.get(where.DOCUMENTS)
    if is_digest(documents) and documents != WITHHELD:
        is_empty = str(documents).endswith(":2")
        step.marks.setdefault(keys.STEP_OUTCOME, "empty" if is_empty else "ok")
    for event in span.events if step.input is None else ():
        if event.name == "gen_ai.tool.message":
            step.input = _identity(event.attributes.get("content"))


def _identity(value: Any) -> str | None:
    if value is None or value == WITHHELD:
        return None
    if is_digest(value):
        return str(value)
    text = value if isinstance(value, str) else repr(value)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
