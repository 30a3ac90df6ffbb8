"""From an exception to a typed failure, and from a failure to the next action."""

import random
from collections.abc import Mapping, Sequence
from typing import Final

from msgspec.structs import replace

from tracekeep.agent import inspection
from tracekeep.agent.errors import FailureError, is_reason
from tracekeep.conventions import taxonomy
from tracekeep.conventions.enums import FailureType, NextAction, Recoverability, StepKind
from tracekeep.processors.errors import TracekeepError
from tracekeep.store.errors import RepeatedWriteError, TicketStatusError
from tracekeep.store.records import Failure
from tracekeep.store.values import member, shortened

# A reason, or a reason and a type.
Cause = str | tuple[str, str]

_LONGEST_REQUESTED_WAIT: Final = 300.0
_ORCHESTRATION: Final = (StepKind.AGENT, StepKind.CHAIN, StepKind.SPAN)
_OUR_REFUSALS: Final = {RepeatedWriteError: "repeated_write", TicketStatusError: "ticket_not_held"}

# The global generator is the application's, and may be seeded.
_jitter: Final = random.SystemRandom()


class Policy:
    """Give it tables, or override `classify`, `next_action` or `delay`.

    `exceptions` and `statuses` name a cause for your own errors. `actions` goes by reason or by
    type. When a step's `retries` or `repairs` are used up, the next action is `exhausted`.
    """

    def __init__(
        self,
        *,
        exceptions: Mapping[type[BaseException], Cause] | None = None,
        statuses: Mapping[int, Cause] | None = None,
        actions: Mapping[str, str] | None = None,
        retries: int = 3,
        repairs: int = 1,
        exhausted: str = NextAction.HANDOFF,
        first_delay: float = 0.5,
        longest_delay: float = 30.0,
    ) -> None:
        self._exceptions = {kind: _checked(cause) for kind, cause in (exceptions or {}).items()}
        self._statuses = {status: _checked(cause) for status, cause in (statuses or {}).items()}
        self._actions = {
            key if is_reason(key) else member(FailureType, key, "a type in `actions`"): member(
                NextAction, action, "an action"
            )
            for key, action in (actions or {}).items()
        }
        self._allowed = {NextAction.RETRY: retries, NextAction.REPAIR: repairs}
        self._exhausted = member(NextAction, exhausted, "`exhausted`")
        self._first_delay = first_delay
        self._longest_delay = longest_delay

    def classify(self, error: BaseException, kind: StepKind) -> Failure:
        """What went wrong, with the next action that is usual for it."""
        message = inspection.message_of(error)
        for link in inspection.causes(error):
            if isinstance(link, FailureError):
                usual = taxonomy.failure_for(link.reason, kind, type=link.type)
                return Failure(
                    *usual[:4],
                    related_step=link.related_step,
                    evidence=link.evidence and shortened(link.evidence),
                    message=link.message and shortened(link.message),
                )
            if refusal := _OUR_REFUSALS.get(type(link)):
                for_a_person = (Recoverability.HUMAN_REQUIRED, NextAction.HANDOFF)
                return Failure(FailureType.STATE, refusal, *for_a_person, message=message)
            if kind in _ORCHESTRATION and taxonomy.is_model_error(inspection.class_name(link)):
                kind = StepKind.GENERATION
            status = inspection.http_status(link)
            if cause := self._cause(link, status):
                return Failure(
                    *taxonomy.failure_for(cause[0], kind, type=cause[1])[:4],
                    evidence=str(status) if status else None,
                    message=message,
                    retry_after=inspection.requested_wait(link),
                )
        return Failure(*taxonomy.failure_for("error", kind)[:4], message=message)

    def next_action(self, failure: Failure, earlier: Sequence[Failure]) -> NextAction:
        """`earlier` are the failures of this step's earlier attempts."""
        by_type = self._actions.get(failure.type, failure.next_action)
        action = self._actions.get(failure.reason, by_type)
        used = sum(each.next_action is action for each in earlier)
        return self._exhausted if used >= self._allowed.get(action, used + 1) else action

    def delay(self, failure: Failure) -> float:
        """Seconds before a retry: what the server asked for, or a doubling wait with jitter."""
        if failure.retry_after is not None:
            return min(failure.retry_after, _LONGEST_REQUESTED_WAIT)
        doubled = self._first_delay * 2.0 ** min(failure.attempt - 1, 32)
        return min(doubled, self._longest_delay) * _jitter.uniform(0.5, 1.0)

    def decide(self, failure: Failure, earlier: Sequence[Failure]) -> Failure:
        action = member(NextAction, self.next_action(failure, earlier), "the next action")
        wait = self.delay(failure) if action is NextAction.RETRY else None
        return replace(failure, next_action=action, retry_after=wait)

    def _cause(
        self, error: BaseException, status: int | None
    ) -> tuple[str, FailureType | None] | None:
        classes = type(error).__mro__
        own = next((self._exceptions[each] for each in classes if each in self._exceptions), None)
        if own := own or self._statuses.get(status or 0):
            return own
        reasons = [taxonomy.reason_for_error(each.__name__) for each in classes]
        # A name says more than a plain 400, and less than any other status.
        reasons.insert(
            len(reasons) if status == 400 else 0, taxonomy.reason_for_status(status or 0)
        )
        by_code = taxonomy.reason_for_error(inspection.error_code(error))
        reason = next(filter(None, [by_code, *reasons]), None)
        return (reason, None) if reason else None


def _checked(cause: Cause) -> tuple[str, FailureType | None]:
    reason, given_type = (cause, None) if isinstance(cause, str) else cause
    if not is_reason(reason):
        raise TracekeepError("a reason is a lower-case code, such as stale_index")
    return reason, member(FailureType, given_type, "a failure's type") if given_type else None


DEFAULT_POLICY: Final = Policy()
