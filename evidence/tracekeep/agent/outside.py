"""For code that was not handed the run: deep inside it, or long after it."""

from collections.abc import Mapping
from typing import Any, overload

from opentelemetry import context, trace

from tracekeep.agent import identity
from tracekeep.agent.decorating import F
from tracekeep.agent.meter import SCOPE
from tracekeep.agent.runs import Run
from tracekeep.agent.steps import Step
from tracekeep.conventions.enums import StepKind
from tracekeep.processors.errors import TracekeepError


def current_run() -> Run:
    scope: Any = context.get_value(SCOPE)
    if scope is None:
        raise TracekeepError("there is no run here; a new thread needs a copy of the context")
    run: Run = scope.run
    return run


def current_step() -> Step:
    scope = context.get_value(SCOPE)
    if not isinstance(scope, Step):
        raise TracekeepError("there is no step here")
    return scope


@overload
def step(name: F, /) -> F: ...
@overload
def step(
    name: str,
    *,
    kind: str = ...,
    state: str | None = ...,
    input: Any = ...,
    attributes: Mapping[str, Any] | None = ...,
) -> Step: ...
def step(
    name: Any,
    *,
    kind: str = StepKind.SPAN,
    state: str | None = None,
    input: Any = None,
    attributes: Mapping[str, Any] | None = None,
) -> Any:
    """A step of whichever run is current when it starts. With none, it is a span by itself."""
    if callable(name):
        return Step(_any_run, name.__name__, kind, state, input, attributes)(name)
    return Step(_any_run, name, kind, state, input, attributes)


def evaluate(
    reference: str,
    name: str,
    score: float | None = None,
    *,
    passed: bool | None = None,
    label: str | None = None,
    explanation: str | None = None,
    tracer_provider: trace.TracerProvider | None = None,
) -> None:
    """Adds an evaluation to the trace of the run with this `reference`."""
    run = _ended_run(reference, tracer_provider)
    run.evaluate(name, score, passed=passed, label=label, explanation=explanation)


def feedback(
    reference: str,
    score: float | None = None,
    *,
    passed: bool | None = None,
    comment: str | None = None,
    tracer_provider: trace.TracerProvider | None = None,
) -> None:
    """Adds a user's feedback to the trace of the run with this `reference`."""
    _ended_run(reference, tracer_provider).feedback(score, passed=passed, comment=comment)


def _any_run() -> Run:
    if context.get_value(SCOPE) is not None:
        return current_run()
    run = Run("no run")
    run.prepare(context.get_current())
    return run


def _ended_run(reference: str, provider: trace.TracerProvider | None) -> Run:
    span, ids, labels = identity.read_reference(reference)
    run = Run(
        "ended run",
        id=ids.run,
        session=ids.session,
        user=ids.user,
        attributes=labels,
        tracer_provider=provider,
    )
    run.prepare(trace.set_span_in_context(trace.NonRecordingSpan(span), context.Context()))
    return run
