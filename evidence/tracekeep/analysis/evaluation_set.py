"""A run as one case of an evaluation set."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final

from tracekeep.analysis.findings import find
from tracekeep.analysis.run import Run
from tracekeep.analysis.selection import iso_time
from tracekeep.analysis.steps import Step, input_of, output_of
from tracekeep.analysis.summary import model_of, outcome_of
from tracekeep.processors.classify.facts import MODEL_CALLS
from tracekeep.processors.config.analysis import Findings
from tracekeep.processors.model import Span
from tracekeep.processors.redaction.digest import is_digest, parsed

CASE_VERSION: Final = 1

_VERSIONS: Final = ("prompt", "model", "data", "code")
_MAX_FAILURES: Final = 20

Case = dict[str, Any]


def case_of(run: Run, spans: Sequence[Span], settings: Findings) -> Case:
    """Its content is digests, in the shape of the messages where redaction kept one."""
    # A finished copy of a span ends after the open one.
    by_id = {span.span_id: span for span in sorted(spans, key=lambda span: span.end)}

    def content(step: Step) -> Case:
        attributes = by_id[step.span_id].attributes
        return {"input": parsed(input_of(attributes)), "output": parsed(output_of(attributes))}

    # Where the root records no content, the first prompt and the last answer are the run's.
    turns = sorted((step for step in run.steps if step.conversation), key=lambda step: step.start)
    first, last = (content(turns[0]), content(turns[-1])) if turns else ({}, {})
    own, labels = content(run.head), run.labels
    return {
        "format": CASE_VERSION,
        "trace_id": run.trace_id.hex(),
        "started": iso_time(run.start // 10**9),
        "name": run.head.name,
        **{name: labels.get(name) for name in ("service", "environment", "scenario", "version")},
        "versions": {name: labels.get(f"{name}_version") for name in _VERSIONS},
        "models": sorted({model_of(step) for step in run.steps if step.kind in MODEL_CALLS}),
        "outcome": outcome_of(run).value,
        "input": own["input"] or first.get("input"),
        "output": own["output"] or last.get("output"),
        "failures": [
            {"step": step.name, "kind": step.kind, **step.failure._asdict(), **content(step)}
            for step in run.failures[:_MAX_FAILURES]
            if step.failure
        ],
        "findings": sorted({finding.kind.value for finding in find(run, settings)}),
        "scores": dict(score for step in run.steps for score in step.scores),
    }


def digests_in(case: Case) -> list[str]:
    found: list[str] = []
    with_originals(case, found.append)
    return list(dict.fromkeys(found))


def with_originals(case: Case, original: Callable[[str], Any]) -> Case:
    """A copy in which content is replaced by its original, where `original` gives one."""

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: filled(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [filled(inner) for inner in value]
        revealed = original(value) if is_digest(value) else None
        return value if revealed is None else revealed

    def content(holder: Case) -> Iterator[tuple[str, Any]]:
        return ((side, filled(holder[side])) for side in ("input", "output"))

    failures = [failure | dict(content(failure)) for failure in case["failures"]]
    return case | dict(content(case)) | {"failures": failures}
