"""The tail sampler: holds spans by trace, decides, and remembers its verdicts for late spans."""

from collections.abc import Callable
from typing import Any, Final, NamedTuple, Protocol

from msgspec.structs import replace

from tracekeep.conventions.enums import Interruption, PartialReason
from tracekeep.processors.classify.facts import FAILURE, LLM, MODEL_CALLS, UNFINISHED, Profile
from tracekeep.processors.config.sampling import NON_LLM, ROUTINE
from tracekeep.processors.sampling import threshold
from tracekeep.processors.sampling.recent import Recent
from tracekeep.processors.sampling.rules import Rules
from tracekeep.processors.sampling.timetable import Timetable
from tracekeep.processors.sampling.trace import Id, Memory, Release, Seen, Trace, Verdict
from tracekeep.processors.totals import Totals

REMEMBERED_TRACES: Final = 100_000

# What our own records take, beside the spans.
_TRACE_BYTES: Final = 900
_SPAN_BYTES: Final = 300
_WORTH_SHRINKING: Final = 4096
# Not for ever, as some libraries never send the span of a cancelled stream.
_WAITS_FOR_A_PARENT: Final = 6
_CURED: Final = Profile(interruption=Interruption.RETRIED)


class Limits(NamedTuple):
    held_bytes: int
    # Quiet time after the root. In process, where starts are announced, most traces skip it.
    root_wait: float
    max_wait: float
    # Whether a span whose parent is in another process counts as the root.
    local_root_finishes: bool
    # Spans that a verdict drops are released too.
    dry_run: bool = False


class Payloads(Protocol):
    """What the sampler asks of its adapter."""

    def shrink(self, span: Seen) -> None:
        """Replaces the payload by a redacted one, and updates the size."""

    def snapshot(self, payload: Any) -> Seen | None:
        """A span that has not ended, as it stands."""


class Sampler:
    """Not thread-safe. Kept spans gather in `released`, for the adapter to take."""

    def __init__(self, rules: Rules, limits: Limits, payloads: Payloads, totals: Totals) -> None:
        self.rules = rules
        self.limits = limits
        self.released: list[Release] = []
        self.released_bytes = 0
        self.on_keep: Callable[[Trace], None] | None = None
        self.traces: dict[Id, Trace] = {}
        self.bytes = 0
        self._payloads = payloads
        self._totals = totals
        # Apart, so that a flood of routine traces cannot push out the memory of a failed one.
        self._kept: Recent[Id, Memory] = Recent(REMEMBERED_TRACES)
        self._others: Recent[Id, Memory] = Recent(REMEMBERED_TRACES)
        self._settling: Timetable[Trace] = Timetable()
        self._ready: list[Trace] = []
        self._next_sweep = float("-inf")

    def trace(self, trace_id: Id, now: float) -> Trace:
        trace = self.traces.get(trace_id)
        if trace is None:
            earlier = self._kept.get(trace_id) or self._others.get(trace_id)
            trace = self.traces[trace_id] = Trace(trace_id, earlier, now, _TRACE_BYTES)
            self.bytes += _TRACE_BYTES
            if earlier is not None:
                trace.verdict, trace.classes = earlier.verdict, earlier.classes
                trace.partial = earlier.partial
                trace.is_streaming = self._is_must_keep(earlier.verdict)
        trace.last_seen = now
        return trace

    def started(
        self, trace: Trace, span_id: Id, payload: Any, size: int, is_local_root: bool
    ) -> None:
        if span_id in trace.parents:  # its end overtook its start
            return
        trace.open[span_id] = (payload, size, is_local_root)
        trace.was_announced = True
        trace.other_bytes += size
        self.bytes += size

    def ended(self, trace: Trace, span: Seen) -> None:
        self._totals.received += 1
        opened = trace.open.pop(span.span_id, None) if trace.open else None
        added = _SPAN_BYTES - opened[1] if opened else _SPAN_BYTES
        trace.other_bytes += added
        trace.held_bytes += span.size
        self.bytes += added + span.size
        trace.held.append(span)
        trace.parents[span.span_id] = span.parent_id
        profile = span.profile
        if span.usage is not None or profile.kind in MODEL_CALLS:
            trace.metered.append(span)
        if profile.classes & ~trace.classes:
            self._classify(trace, profile)
        if profile.throttled or trace.throttled:
            self._follow_retries(trace, span)
        if trace.verdict is not None:
            self._totals.late += trace.earlier is not None or not trace.is_streaming
        if trace.is_streaming:
            self._release(trace)
        elif self.rules.watch_spans and (rule := self.rules.eager_match(trace)):
            self.keep(trace, rule)
        if span.is_local_root:
            trace.has_local_root = True
            if span.parent_id is None or self.limits.local_root_finishes:
                trace.has_root = True
        if not trace.open and (trace.has_root or trace.earlier):
            self._settle(trace)

    def noted(self, trace: Trace, span_id: Id, profile: Profile) -> None:
        """Takes what a log record says about a span."""
        self._note(trace, span_id, profile)
        self._classify(trace, profile)
        if not trace.open and trace.earlier:
            self._settle(trace)

    def take_released(self) -> list[Release]:
        released, self.released, self.released_bytes = self.released, [], 0
        return released

    def remember(self, trace_id: Id, memory: Memory) -> None:
        (self._kept if self._is_must_keep(memory.verdict) else self._others).put(trace_id, memory)

    def tick(self, now: float) -> None:
        """Decides the traces whose time has come, then as many as memory requires."""
        self.finish_ready(now)
        for since, traces in self._settling.take_until(now - self.limits.root_wait):
            for trace in traces:
                if trace.last_seen > since:
                    self._settling.add(trace.last_seen, trace)
                elif self._awaits_a_parent(trace, now):
                    self._settling.add(now, trace)
                else:
                    self._finish_if_whole(trace, now)
        if now >= self._next_sweep:
            self._next_sweep = now + min(self.limits.max_wait / 20, 5.0)
            cutoff = now - self.limits.max_wait
            for trace in [trace for trace in self.traces.values() if trace.last_seen <= cutoff]:
                self._expire(trace, now)
            if self.rules.keeps_all:
                self._release_undecided(now)
        if self.bytes > self.limits.held_bytes:
            self._relieve(now)

    def flush(self, now: float) -> None:
        """Decides the finished traces without waiting for stragglers. Open ones stay undecided."""
        self.finish_ready(now)
        for _, traces in self._settling.take_until(float("inf")):
            for trace in traces:
                self._finish_if_whole(trace, now)

    def close(self, now: float) -> None:
        self.flush(now)
        for trace in list(self.traces.values()):
            self._expire(trace, now)

    def _awaits_a_parent(self, trace: Trace, now: float) -> bool:
        """An agent can outlive the request that started it. Its steps then come before it does."""
        limits, parents = self.limits, trace.parents
        return (
            not (limits.local_root_finishes or self.rules.keeps_all or trace.verdict)
            and bool(trace.classes & LLM)
            and now < trace.last_seen + _WAITS_FOR_A_PARENT * limits.root_wait
            and not parents.keys() >= {*parents.values()} - {None}
        )

    def _release_undecided(self, now: float) -> None:
        """When every trace is kept, a long run's spans need not wait for its end."""
        for trace in self.traces.values():
            if trace.held and trace.open and trace.verdict is None:
                trace.verdict = self._verdict(trace, *self.rules.choose(trace, now))
                self._release(trace)
                trace.verdict = None

    def _is_must_keep(self, verdict: Verdict) -> bool:
        return verdict.threshold == 0 and verdict.rule not in (ROUTINE, NON_LLM)

    def _classify(self, trace: Trace, profile: Profile) -> None:
        if profile.failure and not trace.classes & FAILURE and not profile.throttled:
            trace.first_failure = profile.failure
            self._count_failure(trace)
        trace.classes |= profile.classes
        if profile.classes & self.rules.kept_classes and (
            rule := self.rules.builtin(trace.classes)
        ):
            self.keep(trace, rule)

    def _count_failure(self, trace: Trace) -> None:
        """A log record may report the failure of a trace that never comes, and isn't counted."""
        trace.has_uncounted_failure = not (trace.parents or trace.open or trace.earlier)
        if trace.first_failure and not trace.has_uncounted_failure:
            self._totals.failures[trace.first_failure.type] += 1

    def _note(self, trace: Trace, span_id: Id, profile: Profile) -> None:
        trace.notes = trace.notes or {}
        if span_id not in trace.notes or profile.failure:
            trace.notes[span_id] = profile
            trace.other_bytes += _SPAN_BYTES
            self.bytes += _SPAN_BYTES

    def _follow_retries(self, trace: Trace, span: Seen) -> None:
        """A throttled request is a failure, unless it was inside a model call that succeeded."""
        waiting = trace.throttled or []
        trace.throttled = [each for each in waiting if each.parent_id != span.span_id]
        for request in waiting:
            if request.parent_id == span.span_id:
                if span.profile.kind in MODEL_CALLS and not span.profile.failure:
                    self._note(trace, request.span_id, _CURED)
                else:
                    self._count_as_failure(trace, request)
        if span.profile.throttled:
            if span.is_local_root or len(waiting) >= 16:
                self._count_as_failure(trace, span)
            else:
                trace.throttled.append(span)

    def _count_as_failure(self, trace: Trace, request: Seen) -> None:
        self._classify(trace, replace(request.profile, classes=FAILURE, throttled=False))

    def keep(self, trace: Trace, rule: str) -> None:
        """Releases what is held, and from now on each span as it ends."""
        earlier = trace.verdict
        if earlier is None:
            trace.verdict = self._verdict(trace, rule, 0)
        else:
            trace.verdict = Verdict(True, rule, 0, earlier.randomness, earlier.by_session)
            if not earlier.keep and not self.limits.dry_run:
                trace.partial = trace.partial or PartialReason.LATE
        trace.is_streaming = True
        if self.on_keep:
            self.on_keep(trace)
        self._release(trace)

    def _verdict(self, trace: Trace, rule: str, least: int) -> Verdict:
        trace_id = trace.id.to_bytes(16) if isinstance(trace.id, int) else trace.id
        session = trace.session
        own = threshold.hashed_randomness(session.encode(errors="replace") if session else trace_id)
        given = threshold.upstream(trace.trace_state, trace_id)[1] if trace.trace_state else None
        randomness = own if given is None else given
        return Verdict(
            randomness >= least, rule, least, randomness, bool(session) and randomness == own
        )

    def _release(self, trace: Trace) -> None:
        """Sends on, or drops, what is held."""
        verdict, spans = trace.verdict, trace.held
        assert verdict is not None
        if not spans:
            return
        if verdict.keep or self.limits.dry_run:
            must_keep = self._is_must_keep(verdict)
            self.released_bytes += trace.held_bytes
            self.released.append(
                Release(verdict, spans, must_keep, trace.partial, trace.first_failure, trace.notes)
            )
        else:
            self._totals.sampled_out += len(spans) - (
                sum(s.is_open for s in spans) if trace.open else 0
            )
        self.bytes -= trace.held_bytes
        trace.held, trace.held_bytes = [], 0
        if trace.metered and trace.id in self.traces:
            self._let_go_of_payloads(trace, spans)

    def _let_go_of_payloads(self, trace: Trace, released: list[Seen]) -> None:
        """The trace goes on, and needs only the token counts of the spans that left."""
        metered = trace.metered
        for index in range(max(0, len(metered) - len(released)), len(metered)):
            metered[index] = replace(metered[index], payload=None)

    def _settle(self, trace: Trace) -> None:
        if trace.is_settling:
            return
        trace.is_settling = True
        # A handler can return before its model call starts, so a trace without one lingers.
        if trace.earlier or (trace.was_announced and trace.classes & LLM):
            self._ready.append(trace)
        else:
            self._settling.add(trace.last_seen, trace)

    def finish_ready(self, now: float) -> None:
        """Decides the traces that need wait for nothing."""
        ready, self._ready = self._ready, []
        for trace in ready:
            self._finish_if_whole(trace, now)

    def _finish_if_whole(self, trace: Trace, now: float) -> None:
        trace.is_settling = False
        if not trace.open and self.traces.get(trace.id) is trace:
            self._finish(trace, now)

    def _decide(self, trace: Trace, now: float) -> Verdict:
        for request in trace.throttled or ():
            self._count_as_failure(trace, request)
        trace.throttled = None
        if trace.verdict is None:
            trace.verdict = self._verdict(trace, *self.rules.choose(trace, now))
        return trace.verdict

    def _finish(self, trace: Trace, now: float) -> None:
        verdict, earlier, totals = self._decide(trace, now), trace.earlier, self._totals
        del self.traces[trace.id]
        self._release(trace)
        self.bytes -= trace.other_bytes
        if earlier is None and (trace.parents or trace.open):
            totals.traces[verdict.rule, verdict.keep] += 1
        if trace.has_uncounted_failure:
            self._count_failure(trace)
        had_usage = earlier is not None and earlier.has_usage
        if trace.metered:
            counted = trace.counted_usage()
            if had_usage:  # a late parent repeats tokens that were counted before it came
                counted = [each for each in counted if each[0].profile.kind in MODEL_CALLS]
            totals.add_usage(counted)
        has_usage = had_usage or bool(trace.metered)
        self.remember(trace.id, Memory(verdict, trace.classes, has_usage, trace.partial))
        trace.let_go()  # the timetable may hold it for a while yet

    def _expire(self, trace: Trace, now: float) -> None:
        """Decides a trace that may never finish, with its open spans as they stand."""
        snapshots = [self._payloads.snapshot(payload) for payload, _, _ in trace.open.values()]
        open_spans = [span for span in snapshots if span is not None]
        for span in open_spans:
            trace.held.append(span)
            trace.classes |= span.profile.classes & LLM
        has_open_root = any(is_root for _, _, is_root in trace.open.values())
        had_root = trace.has_root or trace.earlier or _hangs_from_remote_parents(trace)
        if trace.classes & LLM and (has_open_root or not had_root):
            trace.partial = PartialReason.UNFINISHED
            self._classify(trace, Profile(classes=UNFINISHED))
        if trace.open:
            trace.partial = trace.partial or PartialReason.OPEN_SPANS
        for span in open_spans:  # a write that hangs is still a write
            if span.profile.classes & ~trace.classes:
                self._classify(trace, span.profile)
        self._finish(trace, now)

    def _relieve(self, now: float) -> None:
        """Frees a fifth of the memory, oldest traces first, by the cheapest loss that will do."""
        target = self.limits.held_bytes * 0.8
        if self.limits.local_root_finishes:
            self.flush(now)
        for step in (self._shrink, self._decide_early, self._expire):
            for trace in list(self.traces.values()):
                if self.bytes <= target:
                    return
                step(trace, now)

    def _shrink(self, trace: Trace, _now: float) -> None:
        for span in trace.held:
            if span.size > _WORTH_SHRINKING and not span.is_shrunk:
                size = span.size
                self._payloads.shrink(span)
                span.is_shrunk = True
                trace.held_bytes += span.size - size
                self.bytes += span.size - size
                self._totals.shrunk += span.size < size

    def _decide_early(self, trace: Trace, now: float) -> None:
        if not trace.held:
            return
        self._totals.early_verdicts += trace.verdict is None
        if trace.has_root:
            self._expire(trace, now)
            return
        if not self._decide(trace, now).keep and not self.limits.dry_run:
            trace.partial = PartialReason.MEMORY
        if trace.open:
            self._release(trace)
        else:
            self._finish(trace, now)


def _hangs_from_remote_parents(trace: Trace) -> bool:
    """All that is missing is in a caller that doesn't report to us."""
    return trace.has_local_root and all(
        span.is_local_root or span.parent_id in trace.parents for span in trace.held
    )
