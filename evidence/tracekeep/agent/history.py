"""What a run remembers: its state, recent steps, failed attempts, results and checkpoints."""

import secrets
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final

from msgspec.structs import replace
from opentelemetry.sdk.trace import ReadableSpan

from tracekeep.agent.errors import InvalidTransitionError
from tracekeep.conventions.enums import StepOutcome
from tracekeep.processors.classify.facts import Profile
from tracekeep.processors.errors import TracekeepError
from tracekeep.store.records import Checkpoint, Failure, StepRecord
from tracekeep.store.values import MAX_NAME_LENGTH, json_copy, required_text, shortened

States = Mapping[str, Iterable[str]]

RECENT_STEPS: Final = 5
MAX_CHECKPOINTS: Final = 8

_MAX_NAMES: Final = 256
_MAX_ATTEMPTS_KEPT: Final = 128


def transitions_of(states: States | None) -> dict[str, list[str]] | None:
    """A state that is only ever moved to is a final one."""
    if states is None:
        return None
    table = {
        str(name): [to] if isinstance(to, str) else list(map(str, to))
        for name, to in states.items()
    }
    return {state: [] for targets in table.values() for state in targets} | table


class History:
    """The run's lock guards `enter`."""

    def __init__(self, transitions: dict[str, list[str]] | None, state: str | None) -> None:
        self.transitions = transitions
        self.state = state
        self.next_index = 0
        self.last_failure: Failure | None = None
        self.results: dict[str, Any] = {}
        self.checkpoints: dict[str, Checkpoint] = {}
        # A step's record, with its input and output. They are digested only for a ticket.
        self.recent: deque[tuple[StepRecord, Any, Any]] = deque(maxlen=RECENT_STEPS)
        # Other services add steps to the same run.
        self.id_prefix = f"s{secrets.token_hex(3)}."
        self._failed: dict[str, deque[list[Failure]]] = {}

    def move_to(self, state: str) -> None:
        table, previous = self.transitions, self.state
        if table is not None and state != previous:
            allowed = table if previous is None else table.get(previous, ())
            if state not in allowed:
                raise InvalidTransitionError(previous, state)
        self.state = state

    def earlier_attempts(self, name: str) -> list[Failure]:
        """Each failed step has one successor, so parallel steps with one name count apart."""
        waiting = self._failed.get(name)
        return waiting.popleft() if waiting else []

    def add_attempts(self, name: str, failures: list[Failure]) -> None:
        if name not in self._failed and len(self._failed) >= _MAX_NAMES:
            self._failed.clear()
        waiting = self._failed.setdefault(name, deque(maxlen=_MAX_NAMES))
        waiting.append(failures[-_MAX_ATTEMPTS_KEPT:])

    def add_result(self, name: str, output: Any) -> None:
        if name in self.results or len(self.results) < _MAX_NAMES:
            self.results[name] = output

    def add_span(self, span: ReadableSpan, profile: Profile, failed: bool) -> None:
        """An instrumentor's model or tool call counts as a step."""
        assert span.context is not None
        assert profile.kind is not None
        seconds = ((span.end_time or 0) - (span.start_time or 0)) / 1e9
        outcome = StepOutcome.ERROR if failed else StepOutcome.OK
        span_id, name = f"{span.context.span_id:016x}", shortened(span.name)
        record = StepRecord(span_id, name, profile.kind, seconds, self.state, outcome)
        self.recent.append((record, None, None))

    def steps(self, digest: Callable[[Any], str]) -> list[StepRecord]:
        return [
            replace(
                record,
                input_digest=record.input_digest if given is None else digest(given),
                output_digest=record.output_digest if made is None else digest(made),
            )
            for record, given, made in list(self.recent)
        ]

    def add_checkpoint(self, name: str, snapshot: Any) -> None:
        required_text(name, "a checkpoint's name", MAX_NAME_LENGTH)
        made = Checkpoint(name, json_copy(snapshot, "the snapshot"), self.state)
        others = [each for each in self.checkpoints.values() if each.name != name]
        self.checkpoints = {each.name: each for each in [*others, made][-MAX_CHECKPOINTS:]}

    def roll_back(self, name: str | None) -> Any:
        names = list(self.checkpoints)
        if not names or name not in (None, *names):
            raise TracekeepError("the run has no such checkpoint")
        kept = names[: names.index(name) + 1] if name else names
        self.checkpoints = {each: self.checkpoints[each] for each in kept}
        checkpoint = self.checkpoints[kept[-1]]
        self.state = checkpoint.state
        return json_copy(checkpoint.snapshot, "the snapshot")
