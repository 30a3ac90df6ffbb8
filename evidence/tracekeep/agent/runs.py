"""A run: one task of an agent, from its start to its end or a handoff."""

import asyncio
import contextlib
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Self

from msgspec.structs import replace
from opentelemetry import context, trace
from opentelemetry.context import Context

from tracekeep.agent import identity
from tracekeep.agent.budgets import Account, Budget, Spending, remaining
from tracekeep.agent.handoffs import Ticket, open_ticket
from tracekeep.agent.history import History, States, transitions_of
from tracekeep.agent.meter import SCOPE, Tally, forget_open_spans
from tracekeep.agent.policy import DEFAULT_POLICY, Policy
from tracekeep.agent.quality import record_evaluation, record_feedback
from tracekeep.agent.scope import Scope
from tracekeep.agent.setting import Setting
from tracekeep.agent.steps import Step
from tracekeep.agent.writes import Write
from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import StepKind, WriteRisk
from tracekeep.processors.config import ConfigSource
from tracekeep.processors.errors import TracekeepError
from tracekeep.store.records import Amounts, Evidence, Failure, RunIds, Writer
from tracekeep.store.values import MAX_NAME_LENGTH, is_id, json_copy, new_id, required_text


class Run(Scope):
    """A context manager or a decorator, sync or async.

    Ids that are not given come from a run around this one, or from a calling service's baggage.
    Give `id` to a job that may be started again: a write that it began is then not repeated.
    `states` maps each state to those that may follow it.
    """

    context: Context
    ids: RunIds
    stamp: dict[str, str]
    kind = StepKind.AGENT
    is_open = False
    snapshot: Any = None
    _has_handed_off = False
    _spent_earlier = Amounts()
    _links: Sequence[trace.Link] = ()
    _ticket_id: str | None = None
    _execution: str | None = None

    def __init__(
        self,
        name: str,
        *,
        session: object = None,
        user: object = None,
        budget: Budget | None = None,
        scenario: str | None = None,
        versions: Mapping[str, str] | None = None,
        environment: str | None = None,
        states: States | None = None,
        state: str | None = None,
        policy: Policy | None = None,
        input: Any = None,
        attributes: Mapping[str, Any] | None = None,
        id: str | None = None,
        config: ConfigSource = None,
        tracer_provider: trace.TracerProvider | None = None,
    ) -> None:
        self.name = str(required_text(name, "a run's name", MAX_NAME_LENGTH))
        if id is not None and not is_id(str(id)):
            raise TracekeepError("a run's id is at most 128 letters, digits and . _ : -")
        if (versions or {}).keys() - identity.VERSIONS.keys():
            raise TracekeepError(f"`versions` takes only {', '.join(identity.VERSIONS)}")
        if budget is not None and not isinstance(budget, Budget):
            raise TracekeepError("`budget` must be a Budget")
        self._transitions, self._first_state = transitions_of(states), state and str(state)
        if state and self._transitions is not None and str(state) not in self._transitions:
            raise TracekeepError("a run's first state must be one of its `states`")
        named = {identity.VERSIONS[part]: version for part, version in (versions or {}).items()}
        labels = {**named, keys.SCENARIO: scenario, identity.ENVIRONMENT: environment}
        self._attributes = {
            **(attributes or {}),
            **{key: str(value) for key, value in labels.items() if value is not None},
        }
        self.given, self.budget = input, budget
        self._given_ids = (None if id is None else str(id), session, user)
        self._policy, self._config, self._provider = policy, config, tracer_provider

    def step(
        self,
        name: str,
        *,
        kind: str = StepKind.SPAN,
        state: str | None = None,
        input: Any = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> Step:
        """Keep `name` the same from run to run: what varies belongs in `input`."""
        return Step(self._itself, name, kind, state, input, attributes)

    def write(
        self,
        name: str,
        *,
        target: Any = None,
        parameters: Any = None,
        risk: str = WriteRisk.UNKNOWN,
        idempotent: bool = False,
        state: str | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> Write:
        """With `idempotent`, the write may be repeated though it may have happened."""
        return Write(self._itself, name, target, parameters, risk, idempotent, state, attributes)

    def hand_off(
        self,
        state: str,
        reason: object = "",
        *,
        snapshot: Any = None,
        failure: Failure | None = None,
        expire_after: float | str | None = None,
    ) -> Ticket:
        """Stores a ticket for a person. `failure` is by default the last that was not cured."""
        failure = failure or self.last_failure
        ticket = open_ticket(self._itself(), state, reason, snapshot, failure, expire_after)
        self._has_handed_off = True
        return ticket

    async def hand_off_async(self, state: str, reason: object = "", **options: Any) -> Ticket:
        return await asyncio.to_thread(self.hand_off, state, reason, **options)

    def checkpoint(self, name: str, snapshot: Any = None) -> None:
        """Keeps a copy of `snapshot` and the state, for `roll_back` and for a ticket."""
        self._itself().history.add_checkpoint(name, snapshot)

    def roll_back(self, name: str | None = None) -> Any:
        """Returns to a checkpoint's state, by default the latest, and returns its snapshot."""
        return self._itself().history.roll_back(name)

    def evaluate(
        self,
        name: str,
        score: float | None = None,
        *,
        passed: bool | None = None,
        label: str | None = None,
        explanation: str | None = None,
    ) -> None:
        """`passed=False` is a failure, and keeps the trace. This works after the run too."""
        record_evaluation(self._itself(), name, score, passed, label, explanation)

    def feedback(
        self, score: float | None = None, *, passed: bool | None = None, comment: str | None = None
    ) -> None:
        record_feedback(self._itself(), score, passed, comment)

    @property
    def reference(self) -> str:
        """For `evaluate` and `feedback`, later and in any process. It holds no content."""
        return identity.reference_to(self.span.get_span_context(), self.ids, self.labels)

    @property
    def labels(self) -> dict[str, str]:
        """The scenario, environment and versions, by their attributes' keys."""
        given = self._attributes
        return {key: str(given[key]) for key in identity.LABELS.values() if key in given}

    @property
    def state(self) -> str | None:
        return self.history.state

    @property
    def last_failure(self) -> Failure | None:
        return self._itself().history.last_failure

    @property
    def results(self) -> dict[str, Any]:
        """The latest output of each step, by name: what there is when a run has to stop."""
        return dict(self.history.results)

    @property
    def spent(self) -> Amounts:
        return self._account.spent(is_priced=self.is_priced)

    @property
    def remaining(self) -> Amounts:
        left: dict[str, Any] = remaining(self.available)
        return Amounts(**left)

    def __enter__(self) -> Self:
        if hasattr(self, "token"):
            raise self._entered_again()
        outer = context.get_current()
        self.prepare(outer)
        self.is_open = True
        attributes: dict[str, Any] = {
            **self._attributes,
            **self.stamp,
            keys.STEP_KIND: self.kind.value,
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": self.name,
        }
        self._start(self.context, attributes, self._links)
        self.context = context.get_current()
        if (span := self.span.get_span_context()).is_valid:
            self.ids = replace(self.ids, trace=f"{span.trace_id:032x}")
        if (user := self._given_ids[2]) not in (None, ""):
            self.keep_private(identity.USER, str(user))  # for the vault, and `redaction.keep`
        return self

    def prepare(self, outer: Context) -> None:
        """All of entering but the span. Steps outside any run belong to a run that ends here."""
        around = self._run_around(outer)
        self.run, self.spending = self, Spending()
        self.setting: Setting = Setting(
            self._provider or (around.setting.provider if around else None),
            around.setting.source if around and self._config is None else self._config,
        )
        self.policy: Policy = self._policy or (around.policy if around else DEFAULT_POLICY)
        self.history = self._first_history()
        self._account = Account(self.budget, self.spending, self._spent_earlier)
        # A run inside another spends the outer one's budget too.
        self.lock: threading.RLock = around.lock if around else threading.RLock()
        self.tally: Tally = around.tally if around else Tally()
        self.available: list[tuple[str, float, Spending]] = [
            *self._account.available,
            *(around.available if around else ()),
        ]
        self.is_priced = any(name == "cost" for name, _, _ in self.available)
        self.ids = self._find_ids(outer)
        self.id, self.stamp = self.ids.run, identity.stamp_of(self.ids)
        self.context = identity.with_baggage(self.stamp, outer)
        self._execution = self._execution or new_id("try")

    def evidence(self, snapshot: Any) -> Evidence:
        history = self.history
        limits: dict[str, Any] = self._account.limits
        return Evidence(
            history.steps(self.setting.backend.digester.digest),
            self.spent,
            self.remaining,
            snapshot,
            list(history.checkpoints.values()),
            history.state,
            Amounts(**limits),
            history.transitions,
            history.next_index,
            _storable(self._attributes),
            self.reference,
        )

    def writer(self) -> Writer:
        assert self._execution is not None
        is_restartable = self._given_ids[0] is not None
        # An inner run has a new id on each try, so the run that can be repeated owns its writes.
        outer = self.parent.run.writer() if self.parent and not is_restartable else None
        if outer and (outer.ticket_id or outer.is_restartable):
            return replace(outer, name=self.name, ids=replace(self.ids, run=outer.ids.run))
        return Writer(self.name, self.ids, self._execution, self._ticket_id, is_restartable)

    def _itself(self) -> "Run":
        if not hasattr(self, "history"):
            raise TracekeepError("enter the run first: `with run(...) as task:`")
        return self

    def _run_around(self, outer: Context) -> "Run | None":
        scope: Any = outer.get(SCOPE)
        self.parent = scope if scope is not None and scope.run.is_open else None
        return self.parent.run if self.parent else None

    def _first_history(self) -> History:
        return History(self._transitions, self._first_state)

    def _find_ids(self, outer: Context) -> RunIds:
        def digest(value: Any) -> str:
            return self.setting.backend.digester.digest(value)

        run_id, session, user = self._given_ids
        sent_run, sent_session, sent_user = identity.from_baggage(outer)
        # With a scope at hand, the baggage is this process's own, and names another run.
        continued = sent_run if outer.get(SCOPE) is None else None
        return RunIds(
            run_id or continued or new_id("run"),
            None,
            identity.safe_session(sent_session if session is None else session, digest),
            identity.safe_user(sent_user if user is None else user, digest),
        )

    def _conclude(self, error: BaseException | None) -> None:
        self.is_open = False
        if self.parent is None:
            forget_open_spans(self.tally)
        super()._conclude(error)
        if self.state is not None:
            self.span.set_attribute(keys.STEP_STATE, self.state)

    def _answers_for_overspending(self) -> bool:
        return not self._has_handed_off


def _storable(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """An attribute that is no JSON is left out, as it is not worth losing a ticket for."""
    kept = {}
    for key, value in attributes.items():
        with contextlib.suppress(TracekeepError):
            kept[str(key)] = json_copy(value, "an attribute")
    return kept
