"""Reads OTLP/JSON."""

import base64
import re
from typing import Any, Final

import msgspec
from opentelemetry.proto.logs.v1.logs_pb2 import SeverityNumber
from opentelemetry.proto.trace.v1 import trace_pb2

from tracekeep.exporters import json_schema as schema
from tracekeep.exporters.framing import MalformedError
from tracekeep.exporters.protobuf import check_ids, valid_id
from tracekeep.processors.memo import Memo
from tracekeep.processors.model import Event, Link, LogRecord, Origin, Span

MAX_DEPTH: Final = 32

# Protobuf's JSON mapping lets any whole number be written as 12, 12.0 or "12".
_decode: Final = msgspec.json.Decoder(schema.Request | list[schema.Request], strict=False).decode
_BARE_NOT_FINITE: Final = re.compile(rb'("doubleValue"\s*:\s*)(NaN|-?Infinity)')
_SURROGATE_OR_BACKSLASH: Final = re.compile(
    rb"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}"
)


def read_json(text: bytes) -> dict[str, list[Any]]:
    """The records by signal. A signal that the text doesn't mention is left out."""
    found: dict[str, list[Any]] = {}
    try:
        decoded = _decode_leniently(text)
        for wrapped in decoded if isinstance(decoded, list) else [decoded]:
            request = wrapped.result or wrapped
            for signal, groups in (
                ("traces", request.resource_spans),
                ("logs", request.resource_logs),
            ):
                if groups is not None:
                    found.setdefault(signal, []).extend(_records(groups, signal))
    except msgspec.DecodeError as error:
        raise MalformedError(f"not valid OTLP/JSON: {error}") from None
    except RecursionError:
        raise MalformedError(f"nested more than {MAX_DEPTH} deep") from None
    except UnicodeError:
        raise MalformedError("not valid OTLP/JSON: the text is not UTF-8") from None
    except ValueError:
        raise MalformedError(
            "not valid OTLP/JSON: an id, a number or an enum can't be read"
        ) from None
    return found


def _decode_leniently(text: bytes) -> Any:
    try:
        return _decode(text)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        # JavaScript cuts strings in the middle of an emoji, and writes the half that is left.
        text = _SURROGATE_OR_BACKSLASH.sub(lambda match: match[1] or rb"\ufffd", text)
        # Python's json module writes these without the quotes that they need.
        return _decode(_BARE_NOT_FINITE.sub(rb'\1"\2"', text))


def _records(groups: list[schema.Resourced], signal: str) -> list[Any]:
    records: list[Any] = []
    for group in groups:
        for scoped in (group.scope_spans if signal == "traces" else group.scope_logs) or ():
            header = (group.resource, group.schema_url, scoped.scope, scoped.schema_url)
            origin = _origins[msgspec.json.encode(header)]
            if signal == "traces":
                records += [_span(origin, span) for span in scoped.spans or ()]
            else:
                records += [_log(origin, record) for record in scoped.log_records or ()]
    return records


_decode_header: Final = msgspec.json.Decoder(
    tuple[schema.Scope | None, str | None, schema.Scope | None, str | None]
).decode


def _origin(header: bytes) -> Origin:
    resource, resource_url, scope, scope_url = _decode_header(header)
    scope = scope or schema.Scope()
    return Origin(
        _attributes(resource.attributes if resource else None),
        scope.name or "",
        scope.version or "",
        _attributes(scope.attributes),
        resource_url or "",
        scope_url or "",
    )


_origins: Final = Memo(_origin, limit=1024, longest_key=8192)


def read_id(text: str | None) -> bytes:
    """Hex, or the base64 that generic protobuf tools write, which its padding gives away."""
    return base64.b64decode(text) if text and text[-1] == "=" else bytes.fromhex(text or "")


def _long(given: int | str | None, lowest: int = 0) -> int:
    number = int(given or 0)
    if not lowest <= number < lowest + 2**64:
        raise ValueError("out of range")
    return number


def _enum(given: int | str | None, names: Any) -> int:
    if not isinstance(given, str):
        return given or 0
    return int(given if given.isdecimal() and len(given) < 10 else names.Value(given))


def _value(value: schema.Value | None, depth: int) -> Any:
    if value is None or value.string_value is not None:
        return value and value.string_value
    if value.int_value is not None:
        return _long(value.int_value, -(2**63))
    if value.double_value is not None:
        return float(value.double_value)
    if value.bytes_value is not None:
        return base64.urlsafe_b64decode(value.bytes_value + "==")
    if depth >= MAX_DEPTH:
        raise RecursionError
    if value.array_value is not None:
        return tuple([_value(item, depth + 1) for item in value.array_value.values or ()])
    if value.kvlist_value is not None:
        return _attributes(value.kvlist_value.values, depth + 1)
    return value.bool_value


def _attributes(pairs: list[schema.Pair] | None, depth: int = 0) -> dict[str, Any]:
    return {pair.key: _value(pair.value, depth) for pair in pairs or ()}


def _span(origin: Origin, span: schema.Span) -> Span:
    trace_id, span_id, parent_id = map(read_id, (span.trace_id, span.span_id, span.parent_span_id))
    check_ids(trace_id, span_id, parent_id)
    status = span.status or schema.Status()
    events = [
        Event(
            e.name or "",
            _long(e.time_unix_nano),
            _attributes(e.attributes),
            e.dropped_attributes_count or 0,
        )
        for e in span.events or ()
    ]
    links = [_link(link) for link in span.links or ()]
    for link in links:
        check_ids(link.trace_id or trace_id, link.span_id or span_id)
    return Span(
        origin,
        trace_id,
        span_id,
        valid_id(parent_id, 8),
        span.name or "",
        _long(span.start_time_unix_nano),
        _long(span.end_time_unix_nano),
        _attributes(span.attributes),
        _enum(span.kind, trace_pb2.Span.SpanKind),
        _enum(status.code, trace_pb2.Status.StatusCode),
        status.message or "",
        span.trace_state or "",
        span.flags or 0,
        events,
        links,
        span.dropped_attributes_count or 0,
        span.dropped_events_count or 0,
        span.dropped_links_count or 0,
    )


def _link(link: schema.Link) -> Link:
    return Link(
        read_id(link.trace_id),
        read_id(link.span_id),
        link.trace_state or "",
        link.flags or 0,
        _attributes(link.attributes),
        link.dropped_attributes_count or 0,
    )


def _log(origin: Origin, record: schema.LogRecord) -> LogRecord:
    return LogRecord(
        origin,
        _long(record.time_unix_nano),
        _long(record.observed_time_unix_nano),
        _value(record.body, 0),
        _attributes(record.attributes),
        record.event_name or "",
        _enum(record.severity_number, SeverityNumber),
        record.severity_text or "",
        valid_id(read_id(record.trace_id), 16),
        valid_id(read_id(record.span_id), 8),
        record.flags or 0,
        record.dropped_attributes_count or 0,
    )
