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


class Trace:
    __slots__ = (
        *("id", "held", "held_bytes", "other_bytes", "open", "parents", "metered", "classes"),
        *("has_root", "has_local_root", "was_announced", "last_seen", "is_settling", "earlier"),
        *("verdict", "is_streaming", "partial", "first_failure", "notes", "throttled"),
        *("trace_state", "session", "bits", "group", "start", "end", "_counted"),
    )

    def __init__(self, trace_id: Id, earlier: Memory | None) -> None:
        self.id = trace_id
        self.earlier = earlier
        self.held: list[Seen] = []
        self.held_bytes = 0
        self.other_bytes = 0
        self.open: dict[Id, tuple[Any, int, bool]] = {}  # payload, size, is it a local root
        self.parents: dict[Id, Id | None] = {}
        self.metered: list[Seen] = []
        self.classes: int = earlier.classes if earlier else 0
        self.has_root = self.has_local_root = self.was_announced = self.is_settling = False
        self.last_seen = 0.0
        self.verdict: Verdict | None = earlier.verdict if earlier else None
        self.is_streaming = False
        self.partial: PartialReason | None = earlier.partial if earlier else None
        self.first_failure: Failure | None = None
        self.notes: dict[Id, Profile] | None = None
        self.throttled: list[Seen] | None = None
        self.trace_state = ""
        self.session: str | None = None
        self.bits = 0
        self.group: dict[str, str] | None = None
        self.start = 2**64
        self.end = 0
        self._counted: tuple[int, list[tuple[Seen, Usage]]] | None = None

    def take_trace_state(self, trace_state: str) -> None:
        """The first span that an upstream sampler marked speaks for the trace."""
        if not self.trace_state and "ot=" in trace_state:
            self.trace_state = trace_state[:1024]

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
