"""A change to the outside world, audited before it runs and after."""

import asyncio
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Final, Self

from msgspec.structs import replace

from tracekeep.agent import inspection
from tracekeep.agent.errors import TRY_AGAIN, FailureError
from tracekeep.agent.steps import Step
from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import (
    FailureType,
    NextAction,
    Recoverability,
    StepKind,
    WriteOutcome,
    WriteRisk,
    WriteSource,
)
from tracekeep.conventions.taxonomy import reason_for_error
from tracekeep.processors.notices import warn, warn_of_fault
from tracekeep.store.records import Failure
from tracekeep.store.values import member

if TYPE_CHECKING:
    from tracekeep.agent.runs import Run

_NOTHING: Final[Any] = object()
_REFUSALS: Final = ("permission_denied", "rate_limited", "guardrail_blocked")
_NEVER_CONNECTED: Final = (
    "ConnectionRefusedError",
    "gaierror",
    "NewConnectionError",
    "ClientConnectorError",
)


class Write(Step):
    """From `Run.write`. Entering raises, and the block doesn't run, unless the intent is stored."""

    write_id: str | None = None
    _receipt: Any = None
    _found: Any = None
    _has_receipt = _was_refused = _was_cut_short = False
    _matches: bool | None = None

    def __init__(
        self,
        find_run: Callable[[], "Run"],
        name: str,
        target: Any,
        parameters: Any,
        risk: str,
        idempotent: bool,
        state: str | None,
        attributes: Mapping[str, Any] | None,
    ) -> None:
        self.risk = member(WriteRisk, risk, "a write's risk")
        declared = {
            keys.WRITE_RISK: self.risk.value,
            keys.WRITE_SOURCE: WriteSource.DECLARED.value,
            keys.WRITE_TOOL: name,
        }
        given = {"target": target, "parameters": parameters}
        super().__init__(
            find_run, name, StepKind.TOOL, state, given, {**(attributes or {}), **declared}
        )
        self._target, self._parameters, self._idempotent = target, parameters, idempotent

    @property
    def write_outcome(self) -> WriteOutcome:
        """By what is known so far."""
        if self._matches is not None:
            return WriteOutcome.CONFIRMED if self._matches else WriteOutcome.MISMATCH
        if self.write_id is None or (self._was_refused and not self._has_receipt):
            return WriteOutcome.FAILED
        is_in_doubt = self._was_cut_short and not self._has_receipt
        return WriteOutcome.UNKNOWN if is_in_doubt else WriteOutcome.UNVERIFIED

    def receipt(self, answer: Any) -> None:
        """The answer of the system that was written to. A model saying "done" is not one."""
        self._receipt = self.keep_private(keys.WRITE_RECEIPT, answer)
        self._has_receipt = answer is not None

    def read_back(self, found: Any, expected: Any = _NOTHING) -> bool:
        """What an independent read found. Returns whether it is as expected.

        `expected` is a value or a test, and by default the write's parameters.
        """
        self._found = self.keep_private(keys.WRITE_READ_BACK, found)
        if expected is _NOTHING and self._parameters is None:
            return False
        expected = self._parameters if expected is _NOTHING else expected
        self._matches = bool(expected(found) if callable(expected) else found == expected)
        return self._matches

    def refused(self, reason: str = "invalid_request", *, message: str | None = None) -> Failure:
        """Records that the write is known not to have happened."""
        self._was_refused = True
        return self.fail(reason, message=message)

    def __enter__(self) -> Self:
        super().__enter__()
        try:
            self._store_intent()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        super().__exit__(None, error, None)
        self._store_outcome()

    async def __aenter__(self) -> Self:
        super().__enter__()
        try:
            await asyncio.to_thread(self._store_intent)
        except BaseException as error:
            super().__exit__(None, error, None)
            raise
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _tb: object) -> None:
        super().__exit__(None, error, None)
        # A cancellation must not take the outcome with it.
        await asyncio.shield(asyncio.to_thread(self._store_outcome))

    def _store_intent(self) -> None:
        self.keep_private(keys.WRITE_TARGET, self._target)
        self.keep_private(keys.WRITE_PARAMETERS_DIGEST, self._parameters)
        self.write_id, in_doubt = self.run.setting.backend.store.writes.begin(
            self.run.writer(),
            self.name,
            self._target,
            self._parameters,
            self.risk,
            idempotent=self._idempotent,
        )
        if in_doubt and not self._idempotent:
            warn("%s repeats a write whose outcome is unknown (%s)", "a run", in_doubt.id)

    def _store_outcome(self) -> None:
        """Never raises: the write has run, and an error would invite running it again."""
        if self.write_id is None:
            return
        try:
            backend = self.run.setting.backend
            digest = backend.digester.digest
            backend.store.writes.end(
                self.write_id,
                self.write_outcome,
                self.run.name,
                receipt=None if self._receipt is None else digest(self._receipt),
                read_back=None if self._found is None else digest(self._found),
                failure=self.failure and self.failure.reason,
            )
        except Exception as fault:
            warn_of_fault("storing a write's outcome, which stays unknown,", fault)

    def _conclude(self, error: BaseException | None) -> None:
        if error is not None:
            self._was_cut_short = True
        elif self._matches is False and self.failure is None:
            self.fail("write_mismatch")
        super()._conclude(error)
        self.span.set_attribute(keys.WRITE_OUTCOME, self.write_outcome.value)

    def _record_error(self, error: BaseException) -> Failure:
        self._was_refused = self._was_refused or _is_refusal(error)
        return super()._record_error(error)

    def _record(self, failure: Failure, related_step: str | None = None) -> Failure:
        """Whatever the policy says, a write that may have happened is not tried again."""
        # Running over the budget says nothing about the write.
        self._was_cut_short = self._was_cut_short or failure.type is not FailureType.BUDGET
        may_have_happened = self.write_outcome is not WriteOutcome.FAILED
        if may_have_happened and failure.next_action in TRY_AGAIN and not self._idempotent:
            failure = replace(
                failure,
                recoverability=Recoverability.HUMAN_REQUIRED,
                next_action=NextAction.HANDOFF,
                retry_after=None,
            )
        return super()._record(failure, related_step)


def _is_refusal(error: BaseException) -> bool:
    """Whether the request surely had no effect. Most errors could also come after it had one."""
    for link in inspection.causes(error):
        name = type(link).__name__
        if status := inspection.http_status(link):
            return status < 499 and status != 408
        reason = link.reason if isinstance(link, FailureError) else reason_for_error(name)
        if reason in _REFUSALS or name in _NEVER_CONNECTED:
            return True
        if reason == "timeout":
            return False
    return False
