"""Converts and redacts the SDK's log records. Prompts travel there too."""

from collections.abc import Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.context import Context

from tracekeep.processors import model
from tracekeep.processors.classify.classifier import Classifier
from tracekeep.processors.classify.facts import LLM
from tracekeep.processors.config import Config
from tracekeep.processors.keys import Key
from tracekeep.processors.notices import warn_of_fault
from tracekeep.processors.pipeline import redacted_log
from tracekeep.processors.redaction.digest import Digester
from tracekeep.processors.redaction.redactor import Redactor
from tracekeep.processors.sdk.span_processor import note_on_trace
from tracekeep.processors.sdk.spans import origin_of, plain, sdk_origins

try:
    from opentelemetry import logs as api
    from opentelemetry.sdk import logs as sdk
    from opentelemetry.sdk.logs import export
except ImportError:  # before 1.46; the dispatchers were not public then
    from opentelemetry import _logs as api  # type: ignore[no-redef]
    from opentelemetry.sdk._logs import _internal as sdk  # type: ignore[no-redef,attr-defined]
    from opentelemetry.sdk._logs import export  # type: ignore[no-redef]

__all__ = ["LogRedactor", "api", "export", "readable", "sdk", "writable"]

_UNLIMITED = sdk.LogRecordLimits(max_attributes=2**31, max_attribute_length=2**31)


class LogRedactor:
    """Any thread may call it."""

    def __init__(self, config: Config, key: Key) -> None:
        self._classifier = Classifier(config.writes)
        self._redactor = Redactor(config.redaction, Digester(key))

    def __call__(self, given: sdk.ReadWriteLogRecord) -> model.LogRecord | None:
        """The record redacted, or None if it had to be withheld."""
        try:
            record = from_sdk(given)
            profile = self._classifier.log(record)
            if record.trace_id and profile.classes & ~LLM:
                note_on_trace(
                    int.from_bytes(record.trace_id), int.from_bytes(record.span_id), profile
                )
            return redacted_log(record, profile, self._redactor)
        except Exception as error:
            warn_of_fault("redacting a log record", error)
            return None


def from_sdk(given: sdk.ReadWriteLogRecord) -> model.LogRecord:
    record = given.log_record
    body = record.body
    return model.LogRecord(
        origin_of(given.resource, given.instrumentation_scope),
        record.timestamp or 0,
        record.observed_timestamp or 0,
        dict(body) if isinstance(body, Mapping) else body,
        plain(record.attributes),
        str(record.event_name or ""),
        record.severity_number.value if record.severity_number else 0,
        str(record.severity_text or ""),
        record.trace_id.to_bytes(16) if record.trace_id else b"",
        record.span_id.to_bytes(8) if record.span_id else b"",
        int(record.trace_flags or 0),
        given.dropped_attributes,
    )


def writable(record: model.LogRecord) -> sdk.ReadWriteLogRecord:
    """With a context of its own, as the original leads to the raw span and to baggage."""
    ids = trace.SpanContext(
        int.from_bytes(record.trace_id),
        int.from_bytes(record.span_id),
        False,
        trace.TraceFlags(record.flags),
    )
    resource, scope = sdk_origins[record.origin]
    made = api.LogRecord(
        timestamp=record.time or None,
        observed_timestamp=record.observed_time,
        context=trace.set_span_in_context(trace.NonRecordingSpan(ids), Context()),
        severity_text=record.severity_text or None,
        severity_number=api.SeverityNumber(record.severity) if record.severity else None,
        body=record.body,
        attributes=record.attributes,
        event_name=record.event_name or None,
    )
    wrapped = sdk.ReadWriteLogRecord(made, resource, scope, _UNLIMITED)
    attributes: Any = made.attributes
    if isinstance(attributes, BoundedAttributes):
        attributes.dropped = record.dropped_attributes
    return wrapped


def readable(record: model.LogRecord) -> sdk.ReadableLogRecord:
    resource, scope = sdk_origins[record.origin]
    return sdk.ReadableLogRecord(writable(record).log_record, resource, scope, _UNLIMITED)
