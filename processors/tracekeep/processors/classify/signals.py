"""Gathers the evidence on one span, and weighs it into a profile."""

import re
from typing import Any, Final

from tracekeep.conventions import attributes as keys
from tracekeep.conventions import taxonomy, words
from tracekeep.conventions.enums import (
    FailureType,
    HandoffState,
    Interruption,
    StepKind,
    WriteSource,
)
from tracekeep.conventions.taxonomy import Failure
from tracekeep.conventions.vocabulary import Meaning, vocabulary
from tracekeep.processors.classify import facts
from tracekeep.processors.classify.tools import Effect, ToolJudge

DECLARING_KEYS: Final = (
    keys.FAILURE_TYPE,
    keys.FAILURE_REASON,
    keys.WRITE_RISK,
    keys.WRITE_OUTCOME,
    keys.HANDOFF_STATE,
    keys.RUN_RESUMED,
    keys.STEP_INTERRUPTION,
    keys.STEP_TRANSFER,
    keys.SAMPLING_PARTIAL_REASON,
)

_VAGUE_ERRORS: Final = frozenset({"", "Exception", "Error", "_OTHER"})
_NAME_IN_MESSAGE: Final = re.compile(r"\(?([A-Za-z][\w.]{0,127})(?:[(:]|$)")
_STATUS_IN_MESSAGE: Final = re.compile(r"(?:[Ee]rror code|[Ss]tatus(?: code)?|HTTP):? ([45]\d\d)\b")
_ORCHESTRATION: Final = (None, StepKind.AGENT, StepKind.CHAIN)


def member(enum: Any, value: object) -> Any:
    """The member that a value names, in any letter case."""
    return enum.__members__.get(str(value).upper())


class Signals:
    def __init__(self, tools: ToolJudge) -> None:
        self._tools = tools
        self.kind: StepKind | None = None
        self.model: str | None = None
        self.provider: str | None = None
        self.tool: str | None = None
        self.http_status = 0
        self.flagged = False  # an error that nothing names
        self._errors: list[str] = []  # names of exceptions
        self._reason: str | None = None  # a failure that nothing excuses
        self._declared_type: FailureType | None = None
        self._in_tool = False
        self._message = ""
        self._write: WriteSource | None = None
        self._write_tool: str | None = None
        self._handoff: HandoffState | None = None
        self._transfer = False
        # A transfer explains an ERROR only if it was raised. One by a tool can fail like any call.
        self._raised_transfer = False
        self._interruption: Interruption | None = None
        self._unfinished = False
        self._resumed = False

    def declared(self, key: str, value: Any) -> None:
        """Takes one of our own attributes, set by the application or by an earlier pass."""
        if key == keys.FAILURE_TYPE:
            self._declared_type = member(FailureType, value)
            self.failed("error")
        elif key == keys.FAILURE_REASON:
            self.failed(value if value in taxonomy.REASONS else "error")
        elif key in (keys.WRITE_RISK, keys.WRITE_OUTCOME):
            self._write = WriteSource.DECLARED
        elif key == keys.HANDOFF_STATE:
            self.paused(member(HandoffState, value) or HandoffState.NEEDS_OPERATOR)
        elif key == keys.RUN_RESUMED:
            self._resumed = value is True
        elif key == keys.STEP_INTERRUPTION:
            self._interruption = member(Interruption, value)
        elif key == keys.STEP_TRANSFER:
            self._raised_transfer = value is True  # had it failed, that would be declared too
        elif key == keys.SAMPLING_PARTIAL_REASON:
            self._unfinished = value == "unfinished"

    def meant(self, meaning: Meaning) -> None:
        if meaning is Meaning.ERROR:
            self.flagged = True
        elif meaning is Meaning.BLOCKED:
            self.failed("guardrail_blocked")
        elif meaning is Meaning.EVALUATION_FAILED:
            self.failed("evaluation_failed")
        elif meaning is Meaning.PAUSED:
            self.paused()
        elif meaning is Meaning.CANCELLED:
            self._interruption = Interruption.CANCELLED
        else:
            self._transfer = True

    def failed(self, reason: str) -> None:
        if self._reason in (None, "error"):
            self._reason = reason

    def tool_failed(self, reason: str) -> None:
        """A tool's failure is the tool's, also when it shows only in a model's prompt."""
        self._in_tool = self._in_tool or self._reason is None
        self.failed(reason)

    def paused(self, state: HandoffState = HandoffState.NEEDS_APPROVAL) -> None:
        self._handoff = self._handoff or state

    def finished(self, reason: str) -> None:
        reason = reason.lower().replace("-", "_").rpartition(".")[2]
        if reason in words.FAILED_FINISHES:
            self.failed(words.FAILED_FINISHES[reason])
        elif reason in words.PAUSED_FINISHES:
            self.paused()

    def error(self, name: str, message: str, *, is_error: bool = True) -> None:
        """Takes an exception. Without `is_error`, only control flow in the message counts."""
        control_flow = vocabulary().errors
        if name in _VAGUE_ERRORS:
            # Some libraries give the class only at the start of the message.
            match = _NAME_IN_MESSAGE.match(message)
            name = match[1] if match else message if message in control_flow else ""
            name = "" if name == "tk1" else name
        if meaning := control_flow.get(name.rpartition(".")[2]):
            self.meant(meaning)
            self._raised_transfer = self._raised_transfer or meaning is Meaning.TRANSFER
        elif is_error:
            self.flagged = True
            self._message = self._message or message[:300]
            if name not in _VAGUE_ERRORS:
                self._errors.append(name)

    def called(self, tool: str, source: WriteSource) -> None:
        effect = self._tools.effects[tool]
        if effect is Effect.WRITE:
            self.wrote(tool, source)
        elif effect is Effect.TRANSFER:
            self._transfer = True
        elif isinstance(effect, HandoffState):
            self.paused(effect)

    def wrote(self, tool: str | None, source: WriteSource) -> None:
        if self._write is None:
            self._write, self._write_tool = source, tool

    def profile(self) -> facts.Profile:
        failure = self._failure()
        throttled = (
            self.kind is None and self.http_status in (429, 529) and self._declared_type is None
        )
        is_llm = self.kind not in (None, StepKind.SPAN, StepKind.EVENT)
        classes = (
            (facts.LLM if is_llm else 0)
            | (facts.FAILURE if failure and not throttled else 0)
            | (facts.HANDOFF if self._handoff or self._resumed else 0)
            | (facts.WRITE if self._write else 0)
            | (facts.UNFINISHED if self._unfinished else 0)
        )
        vague = self.kind in _ORCHESTRATION and not self._declared_type and not self._reason
        return facts.Profile(
            classes,
            self.kind,
            self.model,
            self.provider,
            self.tool,
            failure,
            failure is not None and vague,
            failure is not None and throttled,
            self._write,
            self._write_tool,
            self._handoff,
            self._transfer,
            self._interruption,
        )

    def _failure(self) -> Failure | None:
        excused = self._handoff or self._interruption or self._raised_transfer
        errors = [] if self._interruption is Interruption.RETRIED else self._errors
        if not (self._reason or errors or (self.flagged and not excused)):
            return None
        in_message = _STATUS_IN_MESSAGE.search(self._message)
        status = (
            self.http_status if self.http_status >= 400 else int(in_message[1]) if in_message else 0
        )
        reasons = [self._reason, *map(taxonomy.reason_for_error, errors)]
        # A name says more than a plain 400, and less than any other status.
        reasons.insert(len(reasons) if status == 400 else 1, taxonomy.reason_for_status(status))
        reason = next((reason for reason in reasons if reason not in (None, "error")), None)
        from_model = self.kind in _ORCHESTRATION and any(map(taxonomy.is_model_error, errors))
        return taxonomy.failure_for(
            reason or "error",
            StepKind.TOOL if self._in_tool else StepKind.GENERATION if from_model else self.kind,
            type=self._declared_type,
            evidence=str(status) if status else None,
        )
