"""Runs the core in process.

Ending a span appends it to an inbox. The thread that ends a small trace sorts the inbox itself if
nobody else is doing so: most traces are then dropped while still in the CPU's cache, and before
the garbage collector has looked at them. Everything else, redaction included, is the worker's.
"""

import time
from collections import deque
from collections.abc import Callable
from typing import Any, Final

from opentelemetry.trace import StatusCode

from tracekeep.processors.classify.facts import Profile
from tracekeep.processors.config import Config
from tracekeep.processors.delivery.destinations import Destinations
from tracekeep.processors.keys import Key
from tracekeep.processors.notices import warn_of_fault
from tracekeep.processors.pipeline import Pipeline
from tracekeep.processors.sampling.sampler import Limits
from tracekeep.processors.sampling.trace import Seen
from tracekeep.processors.sdk.spans import events_of, from_sdk, header_of, origin_of, plain
from tracekeep.processors.sizes import size_of
from tracekeep.processors.threads import Bell, new_lock, start_thread, thread_id, wait_until

# An SDK span with its context, locks and containers, before its values.
SDK_SPAN_BYTES: Final = 2200

_TICK_SECONDS: Final = 0.1
_LINGER_SECONDS: Final = 0.5
_MOST_SORTED_BY_CALLER: Final = 256 * 1024
_BACKLOG_FOR_A_LOAN: Final = 2**20
_LOAN_SECONDS: Final = 0.01
_LONGEST_STALL_SECONDS: Final = 2.0
_ERROR: Final = StatusCode.ERROR

# The span, its attributes, its size, whether we saw it start, and whether it has events.
Ended = tuple[Any, dict[str, Any], int, bool, bool]


class Worker:
    def __init__(
        self, config: Config, key: Key, clock: Callable[[], float], on_tick: Callable[[], None]
    ) -> None:
        limits = Limits(config.memory.held, _LINGER_SECONDS, config.sampling.max_wait, True)
        self.pipeline = Pipeline(config, key, limits, from_sdk)
        self.destinations = Destinations("traces", config.memory.queue, self.pipeline.totals)
        self.starting: dict[int, Any] = {}  # started since the inbox was last sorted
        self.inbox: deque[Ended] = deque()
        self.inbox_bytes = 0
        self.attention_bytes = min(_MOST_SORTED_BY_CALLER // 2, config.memory.held // 8)
        self._notes: deque[tuple[int, int, Profile]] = deque()
        self._commands: deque[tuple[Callable[[float], None], list[bool]]] = deque()
        self._backlog_limit = config.memory.held // 2
        self._publishing_bytes = 0
        self._next_loan = _BACKLOG_FOR_A_LOAN
        self._on_tick = on_tick
        self._clock = clock
        self._sorting = new_lock()
        self._bell = Bell()
        self._caught_up = Bell()
        self._running = True
        self._thread = 0
        start_thread(self._run)

    def attend(self) -> None:
        """Called on the application's thread, when a root has ended or the inbox is filling."""
        sampler = self.pipeline.sampler
        has_room = sampler.bytes <= sampler.limits.held_bytes
        if has_room and self.inbox_bytes <= _MOST_SORTED_BY_CALLER and self._sorting.acquire(False):
            try:
                now = self._clock()
                self._sort(now)
                sampler.finish_ready(now)
            finally:
                self._sorting.release()
        else:
            self._bell.ring()
        if self._backlog() > min(self._next_loan, self._backlog_limit):
            self._lend()

    def note(self, trace_id: int, span_id: int, profile: Profile) -> None:
        self._notes.append((trace_id, span_id, profile))

    def flush(self, deadline: float) -> bool:
        decided = self._command(self.pipeline.sampler.flush, deadline)
        return decided and self.destinations.flush(deadline)

    def close(self, deadline: float, *, close_senders: bool = True) -> None:
        self._command(self.pipeline.sampler.close, deadline)
        self._stop()
        self.destinations.close(deadline, close_senders=close_senders)

    def abandon(self) -> None:
        """In a forked child: what is held is the parent's to decide."""
        self._stop()
        self.destinations.abandon()

    def _backlog(self) -> int:
        return self.inbox_bytes + self.pipeline.sampler.released_bytes + self._publishing_bytes

    def _lend(self) -> None:
        """Waits briefly, to lend the worker the interpreter.

        It gives up the GIL in RE2 and in hashing, and a busy application would keep it from
        getting it back for milliseconds each time.
        """
        self._bell.ring()
        if not self._running or thread_id() == self._thread:
            return
        if self._backlog() > self._backlog_limit:
            deadline = time.monotonic() + _LONGEST_STALL_SECONDS
            wait_until(lambda: self._backlog() <= self._backlog_limit, deadline)
        elif len(self.inbox) > 64 or len(self.pipeline.sampler.released) or self._publishing_bytes:
            self._next_loan = self._backlog() + _BACKLOG_FOR_A_LOAN
            self._caught_up.wait(0)
            self._caught_up.wait(_LOAN_SECONDS)

    def _stop(self) -> None:
        self._running = False
        self._bell.ring()

    def _command(self, act: Callable[[float], None], deadline: float) -> bool:
        done: list[bool] = []
        self._commands.append((act, done))
        self._bell.ring()
        return wait_until(lambda: bool(done), deadline)

    def _run(self) -> None:
        self._thread = thread_id()
        while self._running:
            try:
                self._work()
                self._on_tick()
            except Exception as error:
                warn_of_fault("sampling", error)
            self._next_loan = _BACKLOG_FOR_A_LOAN
            self._caught_up.ring()
            self._bell.wait(_TICK_SECONDS)

    def _work(self) -> None:
        sampler = self.pipeline.sampler
        commands = [self._commands.popleft() for _ in range(len(self._commands))]
        with self._sorting:
            now = self._clock()
            self._sort(now)
            sampler.tick(now)
            for act, _ in commands:
                act(now)
            self._publishing_bytes = sampler.released_bytes
            releases = sampler.take_released()
        try:
            for kept in self.pipeline.redacted(releases):
                self.destinations.put(kept.must_keep, must_keep=True)
                self.destinations.put(kept.routine, must_keep=False)
        finally:
            self._publishing_bytes = 0
        for _, done in commands:
            done.append(True)

    def _sort(self, now: float) -> None:
        sampler, inbox = self.pipeline.sampler, self.inbox
        while self._notes:
            trace_id, span_id, profile = self._notes.popleft()
            sampler.noted(sampler.trace(trace_id, now), span_id, profile)
        # A span leaves `starting` only after it has entered the inbox. So once the inbox is empty
        # after the starts were moved, no trace can look finished while a span of it is open.
        for _ in range(8):
            self._sort_ended([inbox.popleft() for _ in range(len(inbox))], now)
            while self.starting:
                self._sort_started(now)
            if not inbox:
                self.inbox_bytes = 0  # unlocked updates can drift
                return

    def _sort_started(self, now: float) -> None:
        sampler = self.pipeline.sampler
        try:
            span_id, span = self.starting.popitem()
        except KeyError:  # it has just ended
            return
        context, parent = span._context, span._parent
        if context.trace_flags & 1:
            size = SDK_SPAN_BYTES + size_of(plain(span._attributes).values())
            trace = sampler.trace(context.trace_id, now)
            sampler.started(trace, span_id, span, size, parent is None or parent.is_remote)

    def _sort_ended(self, batch: list[Ended], now: float) -> None:
        # Private fields, as the SDK's properties would cost as much as all the rest.
        sampler, classifier = self.pipeline.sampler, self.pipeline.classifier
        rules, layout_of = sampler.rules, classifier.layout
        layouts = [layout_of(item[1]) for item in batch]
        quiet = classifier.are_quiet(
            [each.payloads(item[1]) for each, item in zip(layouts, batch, strict=True)]
        )
        trace, taken = None, 0
        for layout, (span, attributes, size, announced, has_events) in zip(
            layouts, batch, strict=True
        ):
            trace_id, span_id = span._context[:2]
            parent, status, name = span._parent, span._status, span._name
            if trace is None or trace.id != trace_id:
                trace = sampler.trace(trace_id, now)
            parent_id, is_local_root = (None, True) if parent is None else parent[1:3]
            seen = Seen(
                span, size, span_id, parent_id, is_local_root, span._start_time, span._end_time
            )
            taken += size
            try:
                error = (status.description or "") if status._status_code is _ERROR else None
                events = events_of(span) if has_events else ()
                seen.profile = classifier.span(layout, name, attributes, error, events, quiet)
                if layout.has_usage:
                    seen.usage = classifier.usage(layout, attributes)
                if is_local_root or not trace.parents:
                    trace.take_trace_state(header_of(span._context))
                if rules.watch_spans:
                    origin = origin_of(span._resource, span._instrumentation_scope)
                    rules.watch(
                        trace, seen, str(name), status.status_code.value, attributes, origin
                    )
            except Exception as fault:
                warn_of_fault("classifying a span", fault)
                sampler.keep(trace, "unclassified")  # it might be the one that matters
            if announced:
                trace.was_announced = True
            sampler.ended(trace, seen)
        self.inbox_bytes -= taken
