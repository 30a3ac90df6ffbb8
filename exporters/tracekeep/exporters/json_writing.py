"""Writes OTLP/JSON."""

import base64
import math
from collections.abc import Sequence
from typing import Any

import msgspec

from tracekeep.exporters import json_schema as schema
from tracekeep.exporters.protobuf import read_request
from tracekeep.processors.model import Attributes, LogRecord, Origin, Span


def write_json(records: Sequence[Any]) -> bytes:
    """One request, on one line. The records are all spans, or all log records."""
    by_origin: dict[Origin, list[Any]] = {}
    for record in records:
        by_origin.setdefault(record.origin, []).append(record)
    are_logs = bool(records) and isinstance(records[0], LogRecord)
    groups = []
    for origin, members in by_origin.items():
        scope = schema.Scope(
            origin.scope_name, origin.scope_version or None, _pairs(origin.scope_attributes)
        )
        scoped = schema.Scoped(scope, schema_url=origin.scope_schema_url or None)
        resource = schema.Scope(attributes=_pairs(origin.resource))
        group = schema.Resourced(resource, schema_url=origin.resource_schema_url or None)
        if are_logs:
            scoped.log_records, group.scope_logs = list(map(_log, members)), [scoped]
        else:
            scoped.spans, group.scope_spans = list(map(_span, members)), [scoped]
        groups.append(group)
    return msgspec.json.encode(
        schema.Request(resource_logs=groups) if are_logs else schema.Request(groups)
    )


def request_as_json(signal: str, body: bytes) -> bytes:
    if signal == "metrics":
        from tracekeep.exporters.metrics import metrics_as_json

        return metrics_as_json(body)
    return write_json(read_request(signal, body))


def _value(value: Any) -> schema.Value:
    if isinstance(value, str) or value is None:
        return schema.Value(value)
    if isinstance(value, bool):
        return schema.Value(bool_value=value)
    if isinstance(value, int):
        return schema.Value(int_value=str(value))
    if isinstance(value, float):
        spelled = str(value).replace("inf", "Infinity").replace("nan", "NaN")
        return schema.Value(double_value=value if math.isfinite(value) else spelled)
    if isinstance(value, bytes):
        return schema.Value(bytes_value=base64.b64encode(value).decode())
    if isinstance(value, dict):
        return schema.Value(kvlist_value=schema.Map(_pairs(value)))
    return schema.Value(array_value=schema.Array([_value(item) for item in value]))


def _pairs(attributes: Attributes) -> list[schema.Pair] | None:
    return [schema.Pair(key, _value(value)) for key, value in attributes.items()] or None


def _span(span: Span) -> schema.Span:
    events = [
        schema.Event(
            str(event.time), event.name, _pairs(event.attributes), event.dropped_attributes or None
        )
        for event in span.events
    ]
    links = [
        schema.Link(
            link.trace_id.hex(),
            link.span_id.hex(),
            link.trace_state or None,
            _pairs(link.attributes),
            link.dropped_attributes or None,
            link.flags or None,
        )
        for link in span.links
    ]
    return schema.Span(
        span.trace_id.hex(),
        span.span_id.hex(),
        span.parent_id.hex() or None,
        span.trace_state or None,
        span.flags or None,
        span.name,
        span.kind,
        str(span.start),
        str(span.end),
        _pairs(span.attributes),
        events or None,
        links or None,
        schema.Status(span.status or None, span.status_message or None),
        span.dropped_attributes or None,
        span.dropped_events or None,
        span.dropped_links or None,
    )


def _log(record: LogRecord) -> schema.LogRecord:
    return schema.LogRecord(
        str(record.time) if record.time else None,
        str(record.observed_time),
        record.severity or None,
        record.severity_text or None,
        record.event_name or None,
        None if record.body is None else _value(record.body),
        _pairs(record.attributes),
        record.dropped_attributes or None,
        record.flags or None,
        record.trace_id.hex() or None,
        record.span_id.hex() or None,
    )
