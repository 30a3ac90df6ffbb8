"""Takes spans from the SDK's hooks, without a lock, and feeds them to the core in batches.

This is the hot path. It reads the SDK's private fields, and a span context as the tuple that it
is, since the public properties would cost as much as all the rest.
"""

from collections import deque
from collections.abc import Callable
from operator import length_hint
from typing import Any, Final

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import StatusCode

from tracekeep.processors.classify.facts import Profile
from tracekeep.processors.notices import warn_of_fault
from tracekeep.processors.pipeline import Pipeline
from tracekeep.processors.sampling.trace import Seen
from tracekeep.processors.sdk.spans import (
    PRIVATE,
    SdkSpan,
    events_of,
    from_sdk,
    header_of,
    origin_of,
    plain,
)
from tracekeep.processors.sizes import RECORD_BYTES, size_of

# An SDK span with its context, locks and containers, before its values.
_SPAN_BYTES: Final = 2500
_TRACE_ID, _SPAN_ID, _IS_REMOTE, _FLAGS = range(4)
_SAMPLED: Final = 1
_ERROR: Final = StatusCode.ERROR

# A span with its attributes, its rough size, and whether we saw it start.
_Ended = tuple[Any, dict[str, Any], int, bool]


class Inbox:
    """Any thread may add to it, a finalizer too. One at a time may `sort` it."""

    def __init__(
        self, pipeline: Pipeline, attend: Callable[[], None], attention_bytes: int
    ) -> None:
        """`attend` is called once `attention_bytes` are waiting, if possible as a trace ends."""
        self.is_open = True
        self.bytes = 0
        # In a forked child, the spans that were open at the fork. They end in the parent.
        self.inherited: set[Any] = set()
        self._pipeline = pipeline
        self._attend = attend
        self._attention_bytes = attention_bytes
        self._starting: dict[int, Any] = {}
        self._recent: Any = None
        self._ended: deque[_Ended] = deque()
        self._notes: deque[tuple[int, int, Profile]] = deque()

    def started(self, span: Any) -> None:
        if self.is_open and hasattr(span, "_context"):
            self._starting[span._context[_SPAN_ID]] = self._recent = span

    def ended(self, span: Any) -> None:
        try:
            if type(span) is not ReadableSpan:
                span = SdkSpan(from_sdk(span))  # any other kind may lack the private fields
            context, attributes, parent = span._context, span._attributes, span._parent
            span_id = context[_SPAN_ID]
            if self.is_open and context[_FLAGS] & _SAMPLED:
                if type(attributes) is not BoundedAttributes:
                    values = plain(attributes)
                elif hasattr(attributes, PRIVATE):
                    values = attributes._dict | getattr(attributes, PRIVATE)
                else:
                    values = attributes._dict
                size = sum(map(length_hint, values.values()), _SPAN_BYTES)
                self._ended.append((span, values, size, span_id in self._starting))
                self.bytes += size
            elif not self.is_open:
                self._pipeline.totals.lost("", "traces", "shutdown", False, 1)
            self._starting.pop(span_id, None)
            if self.bytes > self._attention_bytes and (
                parent is None or parent[_IS_REMOTE] or self.bytes > self._attention_bytes * 1.5
            ):
                self._attend()
        except Exception as error:
            warn_of_fault("taking a span", error)
            self._pipeline.totals.lost("", "traces", "unreadable", False, 1)

    def note(self, trace_id: int, span_id: int, profile: Profile) -> None:
        self._notes.append((trace_id, span_id, profile))

    def open_span_ids(self) -> set[Any]:
        traces = self._pipeline.sampler.traces.values()
        return self.inherited.union(self._starting, *(trace.open for trace in traces))

    def take_recent(self) -> Any:
        span, self._recent = self._recent, None
        return span

    def sort(self, now: float) -> None:
        sampler, ended = self._pipeline.sampler, self._ended
        while self._notes:
            trace_id, span_id, profile = self._notes.popleft()
            sampler.noted(sampler.trace(trace_id, now), span_id, profile)
        # A span leaves `_starting` only after it has entered `_ended`. So if that is empty after
        # the starts were moved, no trace can look finished while a span of it is open.
        for _ in range(8):
            if ended:
                self._sort_ended([ended.popleft() for _ in range(len(ended))], now)
            while self._starting:
                self._sort_started(now)
            if not ended:
                self.bytes = 0  # unlocked updates can drift
                return

    def _sort_started(self, now: float) -> None:
        sampler = self._pipeline.sampler
        try:
            span_id, span = self._starting.popitem()
        except KeyError:  # it has just ended
            return
        context, parent = span._context, span._parent
        if context[_FLAGS] & _SAMPLED:
            size = _SPAN_BYTES + size_of(plain(span._attributes).values())
            trace = sampler.trace(context[_TRACE_ID], now)
            is_root = parent is None or parent[_IS_REMOTE] or parent[_SPAN_ID] in self.inherited
            sampler.started(trace, span_id, span, size, is_root)

    def _sort_ended(self, batch: list[_Ended], now: float) -> None:
        sampler, classifier = self._pipeline.sampler, self._pipeline.classifier
        rules, last_id = sampler.rules, None
        glanced, are_quiet, ending = self._glance(batch)
        for seen, (span, attributes, _, live) in zip(glanced, batch, strict=True):
            context, status = span._context, span._status
            if context[_TRACE_ID] != last_id:
                last_id = context[_TRACE_ID]
                trace = sampler.trace(last_id, now)
                trace.take_trace_state(header_of(context))
                will_be_held = last_id not in ending or trace.open
            try:
                has_events = getattr(span._events, "_dq", span._events)
                if not are_quiet or has_events or status._status_code is _ERROR:
                    error = (status.description or "") if status._status_code is _ERROR else None
                    seen.profile = classifier.span(
                        classifier.layout(attributes),
                        span._name,
                        attributes,
                        error,
                        events_of(span) if has_events else (),
                    )
                if will_be_held or has_events or not seen.profile.classes:
                    seen.size = _exact_size(span, attributes)
                if rules.watch_spans:
                    origin = origin_of(span._resource, span._instrumentation_scope)
                    rules.watch(
                        trace, seen, span._name, status._status_code._value_, attributes, origin
                    )
            except Exception as fault:
                warn_of_fault("classifying a span", fault)
                sampler.keep(trace, "unclassified")  # it might be the one that matters
            if live:
                trace.was_announced = True
            sampler.ended(trace, seen)

    def _glance(self, batch: list[_Ended]) -> tuple[list[Seen], bool, set[int]]:
        """The spans, whether all their payloads can be passed over, and the traces that end."""
        classifier = self._pipeline.classifier
        layout, glance, usage_at = classifier.layout, classifier.glance, classifier.usage_at
        to_search: list[Any] = []
        glanced, ending, taken, are_read = [], set(), 0, True
        for span, attributes, size, _ in batch:
            context, parent = span._context, span._parent
            parent_id, is_remote = (None, True) if parent is None else parent[_SPAN_ID:_FLAGS]
            is_local_root = is_remote or parent_id in self.inherited
            seen = Seen(
                span,
                size,
                context[_SPAN_ID],
                parent_id,
                is_local_root,
                span._start_time,
                span._end_time,
            )
            glanced.append(seen)
            taken += size
            if is_local_root and not self._starting:
                ending.add(context[_TRACE_ID])
            try:
                places = layout(attributes).places
                seen.profile = glance(places, span._name, attributes, to_search)
                if places.has_usage:
                    seen.usage = usage_at(places, attributes)
            except Exception:  # the closer look meets the same fault, and keeps that trace
                are_read = False
        self.bytes -= taken
        return glanced, are_read and classifier.are_quiet(to_search), ending


def _exact_size(span: Any, attributes: dict[str, Any]) -> int:
    size = _SPAN_BYTES + size_of(attributes.values())
    if span._events or span._links:
        for part in (*span.events, *span.links):
            size += RECORD_BYTES + size_of(plain(part.attributes).values())
    return size
