"""Converts between the SDK's spans and ours."""

import time
from collections.abc import Mapping
from typing import Any, Final

from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from tracekeep.processors import model
from tracekeep.processors.memo import Memo

PRIVATE: Final = "_tracekeep_private"

_SAMPLED: Final = trace.TraceFlags.SAMPLED
_origins: Final[dict[tuple[int, int], tuple[model.Origin, object, object]]] = {}


def plain(attributes: Any) -> dict[str, Any]:
    """A copy. The SDK's own is the quick one."""
    copy: Any = attributes.copy() if hasattr(attributes, "copy") else attributes
    return copy if type(copy) is dict else dict(copy or ())


def attach_private(span: trace.Span, key: str, value: Any) -> None:
    """Gives a span an attribute that only our processor sees, and digests if the trace is kept."""
    attributes = getattr(span, "_attributes", None)
    if type(attributes) is BoundedAttributes:
        # The digest is made later, by when the caller may have added to its list.
        value = value.copy() if isinstance(value, list | dict) else value
        vars(attributes).setdefault(PRIVATE, {})[key] = value


def origin_of(resource: Resource | None, scope: InstrumentationScope | None) -> model.Origin:
    # By identity, as hashing a resource serialises it. The entry keeps both alive.
    entry = _origins.get((id(resource), id(scope)))
    if entry is None:
        origin = model.Origin()
        if resource is not None:
            origin.resource, origin.resource_schema_url = (
                plain(resource.attributes),
                resource.schema_url,
            )
        if scope is not None:
            origin.scope_name, origin.scope_version = (
                str(scope.name or ""),
                str(scope.version or ""),
            )
            origin.scope_attributes = plain(scope.attributes)
            origin.scope_schema_url = scope.schema_url or ""
        if len(_origins) >= 512:
            _origins.clear()
        entry = _origins[id(resource), id(scope)] = (origin, resource, scope)
    return entry[0]


def _sdk_origin(origin: model.Origin) -> tuple[Resource, InstrumentationScope]:
    scope = InstrumentationScope(
        origin.scope_name, origin.scope_version, origin.scope_schema_url, origin.scope_attributes
    )
    return Resource(origin.resource, origin.resource_schema_url), scope


sdk_origins: Final = Memo(_sdk_origin, limit=512)


def events_of(span: sdk.ReadableSpan) -> list[model.Event]:
    return [
        model.Event(
            str(event.name), event.timestamp, plain(event.attributes), event.dropped_attributes
        )
        for event in span.events
    ]


def _flags(own: trace.SpanContext, other: trace.SpanContext | None) -> int:
    remote = model.FLAG_PARENT_REMOTE if other is not None and other.is_remote else 0
    return (own.trace_flags & 0xFF) | model.FLAG_REMOTENESS_KNOWN | remote


def header_of(context: trace.SpanContext) -> str:
    state = context.trace_state
    return state.to_header() if getattr(state, "_dict", state) else ""


def _links_of(span: sdk.ReadableSpan) -> list[model.Link]:
    return [
        model.Link(
            link.context.trace_id.to_bytes(16),
            link.context.span_id.to_bytes(8),
            header_of(link.context),
            _flags(link.context, link.context),
            plain(link.attributes),
            link.dropped_attributes,
        )
        for link in span.links
    ]


def from_sdk(span: sdk.ReadableSpan) -> model.Span:
    context, parent, status = span.context, span.parent, span.status
    assert context is not None
    converted = model.Span(
        origin_of(span.resource, span.instrumentation_scope),
        context.trace_id.to_bytes(16),
        context.span_id.to_bytes(8),
        parent.span_id.to_bytes(8) if parent and parent.span_id else b"",
        str(span.name),
        int(span.start_time or 0),
        int(span.end_time or time.time_ns()),
        {},
        span.kind._value_ + 1,
        status.status_code._value_,
        status.description or "",
        header_of(context),
        _flags(context, parent),
    )
    held: Any = span._attributes if type(span) is sdk.ReadableSpan else None
    if type(held) is BoundedAttributes and not span._events and not span._links:
        # The usual span, without the SDK's slow views of its parts.
        converted.attributes = held._dict | vars(held).get(PRIVATE, {})
        converted.dropped_attributes = held.dropped
        converted.dropped_events = getattr(span._events, "dropped", 0)
        converted.dropped_links = getattr(span._links, "dropped", 0)
        return converted
    private = getattr(getattr(span, "_attributes", None), PRIVATE, {})
    converted.attributes = plain(span.attributes) | private
    converted.events, converted.links = events_of(span), _links_of(span)
    converted.dropped_attributes = span.dropped_attributes
    converted.dropped_events, converted.dropped_links = span.dropped_events, span.dropped_links
    return converted


class SdkSpan(sdk.ReadableSpan):
    """One of our spans, for the SDK. With no limit on attributes, ours push nothing out."""

    def __init__(self, span: model.Span) -> None:
        resource, scope = sdk_origins[span.origin]
        flags = span.flags | _SAMPLED
        parent = _context(span.trace_id, span.parent_id, flags, "") if span.parent_id else None
        super().__init__(
            name=span.name,
            context=_context(span.trace_id, span.span_id, flags & 0xFF, span.trace_state),
            parent=parent,
            resource=resource,
            attributes=span.attributes,
            events=[
                sdk.Event(
                    event.name, with_dropped(event.attributes, event.dropped_attributes), event.time
                )
                for event in span.events
            ],
            links=[
                trace.Link(
                    _context(link.trace_id, link.span_id, link.flags, link.trace_state),
                    with_dropped(link.attributes, link.dropped_attributes),
                )
                for link in span.links
            ],
            kind=trace.SpanKind(max(0, span.kind - 1)),
            status=trace.Status(trace.StatusCode(span.status), span.status_message or None),
            start_time=span.start,
            end_time=span.end,
            instrumentation_scope=scope,
        )
        self._dropped = (span.dropped_attributes, span.dropped_events, span.dropped_links)

    @property
    def dropped_attributes(self) -> int:
        return self._dropped[0]

    @property
    def dropped_events(self) -> int:
        return self._dropped[1]

    @property
    def dropped_links(self) -> int:
        return self._dropped[2]


def with_dropped(attributes: Mapping[str, Any], dropped: int) -> Mapping[str, Any]:
    if not dropped:
        return attributes
    bounded = BoundedAttributes(attributes=attributes, immutable=False)
    bounded.dropped = dropped
    return bounded


_trace_states: Final[Memo[str, trace.TraceState]] = Memo(
    lambda header: trace.TraceState.from_header([header]), limit=256
)


def _context(trace_id: bytes, span_id: bytes, flags: int, trace_state: str) -> trace.SpanContext:
    return trace.SpanContext(
        int.from_bytes(trace_id),
        int.from_bytes(span_id),
        bool(flags & model.FLAG_PARENT_REMOTE),
        trace.TraceFlags(flags & 0xFF),
        _trace_states[trace_state],
    )
