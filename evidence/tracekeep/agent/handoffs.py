"""The agent's side of a handoff: opening a ticket, and waiting on it."""

import asyncio
import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Final

from tracekeep.agent.steps import Step
from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import HandoffState, StepKind
from tracekeep.processors.config.fields import parse_seconds
from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.notices import warn
from tracekeep.store.errors import StoreError
from tracekeep.store.records import Decision, Failure
from tracekeep.store.values import json_copy, member, shortened

if TYPE_CHECKING:
    from tracekeep.agent.runs import Run

_FIRST_PAUSE: Final = 0.02
_LONGEST_PAUSE: Final = 1.0


class Ticket:
    """`token` resumes the run. It is a secret, and the store keeps only its hash."""

    def __init__(self, id: str, token: str, run: "Run") -> None:
        self.id = id
        self.token = token
        self._queue = run.setting.backend.store.handoffs
        self._spending = run.spending

    def decision(self) -> Decision | None:
        """None while nobody has decided. Raises `TicketStatusError` if nobody will."""
        return self._queue.decision(self.id)

    def wait(self, timeout: float | None = None) -> Decision:
        """Raises `TimeoutError` after `timeout` seconds. The wait doesn't spend the budget."""
        for pause in self._pauses(timeout):
            time.sleep(pause)
            if decision := self._poll():
                return decision
        raise self._timed_out()

    async def wait_async(self, timeout: float | None = None) -> Decision:
        for pause in self._pauses(timeout):
            await asyncio.sleep(pause)
            if decision := await asyncio.to_thread(self._poll):
                return decision
        raise self._timed_out()

    def __repr__(self) -> str:
        return f"Ticket(id={self.id!r})"

    def _poll(self) -> Decision | None:
        try:
            return self.decision()
        except StoreError as error:  # a wait of hours should outlast a restart of the database
            warn("%s; still waiting for a decision", str(error))
            return None

    def _pauses(self, timeout: float | None) -> Iterator[float]:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        pause = 0.0
        while True:
            began = time.monotonic()
            try:
                yield max(0.0, min(pause, deadline - began))
            finally:
                self._spending.started += time.monotonic() - began
            if time.monotonic() >= deadline:
                return
            pause = min(max(pause * 1.5, _FIRST_PAUSE), _LONGEST_PAUSE)

    def _timed_out(self) -> TimeoutError:
        return TimeoutError(f"nobody has decided {self.id} yet")


def open_ticket(
    run: "Run",
    state: str,
    reason: object,
    snapshot: Any,
    failure: Failure | None,
    expire_after: float | str | None,
) -> Ticket:
    needed_for = member(HandoffState, state, "a handoff's state")
    try:
        lifetime = None if expire_after is None else parse_seconds(expire_after)
    except ValueError as error:
        raise TracekeepError(f"expire_after: {error}") from None
    if failure is not None and not isinstance(failure, Failure):
        raise TracekeepError("`failure` must be a Failure, as `failure_of(error)` returns")
    evidence = run.evidence(json_copy(snapshot, "the snapshot"))
    step = Step(lambda: run, "hand_off", StepKind.EVENT)
    step.is_budgeted = False
    with step:
        step.keep_private(keys.HANDOFF_REASON, reason := shortened(reason))
        ticket_id, token = run.setting.backend.store.handoffs.open(
            run.name, run.ids, needed_for, reason, failure, evidence, lifetime
        )
        attributes = {keys.HANDOFF_STATE: needed_for.value, keys.HANDOFF_ID: ticket_id}
        if evidence.checkpoints:
            attributes[keys.HANDOFF_CHECKPOINT] = evidence.checkpoints[-1].name
        step.span.set_attributes(attributes)
    return Ticket(ticket_id, token, run)
