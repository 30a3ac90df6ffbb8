"""The shape of OTLP/JSON. Unknown fields are ignored, and null stands for the default."""

from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0, lt=2**32)]
# 64-bit numbers come as text or as numbers. Enums should be numbers, but some writers use names.
Long = int | str
Enum = Annotated[int, Meta(ge=0, lt=2**31)] | str


class Message(Struct, rename="camel", omit_defaults=True, gc=False):
    pass


class Value(Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: Long | None = None
    double_value: float | str | None = None
    bytes_value: str | None = None
    array_value: "Array | None" = None
    kvlist_value: "Map | None" = None


class Array(Message):
    values: list[Value] | None = None


class Pair(Message):
    key: str = ""
    value: Value | None = None


class Map(Message):
    values: list[Pair] | None = None


class Event(Message):
    time_unix_nano: Long | None = None
    name: str | None = None
    attributes: list[Pair] | None = None
    dropped_attributes_count: Count | None = None


class Link(Message):
    trace_id: str | None = None
    span_id: str | None = None
    trace_state: str | None = None
    attributes: list[Pair] | None = None
    dropped_attributes_count: Count | None = None
    flags: Count | None = None


class Status(Message):
    code: Enum | None = None
    message: str | None = None


class Span(Message):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    trace_state: str | None = None
    flags: Count | None = None
    name: str | None = None
    kind: Enum | None = None
    start_time_unix_nano: Long | None = None
    end_time_unix_nano: Long | None = None
    attributes: list[Pair] | None = None
    events: list[Event] | None = None
    links: list[Link] | None = None
    status: Status | None = None
    dropped_attributes_count: Count | None = None
    dropped_events_count: Count | None = None
    dropped_links_count: Count | None = None


class LogRecord(Message):
    time_unix_nano: Long | None = None
    observed_time_unix_nano: Long | None = None
    severity_number: Enum | None = None
    severity_text: str | None = None
    event_name: str | None = None
    body: Value | None = None
    attributes: list[Pair] | None = None
    dropped_attributes_count: Count | None = None
    flags: Count | None = None
    trace_id: str | None = None
    span_id: str | None = None


class Scope(Message):
    """A resource has the same shape, without the name and version."""

    name: str | None = None
    version: str | None = None
    attributes: list[Pair] | None = None


class Scoped(Message):
    scope: Scope | None = None
    spans: list[Span] | None = None
    log_records: list[LogRecord] | None = None
    schema_url: str | None = None


class Resourced(Message):
    resource: Scope | None = None
    scope_spans: list[Scoped] | None = None
    scope_logs: list[Scoped] | None = None
    schema_url: str | None = None


class Request(Message):
    resource_spans: list[Resourced] | None = None
    resource_logs: list[Resourced] | None = None
    # Jaeger's API wraps a trace in this.
    result: "Request | None" = None
