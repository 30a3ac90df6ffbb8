"""Goes on with a run that a person has decided on."""

import asyncio
from typing import Any, Self

import msgspec
from opentelemetry import context, trace

from tracekeep.agent import identity, inspection
from tracekeep.agent.budgets import Budget
from tracekeep.agent.history import History
from tracekeep.agent.policy import Policy
from tracekeep.agent.runs import Run
from tracekeep.agent.setting import Setting
from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import HandoffDecision
from tracekeep.conventions.vocabulary import Meaning
from tracekeep.processors.config import ConfigSource
from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.notices import warn, warn_of_fault
from tracekeep.store.records import Decision, RunIds, TicketRecord


class ResumedRun(Run):
    """From `resume`. After a rollback, `snapshot` and `state` are the checkpoint's."""

    decision: Decision

    def __init__(
        self, ticket: TicketRecord, claim: str, budget: Budget | None, **options: Any
    ) -> None:
        evidence, decision = ticket.evidence, ticket.decision
        assert evidence is not None
        assert decision is not None
        budget = budget or Budget(**msgspec.structs.asdict(evidence.limits))
        super().__init__(
            str(ticket.run_name), budget=budget, attributes=evidence.attributes, **options
        )
        paused, self._paused_ids, _ = identity.read_reference(evidence.reference)
        self.ticket, self.decision, self.snapshot = ticket, decision, evidence.snapshot
        self._ticket_id, self._execution, self._spent_earlier = ticket.id, claim, evidence.spent
        self._links = [trace.Link(paused, {keys.HANDOFF_ID: ticket.id})] if paused.is_valid else []
        history = self._history = History(evidence.transitions, evidence.state)
        history.next_index = evidence.next_index + 1  # the handoff was a step
        history.recent.extend((step, None, None) for step in evidence.steps)
        history.checkpoints = {each.name: each for each in evidence.checkpoints}
        if decision.action is HandoffDecision.ROLLBACK:
            self.snapshot = history.roll_back(decision.checkpoint)

    def __call__(self, function: Any) -> Any:
        raise TracekeepError("a ticket is resumed once, so use `with resume(token)`")

    def __enter__(self) -> Self:
        # From the start, so that it is kept even if the span never ends.
        carried, decision = self._attributes, self.decision
        self._attributes = carried | {
            keys.RUN_RESUMED: True,
            keys.HANDOFF_ID: self.ticket.id,
            keys.HANDOFF_DECISION: decision.action.value,
            **({keys.HANDOFF_CHECKPOINT: decision.checkpoint} if decision.checkpoint else {}),
        }
        super().__enter__()
        self._attributes = carried
        self.keep_private(keys.HANDOFF_DECIDED_BY, decision.by)
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        super().__exit__(None, error, None)
        self._finish(error)

    async def __aexit__(self, _type: object, error: BaseException | None, _tb: object) -> None:
        super().__exit__(None, error, None)
        await asyncio.shield(asyncio.to_thread(self._finish, error))

    def _finish(self, error: BaseException | None) -> None:
        """Never raises. A ticket that stays claimed is there for an operator to see."""
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        raised = not (
            error is None or is_clean_exit or inspection.control_flow(error) is Meaning.PAUSED
        )
        try:
            self.setting.backend.store.handoffs.finish(
                self.ticket.id,
                str(self._execution),
                by=self.name,
                raised=raised,
                outcome=self.outcome,
                failure=self.failure and self.failure.reason,
                resumed_trace=self.ids.trace,
            )
        except TracekeepError as refusal:
            warn("a resumed run's end was not recorded: %s", str(refusal))
        except Exception as fault:
            warn_of_fault("recording a resumed run's end", fault)

    def _run_around(self, outer: context.Context) -> None:
        """Even inside the paused run's block, it has that run's budget once, not twice."""

    def _first_history(self) -> History:
        return self._history

    def _find_ids(self, outer: context.Context) -> RunIds:
        return self._paused_ids


def resume(
    token: str,
    *,
    budget: Budget | None = None,
    policy: Policy | None = None,
    config: ConfigSource = None,
    tracer_provider: trace.TracerProvider | None = None,
) -> ResumedRun:
    """Claims the ticket now; raises `TicketStatusError` if it is undecided or claimed already.

    What was spent before the handoff still counts. A `budget` replaces the limits.
    """
    if budget is not None and not isinstance(budget, Budget):  # before the claim is spent
        raise TracekeepError("`budget` must be a Budget")
    ticket, claim = Setting(tracer_provider, config).backend.store.handoffs.claim(token)
    return ResumedRun(
        ticket, claim, budget, policy=policy, config=config, tracer_provider=tracer_provider
    )


async def resume_async(token: str, **options: Any) -> ResumedRun:
    """`async with await resume_async(token) as task:` keeps the database off the event loop."""
    return await asyncio.to_thread(resume, token, **options)
