"""One step of a run."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, Final, Self

from opentelemetry import context

from tracekeep.agent.budgets import Spending
from tracekeep.agent.errors import BudgetExceededError
from tracekeep.agent.meter import SCOPE, read_call
from tracekeep.agent.scope import Scope
from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import StepKind
from tracekeep.processors.classify.facts import MODEL_CALLS
from tracekeep.processors.classify.usage import count
from tracekeep.store.records import Failure, StepRecord
from tracekeep.store.values import MAX_NAME_LENGTH, member, required_text

if TYPE_CHECKING:
    from tracekeep.agent.runs import Run

_KINDS: Final[dict[str, StepKind]] = {kind.value: kind for kind in StepKind}
_TOOL: Final = StepKind.TOOL
# With exactly nothing left, only the steps that would spend more of it are refused.
_SPENDERS: Final[dict[str, Collection[StepKind]]] = {
    "seconds": tuple(StepKind),
    "tokens": MODEL_CALLS,
    "tool_calls": (_TOOL,),
    "cost": MODEL_CALLS,
}


class Step(Scope):
    """From `Run.step` or `step`. Entering raises if the budget or the states refuse it."""

    # Judgements and handoffs are still wanted when the budget is gone.
    is_budgeted = True
    _usage: dict[str, Any] | None = None

    def __init__(
        self,
        find_run: Callable[[], "Run"],
        name: str,
        kind: str,
        state: str | None = None,
        input: Any = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        self._find_run = find_run
        self.name = str(required_text(name, "a step's name", MAX_NAME_LENGTH))
        self.kind = _KINDS.get(kind) or member(StepKind, kind, "a step's kind")
        self.state = None if state is None else str(state)
        self.given = input
        self._attributes = attributes

    def usage(
        self,
        input_tokens: int = 0,
        output_tokens: int = 0,
        *,
        model: str | None = None,
        provider: str | None = None,
        cost: float | None = None,
    ) -> None:
        """Reports a model call that no instrumentor sees. Several reports add up."""
        total = self._usage = self._usage or {}
        amounts = {
            "input_tokens": count(input_tokens),
            "output_tokens": count(output_tokens),
            # One NaN would leave the budget's cost unlimited from then on.
            "cost": float(cost) if cost is not None and 0 <= float(cost) < math.inf else None,
        }
        for name, amount in amounts.items():
            if amount is not None:
                total[f"gen_ai.usage.{name}"] = total.get(f"gen_ai.usage.{name}", 0) + amount
        named = {"gen_ai.request.model": model, "gen_ai.provider.name": provider}
        total |= {key: value for key, value in named.items() if value}
        self.span.set_attributes(total)

    def block(self, message: str | None = None) -> Failure:
        """Records that this step, a guardrail, stopped something."""
        self.span.set_attributes({keys.GUARDRAIL_NAME: self.name, keys.GUARDRAIL_BLOCKED: True})
        return self.fail("guardrail_blocked", message=message)

    def __enter__(self) -> Self:
        if hasattr(self, "token"):
            raise self._entered_again()
        run = self.run = self._find_run()
        outer, history = context.get_current(), run.history
        parent: Any = outer.get(SCOPE)
        if parent is None or parent.run is not run:  # as in a thread that was given only the run
            parent, outer = run, run.context
        self.parent, self.spending = parent, Spending()
        attributes: dict[str, Any] = {**run.stamp, keys.STEP_KIND: str(self.kind)}
        refusal = None
        with run.lock:
            index, previous = history.next_index, history.state
            history.next_index += 1
            self._earlier = history.earlier_attempts(self.name)
            try:
                self._admit()
            except Exception as error:
                refusal = error
        self.id = f"{history.id_prefix}{index}"
        self.attempt = self._earlier[-1].attempt + 1 if self._earlier else 1
        attributes[keys.STEP_ID] = self.id
        attributes[keys.STEP_INDEX] = index
        attributes[keys.STEP_ATTEMPT] = self.attempt
        if self.state is not None and previous is not None:
            attributes[keys.STEP_PREVIOUS_STATE] = previous
        if state := self.state or previous:
            attributes[keys.STEP_STATE] = self.state = state
        if self.kind is _TOOL:
            attributes["gen_ai.operation.name"] = "execute_tool"
            attributes["gen_ai.tool.name"] = self.name
        self._start(outer, self._attributes)
        self._set_own(attributes)
        if self.kind is _TOOL and run.tally.open:
            self.mark_above("has_tool_below")
        if refusal is not None:
            self.__exit__(None, refusal, None)
            raise refusal
        return self

    def _admit(self) -> None:
        """Under the run's lock, so that parallel steps cannot share its last tool call."""
        run, kind = self.run, self.kind
        for name, limit, spending in run.available if self.is_budgeted else ():
            left = limit - getattr(spending, name)
            if left < 0 or (left == 0 and kind in _SPENDERS[name]):
                raise BudgetExceededError(name, dict(run.history.results))
        if self.state is not None:
            run.history.move_to(self.state)
        if kind is _TOOL:
            self.charge(tool_calls=1)

    def _conclude(self, error: BaseException | None) -> None:
        if self._usage or self.kind in MODEL_CALLS:
            # Without a tracer provider the span has nothing, and the budget must still hold.
            own = {
                keys.STEP_KIND: self.kind.value,
                **(self._attributes or {}),
                **(self._usage or {}),
            }
            profile, usage = read_call(self.span, own)
            if usage is not None:
                self.count_call(self, profile, usage)
            elif cost := (self._usage or {}).get("gen_ai.usage.cost"):
                self.charge(cost=cost)
        super()._conclude(error)
        history, failure = self.run.history, self.failure
        if failure is not None and failure.step == self.id:
            with self.run.lock:
                history.add_attempts(self.name, [*self._earlier, failure])
        elif failure is None and self._earlier and history.last_failure is self._earlier[-1]:
            history.last_failure = None
        if self.made is not None:
            history.add_result(self.name, self.made)
        record = StepRecord(
            self.id,
            self.name,
            self.kind,
            self.spending.seconds,
            self.state,
            self.outcome,
            failure.reason if failure else None,
        )
        history.recent.append((record, self.given, self.made))

    def _answers_for_overspending(self) -> bool:
        return self.is_budgeted
