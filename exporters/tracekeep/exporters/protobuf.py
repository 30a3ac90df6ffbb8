"""OTLP/protobuf. Only known fields are copied, so nothing slips through in an unknown one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord as LogMessage
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span as SpanMessage

from tracekeep.exporters.framing import MalformedError, Request
from tracekeep.exporters.mending import mended
from tracekeep.processors.delivery.sender import MAX_BATCH_BYTES, Parcel
from tracekeep.processors.memo import Memo
from tracekeep.processors.model import Attributes, Event, Link, LogRecord, Origin, Span

# Several parcels make a batch. Smaller ones let a full queue give up less at a time.
_PARCEL_BYTES: Final = MAX_BATCH_BYTES // 12
_SCALAR_FIELDS: Final = frozenset(
    {"string_value", "bool_value", "int_value", "double_value", "bytes_value"}
)


def check_ids(trace_id: bytes, span_id: bytes, parent_id: bytes = b"") -> None:
    if len(trace_id) != 16 or len(span_id) != 8 or len(parent_id) not in (0, 8):
        raise MalformedError("a trace id must have 16 bytes and a span id 8")


def read_value(value: AnyValue) -> Any:
    field = value.WhichOneof("value")
    if field in _SCALAR_FIELDS:
        return getattr(value, field)
    if field == "array_value":
        return tuple([read_value(item) for item in value.array_value.values])
    return read_pairs(value.kvlist_value.values) if field == "kvlist_value" else None


def read_pairs(pairs: Any) -> dict[str, Any]:
    # A slice, as iterating the container itself ends in a slow IndexError.
    return {pair.key: (value := pair.value).string_value or read_value(value) for pair in pairs[:]}


def _parsed(message: Any, encoded: bytes) -> Any:
    try:
        return message.FromString(encoded)
    except DecodeError:
        return message.FromString(mended(message.DESCRIPTOR.name, encoded))


def decode_value(encoded: bytes) -> Any:
    return read_value(_parsed(AnyValue, encoded))


def parse_span(encoded: bytes) -> Any:
    return _parsed(SpanMessage, encoded)


def _read_origin(header: tuple[bytes, str, bytes, str]) -> Origin:
    resource, scope = Resource.FromString(header[0]), InstrumentationScope.FromString(header[2])
    attributes = read_pairs(scope.attributes)
    return Origin(
        read_pairs(resource.attributes), scope.name, scope.version, attributes, header[1], header[3]
    )


_origins: Final = Memo(_read_origin, limit=1024)


def scoped_records(request: Any) -> Iterator[tuple[Origin, Sequence[bytes]]]:
    for resourced in request.resources:
        resource = b"".join(resourced.resource)
        for scoped in resourced.scopes:
            header = (resource, resourced.schema_url, b"".join(scoped.scope), scoped.schema_url)
            is_usual = sum(map(len, header)) < 8192
            yield _origins[header] if is_usual else _read_origin(header), scoped.records


def read_events(span: Any) -> list[Event]:
    return [
        Event(e.name, e.time_unix_nano, read_pairs(e.attributes), e.dropped_attributes_count)
        for e in span.events[:]
    ]


def read_links(span: Any) -> list[Link]:
    links = []
    for link in span.links[:]:
        # An SDK may link to an invalid context, but an id of another length could be anything.
        check_ids(link.trace_id or span.trace_id, link.span_id or span.span_id)
        attributes, dropped = read_pairs(link.attributes), link.dropped_attributes_count
        links.append(
            Link(link.trace_id, link.span_id, link.trace_state, link.flags, attributes, dropped)
        )
    return links


def read_span(origin: Origin, encoded: bytes) -> Span:
    span = parse_span(encoded)
    trace_id, span_id, parent_id = span.trace_id, span.span_id, span.parent_span_id
    check_ids(trace_id, span_id, parent_id)
    status = span.status
    return Span(
        origin,
        trace_id,
        span_id,
        parent_id if any(parent_id) else b"",
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        read_pairs(span.attributes),
        span.kind,
        status.code,
        status.message,
        span.trace_state,
        span.flags,
        read_events(span),
        read_links(span),
        span.dropped_attributes_count,
        span.dropped_events_count,
        span.dropped_links_count,
    )


def read_log(origin: Origin, encoded: bytes) -> LogRecord:
    record = _parsed(LogMessage, encoded)
    return LogRecord(
        origin,
        record.time_unix_nano,
        record.observed_time_unix_nano,
        read_value(record.body),
        read_pairs(record.attributes),
        record.event_name,
        record.severity_number,
        record.severity_text,
        valid_id(record.trace_id, 16),
        valid_id(record.span_id, 8),
        record.flags,
        record.dropped_attributes_count,
    )


def valid_id(given: bytes, length: int) -> bytes:
    """The specification asks that a log record with an invalid id be taken as having none."""
    return given if len(given) == length and any(given) else b""


def read_request(signal: str, body: bytes) -> list[Any]:
    read: Callable[[Origin, bytes], Any] = read_span if signal == "traces" else read_log
    try:
        request = Request.FromString(body)
        return [
            read(origin, each) for origin, records in scoped_records(request) for each in records
        ]
    except DecodeError:
        raise MalformedError(f"not valid OTLP/protobuf {signal}, or nested too deeply") from None


def write_value(target: AnyValue, value: Any) -> AnyValue:
    if isinstance(value, str):
        target.string_value = value
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int):
        target.int_value = value
    elif isinstance(value, float):
        target.double_value = value
    elif isinstance(value, bytes):
        target.bytes_value = value
    elif isinstance(value, dict):
        target.kvlist_value.SetInParent()
        write_pairs(target.kvlist_value.values, value)
    elif value is not None:
        target.array_value.SetInParent()
        for item in value:
            write_value(target.array_value.values.add(), item)
    else:
        target.SetInParent()
    return target


def write_pairs(target: Any, attributes: Attributes) -> None:
    add = target.add
    for key, value in attributes.items():
        pair = add()
        pair.key = key
        if type(value) is str:
            pair.value.string_value = value
        else:
            write_value(pair.value, value)


def _write_span(span: Span) -> bytes:
    message: Any = SpanMessage()
    message.trace_id, message.span_id = span.trace_id, span.span_id
    message.parent_span_id, message.trace_state = span.parent_id, span.trace_state
    message.name, message.kind, message.flags = span.name, span.kind, span.flags
    message.start_time_unix_nano, message.end_time_unix_nano = span.start, span.end
    write_pairs(message.attributes, span.attributes)
    status = message.status
    status.code, status.message = span.status, span.status_message
    if span.dropped_attributes or span.dropped_events or span.dropped_links:
        message.dropped_attributes_count = span.dropped_attributes
        message.dropped_events_count = span.dropped_events
        message.dropped_links_count = span.dropped_links
    for event in span.events:
        added = message.events.add(
            time_unix_nano=event.time,
            name=event.name,
            dropped_attributes_count=event.dropped_attributes,
        )
        write_pairs(added.attributes, event.attributes)
    for link in span.links:
        added = message.links.add(
            trace_id=link.trace_id,
            span_id=link.span_id,
            trace_state=link.trace_state,
            dropped_attributes_count=link.dropped_attributes,
            flags=link.flags,
        )
        write_pairs(added.attributes, link.attributes)
    return bytes(message.SerializeToString())


def _write_log(record: LogRecord) -> bytes:
    message: Any = LogMessage()
    message.time_unix_nano, message.observed_time_unix_nano = record.time, record.observed_time
    message.severity_number, message.severity_text = record.severity, record.severity_text
    message.trace_id, message.span_id, message.flags = record.trace_id, record.span_id, record.flags
    message.event_name = record.event_name
    message.dropped_attributes_count = record.dropped_attributes
    if record.body is not None:
        write_value(message.body, record.body)
    write_pairs(message.attributes, record.attributes)
    return bytes(message.SerializeToString())


def _write_origin(origin: Origin) -> tuple[bytes, bytes]:
    resource, scope = (
        Resource(),
        InstrumentationScope(name=origin.scope_name, version=origin.scope_version),
    )
    write_pairs(resource.attributes, origin.resource)
    write_pairs(scope.attributes, origin.scope_attributes)
    return resource.SerializeToString(), scope.SerializeToString()


_written_origins: Final = Memo(_write_origin, limit=1024)


def envelop(records: Iterable[tuple[Origin, bytes]]) -> list[Parcel]:
    """Requests of bounded size. Joining the bytes of several gives one valid request."""
    parcels = []
    by_origin: dict[Origin, list[bytes]] = {}
    size = 0
    for origin, encoded in records:
        if by_origin and size + len(encoded) > _PARCEL_BYTES:
            parcels.append(_parcel(by_origin))
            by_origin, size = {}, 0
        if origin not in by_origin:
            by_origin[origin] = []
            size += sum(map(len, _written_origins[origin]))
        by_origin[origin].append(encoded)
        size += len(encoded)
    return [*parcels, _parcel(by_origin)] if by_origin else parcels


def _parcel(by_origin: dict[Origin, list[bytes]]) -> Parcel:
    request = Request()
    for origin, records in by_origin.items():
        resource, scope = _written_origins[origin]
        resourced = request.resources.add(
            resource=[resource], schema_url=origin.resource_schema_url
        )
        resourced.scopes.add(scope=[scope], records=records, schema_url=origin.scope_schema_url)
    body = request.SerializeToString()
    return Parcel(body, len(body), sum(map(len, by_origin.values())))


def write_requests(records: Iterable[Span | LogRecord]) -> list[Parcel]:
    return envelop(
        (record.origin, _write_span(record) if isinstance(record, Span) else _write_log(record))
        for record in records
    )
