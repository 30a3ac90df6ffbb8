"""A change to the outside world, audited before it runs and after."""

import asyncio
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Final, Self

from tracekeep.agent import inspection
from tracekeep.agent.errors import FailureError
from tracekeep.agent.steps import Step
from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import (
    FailureType,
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
    _has_receipt = _was_answered = _was_refused = _was_cut_short = False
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
        self._has_receipt, self._was_answered = answer is not None, True

    def read_back(self, found: Any, expected: Any = _NOTHING) -> bool:
        """What an independent read found. Returns whether it is as expected.

        `expected` is a value or a test, and by default the write's parameters.
        """
        self._found, self._was_answered = self.keep_private(keys.WRITE_READ_BACK, found), True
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
        scope = self.parent if self._must_not_be_repeated() else None
        while scope is not None:
            scope.has_written, scope = True, scope.parent

    def _record_error(self, error: BaseException) -> Failure:
        # Once the call has come back, a refusal is of some later request, such as the read-back.
        self._was_refused = self._was_refused or (not self._was_answered and _is_refusal(error))
        return super()._record_error(error)

    def _record(self, failure: Failure, related_step: str | None = None) -> Failure:
        # Running over the budget says nothing about the write.
        self._was_cut_short = self._was_cut_short or failure.type is not FailureType.BUDGET
        return super()._record(failure, related_step)

    def _must_not_be_repeated(self) -> bool:
        may_have_happened = self.write_outcome is not WriteOutcome.FAILED
        return self.has_written or (may_have_happened and not self._idempotent)


def _is_refusal(error: BaseException) -> bool:
    """Whether the request surely had no effect. Most errors could also come after it had one."""
    if any(map(_leaves_doubt, inspection.handled_before(error))):
        return False
    for link in inspection.causes(error):
        if isinstance(link, BaseExceptionGroup):
            return all(map(_is_refusal, link.exceptions))
        name = type(link).__name__
        if status := inspection.http_status(link):
            return status < 499 and status != 408
        reason = link.reason if isinstance(link, FailureError) else reason_for_error(name)
        if reason in _REFUSALS or name in _NEVER_CONNECTED:
            return True
        if reason == "timeout":
            return False
    return False


def _leaves_doubt(error: BaseException) -> bool:
    """A second try can be refused just because the first, which seemed to fail, went through."""
    status = inspection.http_status(error)
    return status >= 500 if status else reason_for_error(type(error).__name__) == "timeout"
