"""What the sampler knows of a span, and of a trace in progress."""

from typing import Any, Final

from msgspec import Struct

from tracekeep.conventions.enums import PartialReason
from tracekeep.conventions.taxonomy import Failure
from tracekeep.processors.classify.facts import Profile, Usage
from tracekeep.processors.classify.usage import count_once
from tracekeep.processors.prices import estimate_cost

# An adapter uses the form that costs it nothing: the SDK has numbers, OTLP has bytes.
Id = int | bytes

NANOSECOND: Final = 1e-9


class Seen(Struct, gc=False):
    """An ended span. Only its adapter can read `payload`, and does so only if the span is kept."""

    payload: Any
    size: int
    span_id: Id
    parent_id: Id | None
    # It has no parent, or one in another process.
    is_local_root: bool
    start: int
    end: int
    profile: Profile = Profile()
    usage: Usage | None = None
    is_shrunk: bool = False
    is_open: bool = False

    def duration(self) -> float:
        return (self.end - self.start) * NANOSECOND

    def span_count(self) -> int:
        return 1

    def tokens(self) -> int:
        return self.usage.input + self.usage.output if self.usage else 0

    def cost(self) -> float:
        profile = self.profile
        return (self.usage and estimate_cost(profile.model, profile.provider, self.usage)) or 0.0


class Verdict(Struct, frozen=True, gc=False):
    keep: bool
    rule: str
    threshold: int
    randomness: int
    by_session: bool = False


class Memory(Struct, gc=False):
    """What is remembered of a finished trace, for its late spans."""

    verdict: Verdict
    classes: int
    has_usage: bool
    partial: PartialReason | None


class Release(Struct):
    """Spans to export, with what the sampler learned about them from the rest of the trace."""

    verdict: Verdict
    spans: list[Seen]
    must_keep: bool
    partial: PartialReason | None
    first_failure: Failure | None
    # By span id: what a log record said about the span, or that a retry cured it.
    notes: dict[Id, Profile] | None


class Trace(Struct, eq=False, gc=False):
    id: Id
    earlier: Memory | None = None
    last_seen: float = 0.0
    other_bytes: int = 0
    held: list[Seen] = []
    held_bytes: int = 0
    # Each one's payload and size, and whether it is a local root.
    open: dict[Id, tuple[Any, int, bool]] = {}
    parents: dict[Id, Id | None] = {}
    metered: list[Seen] = []
    classes: int = 0
    has_root: bool = False
    has_local_root: bool = False
    was_announced: bool = False
    is_settling: bool = False
    verdict: Verdict | None = None
    is_streaming: bool = False
    partial: PartialReason | None = None
    first_failure: Failure | None = None
    has_uncounted_failure: bool = False
    notes: dict[Id, Profile] | None = None
    throttled: list[Seen] | None = None
    trace_state: str = ""
    session: str | None = None
    bits: int = 0
    group: dict[str, str] | None = None
    start: int = 2**64
    end: int = 0
    _counted: tuple[int, list[tuple[Seen, Usage]]] | None = None

    def take_trace_state(self, trace_state: str) -> None:
        """The first span that an upstream sampler marked speaks for the trace."""
        if not self.trace_state and "ot=" in trace_state:
            self.trace_state = trace_state[:1024]

    def let_go(self) -> None:
        self.metered.clear()
        self.parents.clear()
        self.open.clear()
        self._counted = None

    def counted_usage(self) -> list[tuple[Seen, Usage]]:
        if self._counted is None or self._counted[0] != len(self.parents):
            self._counted = (len(self.parents), count_once(self.metered, self.parents))
        return self._counted[1]

    def duration(self) -> float:
        return max(0, self.end - self.start) * NANOSECOND

    def span_count(self) -> int:
        return len(self.parents)

    def tokens(self) -> int:
        return sum(usage.input + usage.output for _, usage in self.counted_usage())

    def cost(self) -> float:
        return sum(
            estimate_cost(span.profile.model, span.profile.provider, usage) or 0.0
            for span, usage in self.counted_usage()
        )
