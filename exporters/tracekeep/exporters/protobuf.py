"""OTLP/protobuf. Only known fields are copied, so nothing slips through in an unknown one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from tracekeep.exporters.framing import (
    LogMessage,
    MalformedError,
    PairMessage,
    Request,
    SpanMessage,
)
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


def read_pairs(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: read_value(pair.value) for pair in pairs}


def decode_value(encoded: bytes) -> Any:
    try:
        return read_value(AnyValue.FromString(encoded))
    except DecodeError:
        if encoded[:1] != b"\x0a":
            raise MalformedError("a value is malformed or nested too deeply") from None
        # Go sends text that is not UTF-8, as when a limit cuts a character in two.
        return _text(PairMessage.FromString(encoded).key)


def _text(encoded: bytes) -> str:
    return encoded.decode(errors="replace")


def _read_pair(encoded: bytes) -> tuple[str, Any]:
    try:
        pair = _parse_pair(encoded)
    except DecodeError:
        raw = PairMessage.FromString(encoded)
        return _text(raw.key), decode_value(raw.value)
    value = pair.value
    return pair.key, value.string_value or read_value(value)


_parse_pair: Final = KeyValue.FromString
_pairs: Final = Memo(_read_pair, limit=2048)


def read_attributes(encoded: Any) -> dict[str, Any]:
    return dict([_pairs[pair] if len(pair) < 160 else _read_pair(pair) for pair in encoded[:]])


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
    events = span.events[:]  # iterating the container itself ends in a slow IndexError
    return [Event(e.name, e.time, read_attributes(e.attributes), e.dropped) for e in events]


def read_links(span: Any) -> list[Link]:
    links = []
    for link in span.links[:]:
        # An SDK may link to an invalid context, but an id of another length could be anything.
        check_ids(link.trace_id or span.trace_id, link.span_id or span.span_id)
        state, attributes = _text(link.trace_state), read_attributes(link.attributes)
        links.append(Link(link.trace_id, link.span_id, state, link.flags, attributes, link.dropped))
    return links


def read_span(origin: Origin, encoded: bytes) -> Span:
    span = SpanMessage.FromString(encoded)
    trace_id, span_id, parent_id = span.trace_id, span.span_id, span.parent_id
    check_ids(trace_id, span_id, parent_id)
    status = span.status
    return Span(
        origin,
        trace_id,
        span_id,
        parent_id if any(parent_id) else b"",
        span.name,
        span.start,
        span.end,
        read_attributes(span.attributes),
        span.kind,
        status.code,
        _text(status.message),
        _text(span.trace_state),
        span.flags,
        read_events(span),
        read_links(span),
        span.dropped_attributes,
        span.dropped_events,
        span.dropped_links,
    )


def read_log(origin: Origin, encoded: bytes) -> LogRecord:
    record = LogMessage.FromString(encoded)
    return LogRecord(
        origin,
        record.time,
        record.observed_time,
        decode_value(b"".join(record.body)),
        read_attributes(record.attributes),
        record.event_name,
        record.severity,
        record.severity_text,
        valid_id(record.trace_id, 16),
        valid_id(record.span_id, 8),
        record.flags,
        record.dropped_attributes,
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
    for key, value in attributes.items():
        write_value(target.add(key=key).value, value)


def _write_pair(item: tuple[str, Any]) -> bytes:
    pair = KeyValue()
    pair.key = item[0]
    if type(item[1]) is str:
        pair.value.string_value = item[1]
    else:
        write_value(pair.value, item[1])
    return pair.SerializeToString()


_written_pairs: Final = Memo(_write_pair, limit=2048)


def _write_attributes(attributes: Attributes) -> list[bytes]:
    # Digests and long text seldom repeat, and 1, 1.0 and True would be one key in the cache.
    return [
        _written_pairs[item]
        if type(item[1]) is int or (type(item[1]) is str and len(item[1]) < 40)
        else _write_pair(item)
        for item in attributes.items()
    ]


def _write_span(span: Span) -> bytes:
    message = SpanMessage(
        trace_id=span.trace_id,
        span_id=span.span_id,
        trace_state=span.trace_state.encode(),
        parent_id=span.parent_id,
        name=span.name,
        kind=span.kind,
        start=span.start,
        end=span.end,
        attributes=_write_attributes(span.attributes),
        flags=span.flags,
    )
    status = message.status
    status.code = span.status
    if span.status_message:
        status.message = span.status_message.encode()
    if span.dropped_attributes or span.dropped_events or span.dropped_links:
        message.dropped_attributes = span.dropped_attributes
        message.dropped_events, message.dropped_links = span.dropped_events, span.dropped_links
    for event in span.events:
        message.events.add(
            time=event.time,
            name=event.name,
            attributes=_write_attributes(event.attributes),
            dropped=event.dropped_attributes,
        )
    for link in span.links:
        message.links.add(
            trace_id=link.trace_id,
            span_id=link.span_id,
            trace_state=link.trace_state.encode(),
            attributes=_write_attributes(link.attributes),
            dropped=link.dropped_attributes,
            flags=link.flags,
        )
    return bytes(message.SerializeToString())


def _write_log(record: LogRecord) -> bytes:
    message = LogMessage(
        time=record.time,
        observed_time=record.observed_time,
        severity=record.severity,
        severity_text=record.severity_text,
        body=[]
        if record.body is None
        else [write_value(AnyValue(), record.body).SerializeToString()],
        attributes=_write_attributes(record.attributes),
        dropped_attributes=record.dropped_attributes,
        flags=record.flags,
        trace_id=record.trace_id,
        span_id=record.span_id,
        event_name=record.event_name,
    )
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
