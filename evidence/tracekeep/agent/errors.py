"""Failures as exceptions, and what a retry library asks about them."""

import contextlib
import re
from typing import Any, Final

from tracekeep.conventions.enums import FailureType, NextAction
from tracekeep.processors.errors import TracekeepError
from tracekeep.store.records import Failure
from tracekeep.store.values import member

TRY_AGAIN: Final = (NextAction.RETRY, NextAction.REPAIR)

is_reason: Final = re.compile(r"[a-z][a-z0-9_.]{0,63}").fullmatch

_FAILURE: Final = "_tracekeep_failure"


class FailureError(TracekeepError):
    """Raise it in a step to name the failure yourself.

    `reason` is a lower-case code, which leaves in clear. Free text belongs in `message`, which is
    digested; given as the reason, it is moved there.
    """

    def __init__(
        self,
        reason: str,
        type: str | None = None,
        *,
        message: str | None = None,
        evidence: object = None,
        related_step: str | None = None,
    ) -> None:
        if not is_reason(reason):
            reason, message = "error", f"{reason}: {message}" if message else reason
        super().__init__(reason)
        self.reason = reason
        self.type = None if type is None else member(FailureType, type, "a failure's type")
        self.message = message
        self.evidence = None if evidence is None else str(evidence)
        self.related_step = related_step


class BudgetExceededError(FailureError):
    """A step was refused. `results` has the latest output of each step so far, by name."""

    def __init__(self, what: str, results: dict[str, Any] | None = None) -> None:
        super().__init__("budget_exceeded", FailureType.BUDGET, evidence=what)
        self.args = (what,)
        self.results = results or {}

    def __str__(self) -> str:
        return f"the run's budget of {self.evidence} is spent"


class InvalidTransitionError(FailureError):
    """A step was refused, as the declared states do not allow it."""

    def __init__(self, previous: str | None, state: str) -> None:
        move = f"from {previous} to {state}" if previous else f"to {state}"
        message = f"the declared states allow no move {move}"
        super().__init__("invalid_transition", FailureType.STATE, message=message)
        self.args = (previous, state)

    def __str__(self) -> str:
        return str(self.message)


def remember(error: BaseException, failure: Failure) -> None:
    with contextlib.suppress(Exception):
        vars(error)[_FAILURE] = failure


def failure_of(error: BaseException) -> Failure | None:
    """The failure that was recorded when `error` left a step or a run."""
    failure: Failure | None = vars(error).get(_FAILURE)
    return failure


def should_retry(error: BaseException) -> bool:
    """Whether the policy said to retry or to repair. False for an error that left no step."""
    failure = failure_of(error)
    return failure is not None and failure.next_action in TRY_AGAIN


def retry_delay(error: BaseException) -> float:
    """Seconds that the policy said to wait before the next attempt."""
    failure = failure_of(error)
    return (failure and failure.retry_after) or 0.0
