"""The thread that runs the core in process. The application's threads only append to its inbox."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any, Final

from opentelemetry.sdk.trace import ReadableSpan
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
from tracekeep.processors.threads import Bell, start_thread, thread_id, wait_until

# An SDK span with its context, locks and containers, before its values.
SDK_SPAN_BYTES: Final = 2200

_TICK_SECONDS: Final = 0.1
_LINGER_SECONDS: Final = 0.5
_CHUNK: Final = 512
_LONGEST_STALL_SECONDS: Final = 2.0


class Worker:
    """The inbox holds started spans, `(span, attributes, size)` for ended ones, and commands."""

    def __init__(
        self, config: Config, key: Key, clock: Callable[[], float], inspect: Callable[[Any], None]
    ) -> None:
        """`inspect` is shown a started span now and then."""
        limits = Limits(config.memory.held, _LINGER_SECONDS, config.sampling.max_wait, True)
        self.pipeline = Pipeline(config, key, limits, from_sdk)
        self.destinations = Destinations("traces", config.memory.queue, self.pipeline.totals)
        self.inbox: deque[Any] = deque()
        self.inbox_bytes = 0
        self.wake_at_bytes = min(2**20, config.memory.held // 8)
        self._inspect = inspect
        self._next_inspection = float("-inf")
        self._inbox_limit = config.memory.held // 2
        self._clock = clock
        self._bell = Bell()
        self._running = True
        self._thread = 0
        start_thread(self._run)

    def catch_up(self) -> None:
        """Wakes the thread. If it has fallen far behind, the caller lends it the processor."""
        self._bell.ring()
        if self.inbox_bytes > self._inbox_limit and self._running and thread_id() != self._thread:
            deadline = time.monotonic() + _LONGEST_STALL_SECONDS
            wait_until(lambda: self.inbox_bytes <= self._inbox_limit, deadline)

    def note(self, trace_id: int, span_id: int, profile: Profile) -> None:
        sampler = self.pipeline.sampler
        self.inbox.append(lambda now: sampler.noted(sampler.trace(trace_id, now), span_id, profile))

    def flush(self, deadline: float) -> bool:
        return self._command(self.pipeline.sampler.flush, deadline) and self.destinations.flush(
            deadline
        )

    def close(self, deadline: float, *, close_senders: bool = True) -> None:
        self._command(self.pipeline.sampler.close, deadline)
        self._stop()
        self.destinations.close(deadline, close_senders=close_senders)

    def abandon(self) -> None:
        """In a forked child: what is held is the parent's to decide."""
        self._stop()
        self.destinations.abandon()

    def _stop(self) -> None:
        self._running = False
        self._bell.ring()

    def _command(self, act: Callable[[float], None], deadline: float) -> bool:
        done = []

        def command(now: float) -> None:
            act(now)
            self._publish()
            done.append(True)

        self.inbox.append(command)
        self._bell.ring()
        return wait_until(lambda: bool(done), deadline)

    def _run(self) -> None:
        self._thread = thread_id()
        while self._running:
            try:
                self._work()
            except Exception as error:
                warn_of_fault("sampling", error)
            if not self.inbox:
                self.inbox_bytes = 0  # unlocked updates can drift
                self._bell.wait(_TICK_SECONDS)

    def _work(self) -> None:
        inbox, now, taken = self.inbox, self._clock(), 0
        for _ in range(min(len(inbox), _CHUNK)):
            item = inbox.popleft()
            try:
                if type(item) is tuple:
                    taken += item[2]
                    self._ended(item[0], item[1], item[2], now)
                    if taken > self.wake_at_bytes * 2:
                        break
                elif isinstance(item, ReadableSpan):
                    self._started(item, now)
                else:
                    item(now)
            except Exception as error:
                warn_of_fault("reading a span", error)
                if type(item) is tuple:
                    self._keep_unread(item[0], item[2], now)
        self.pipeline.sampler.tick(now)
        self._publish()
        self.inbox_bytes -= taken

    def _publish(self) -> None:
        if self.pipeline.sampler.released:
            kept = self.pipeline.take()
            self.destinations.put(kept.must_keep, must_keep=True)
            self.destinations.put(kept.routine, must_keep=False)

    def _started(self, span: Any, now: float) -> None:
        sampler, context, parent = self.pipeline.sampler, span._context, span._parent
        if now >= self._next_inspection:
            self._next_inspection = now + _TICK_SECONDS
            self._inspect(span)
        if context.trace_flags & 1:
            size = SDK_SPAN_BYTES
            if span._end_time is None:
                size += size_of(plain(span._attributes).values())
            is_local_root = parent is None or parent.is_remote
            sampler.started(
                sampler.trace(context.trace_id, now), context.span_id, span, size, is_local_root
            )

    def _ended(self, span: Any, attributes: dict[str, Any], size: int, now: float) -> None:
        # Private fields: the public properties would cost as much as all the rest.
        sampler, classifier = self.pipeline.sampler, self.pipeline.classifier
        context, parent, status, name = span._context, span._parent, span._status, span._name
        code = status._status_code
        layout = classifier.layout(attributes)
        error = (status.description or "") if code is StatusCode.ERROR else None
        name = name if type(name) is str else str(name)
        profile = classifier.span(
            layout, name, attributes, error, events_of(span) if span._events else ()
        )
        seen = Seen(
            span,
            size,
            context.span_id,
            None if parent is None else parent.span_id,
            parent is None or parent.is_remote,
            span._start_time,
            span._end_time,
            profile,
            classifier.usage(layout, attributes) if layout.has_usage else None,
        )
        trace = sampler.trace(context.trace_id, now)
        if not trace.parents or seen.is_local_root:
            trace.take_trace_state(header_of(context))
        if sampler.rules.watch_spans:
            origin = origin_of(span._resource, span._instrumentation_scope)
            sampler.rules.watch(trace, seen, name, code.value, attributes, origin)
        sampler.ended(trace, seen)

    def _keep_unread(self, span: ReadableSpan, size: int, now: float) -> None:
        """A span that could not be classified might be the one that matters."""
        sampler, context, parent = self.pipeline.sampler, span.context, span.parent
        assert context is not None
        parent_id = None if parent is None else parent.span_id
        is_local_root = parent is None or parent.is_remote
        seen = Seen(span, size, context.span_id, parent_id, is_local_root, 0, 0, Profile(), None)
        trace = sampler.trace(context.trace_id, now)
        sampler.keep(trace, "unclassified")
        sampler.ended(trace, seen)
