"""What runs and steps share: a span, private content, spending, and a failure."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, Self

from msgspec.structs import replace
from opentelemetry import context, trace
from opentelemetry.attributes import BoundedAttributes

from tracekeep.agent import inspection
from tracekeep.agent.budgets import REMAINING_KEYS, Spending, remaining
from tracekeep.agent.decorating import F, decorated
from tracekeep.agent.errors import (
    TRY_AGAIN,
    BudgetExceededError,
    FailureError,
    failure_of,
    remember,
)
from tracekeep.agent.meter import SCOPE, Node, open_spans
from tracekeep.agent.policy import DEFAULT_POLICY
from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import (
    HandoffState,
    Interruption,
    NextAction,
    Recoverability,
    StepKind,
    StepOutcome,
)
from tracekeep.conventions.vocabulary import Meaning
from tracekeep.processors.classify.facts import Profile, Usage
from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.notices import warn_of_fault
from tracekeep.processors.sdk.spans import attach_private
from tracekeep.store.records import Failure

if TYPE_CHECKING:
    from tracekeep.agent.runs import Run

_DENIALS: Final = ("permission_denied", "guardrail_blocked", "refused")
_SIZED: Final = (str, list, dict, tuple)
_FINDERS: Final = (StepKind.TOOL, StepKind.RETRIEVER)
_OK, _EMPTY = StepOutcome.OK, StepOutcome.EMPTY  # looking a member up is slow
_MAX_PASSED_UP: Final = 64
_MARKS: Final[dict[Meaning, dict[str, Any]]] = {
    Meaning.PAUSED: {keys.HANDOFF_STATE: HandoffState.NEEDS_APPROVAL.value},
    Meaning.TRANSFER: {keys.STEP_TRANSFER: True},
    Meaning.CANCELLED: {keys.STEP_INTERRUPTION: Interruption.CANCELLED.value},
}


class Scope(Node):
    """Made in one place, entered once. As a decorator it is copied for each call."""

    run: "Run"
    name: str
    kind: StepKind
    id: str
    span: trace.Span = trace.INVALID_SPAN
    token: Any
    spending: Spending
    parent: "Scope | None" = None
    given: Any = None
    made: Any = None
    failure: Failure | None = None
    outcome: StepOutcome | None = None
    attempt = 1
    # A write inside it may have happened.
    has_written = False
    _earlier: Sequence[Failure] = ()
    _passed_up: tuple[Failure, ...] = ()
    _has_output = False
    _span_id = 0

    def output(self, value: Any) -> None:
        """Records the result. Like all content, it leaves only as a digest."""
        self.made, self._has_output = self.keep_private(keys.STEP_OUTPUT_DIGEST, value), True

    def fail(
        self,
        reason: str | BaseException,
        type: str | None = None,
        *,
        message: str | None = None,
        evidence: object = None,
        related_step: str | None = None,
    ) -> Failure:
        """Records a failure without raising. Takes a reason, or an exception that you caught."""
        if isinstance(reason, BaseException):
            return self._record_error(reason)
        named = FailureError(
            reason, type, message=message, evidence=evidence, related_step=related_step
        )
        return self._record(self._judged(named))

    def __call__(self, function: F) -> F:
        return decorated(function, lambda: copy.copy(self))

    def __enter__(self) -> Self:
        raise NotImplementedError

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self._conclude(error)
        except Exception as fault:
            warn_of_fault("ending a step", fault)
        finally:
            open_spans.pop(self._span_id, None)
            context.detach(self.token)
            self.span.end()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, _type: object, error: BaseException | None, _tb: object) -> None:
        self.__exit__(None, error, None)

    def keep_private(self, key: str, value: Any) -> Any:
        """Returns the value as it was kept."""
        if value is not None:
            attach_private(self.span, key, value)
        return value.copy() if type(value) is list or type(value) is dict else value

    def charge(self, tokens: int = 0, cost: float = 0.0, tool_calls: int = 0) -> None:
        scope: Scope | None = self
        with self.run.lock:
            while scope is not None:
                spending = scope.spending
                spending.tokens += tokens
                spending.cost += cost
                spending.tool_calls += tool_calls
                scope = scope.parent

    def count_call(self, node: Node, profile: Profile, usage: Usage | None) -> None:
        with self.run.lock:
            self.charge(*self.run.tally.add(node, profile, usage, is_priced=self.run.is_priced))

    def _entered_again(self) -> TracekeepError:
        return TracekeepError(f"{self.name} was entered already; make a new one for each time")

    def _start(
        self,
        outer: context.Context,
        attributes: Mapping[str, Any] | None,
        links: Sequence[trace.Link] = (),
    ) -> None:
        outer = context.Context({**outer, SCOPE: self})
        tracer = self.run.setting.tracer
        span = self.span = tracer.start_span(self.name, outer, attributes=attributes, links=links)
        # Not kept: it refers to this scope, and a cycle would hold content until a collection.
        self.token = context.attach(trace.set_span_in_context(span, outer))
        if span.is_recording():
            self._span_id = span.get_span_context().span_id
            open_spans[self._span_id] = self
            if parent := getattr(span, "_parent", None):
                self.above = open_spans.get(parent.span_id)
        if self.given is not None:
            self.given = self.keep_private(keys.STEP_INPUT_DIGEST, self.given)

    def _set_own(self, attributes: dict[str, Any]) -> None:
        """Our values are plain scalars, and the SDK's check of each costs more than our work."""
        held: Any = getattr(self.span, "_attributes", None)
        if (
            type(held) is BoundedAttributes
            and held.max_value_len is None
            and len(held._dict) + len(attributes) <= (held.maxlen or 0)
            and not held._immutable
        ):
            held._dict.update(attributes)
        else:
            self.span.set_attributes(attributes)

    def _conclude(self, error: BaseException | None) -> None:
        run, spending = self.run, self.spending
        attributes: dict[str, Any] = {
            keys.BUDGET_TIME_SPENT: spending.seconds,
            keys.BUDGET_TOKENS_SPENT: spending.tokens,
            keys.BUDGET_TOOL_CALLS_SPENT: spending.tool_calls,
        }
        if spending.cost or run.is_priced:
            attributes[keys.BUDGET_COST_SPENT] = spending.cost
        meaning = None if error is None else inspection.control_flow(error)
        if meaning:
            attributes |= _MARKS.get(meaning, {})
        elif error is not None:
            failure = self._record_error(error)
            if self.parent is not None:
                self.parent._passed_up = (*self.parent._passed_up[-_MAX_PASSED_UP:], failure)
        for name, left in remaining(run.available).items():
            attributes[REMAINING_KEYS[name]] = left
            if left < 0 and self.failure is None and self._answers_for_overspending():
                self._record(self._judged(BudgetExceededError(name)))
        if self.failure is None and not meaning:
            made = self.made
            is_empty = self._has_output and (
                made is None or (isinstance(made, _SIZED) and not made)
            )
            self.outcome = _EMPTY if is_empty else _OK
            # Our processor reads a tool's result more closely, and only if the trace is kept.
            if (
                is_empty
                or made is None
                or not (self.kind in _FINDERS and run.setting.has_processor)
            ):
                attributes[keys.STEP_OUTCOME] = "empty" if is_empty else "ok"
        self._set_own(attributes)

    def _answers_for_overspending(self) -> bool:
        return True

    def _must_not_be_repeated(self) -> bool:
        return self.has_written

    def _record_error(self, error: BaseException) -> Failure:
        name = inspection.class_name(error)
        self.span.set_attribute("error.type", name)
        known = (failure_of(link) for link in inspection.causes(error))
        below = next((each for each in known if any(each is up for up in self._passed_up)), None)
        if below is None or (isinstance(error, FailureError) and failure_of(error) is not below):
            details = {"exception.type": name, "exception.stacktrace": inspection.frames_of(error)}
            self.span.add_event("exception", details)
            failure = self._record(self._judged(error))
        else:  # judged where it began
            failure = self._record(below, below.related_step or below.step)
        remember(error, failure)
        return failure

    def _judged(self, error: BaseException) -> Failure:
        place = {"step": self.id, "attempt": self.attempt}
        for policy in (self.run.policy, DEFAULT_POLICY):
            try:
                found = replace(policy.classify(error, self.kind), **place)
                return policy.decide(found, self._earlier)
            except Exception as fault:
                warn_of_fault("the recovery policy", fault)
        raise AssertionError("the default policy failed")

    def _record(self, failure: Failure, related_step: str | None = None) -> Failure:
        """Whatever the policy says, what may have written is not tried again."""
        if failure.next_action in TRY_AGAIN and self._must_not_be_repeated():
            failure = replace(
                failure,
                recoverability=Recoverability.HUMAN_REQUIRED,
                next_action=NextAction.HANDOFF,
                retry_after=None,
            )
        self.failure = self.run.history.last_failure = failure
        self.outcome = StepOutcome.DENIED if failure.reason in _DENIALS else StepOutcome.ERROR
        attributes = {
            keys.FAILURE_TYPE: str(failure.type),
            keys.FAILURE_REASON: failure.reason,
            keys.FAILURE_RECOVERABILITY: str(failure.recoverability),
            keys.FAILURE_NEXT_ACTION: str(failure.next_action),
            keys.STEP_OUTCOME: self.outcome.value,
        }
        if related := related_step or failure.related_step:
            attributes[keys.FAILURE_RELATED_STEP] = related
        if failure.has_public_evidence:
            attributes[keys.FAILURE_EVIDENCE] = str(failure.evidence)
        else:
            self.keep_private(keys.FAILURE_EVIDENCE, failure.evidence)
        self.keep_private(keys.FAILURE_MESSAGE, failure.message)
        self.span.set_attributes(attributes)
        self.span.set_status(trace.StatusCode.ERROR)
        return failure
