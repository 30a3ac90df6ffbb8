"""Spans and log records as plain values, whichever adapter they came through."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

from msgspec import Struct

# Values are str, bool, int, float, bytes, None, and tuples or dicts of these.
Attributes = Mapping[str, Any]

STATUS_ERROR: Final = 2
SEVERITY_ERROR: Final = 17

_KIND_SERVER: Final = 2
_KIND_CONSUMER: Final = 5
FLAG_REMOTENESS_KNOWN: Final = 0x100
FLAG_PARENT_REMOTE: Final = 0x200


class Origin(Struct, eq=False):
    """A resource and a scope. Records share one, and caches go by its identity."""

    resource: Attributes = {}
    scope_name: str = ""
    scope_version: str = ""
    scope_attributes: Attributes = {}
    resource_schema_url: str = ""
    scope_schema_url: str = ""

    @property
    def service(self) -> str:
        return str(self.resource.get("service.name", ""))


class Event(Struct):
    name: str
    time: int
    attributes: Attributes
    dropped_attributes: int = 0


class Link(Struct):
    trace_id: bytes
    span_id: bytes
    trace_state: str = ""
    flags: int = 0
    attributes: Attributes = {}
    dropped_attributes: int = 0


class Span(Struct):
    """Fields and numbering follow OTLP. Times are nanoseconds; a root's `parent_id` is empty."""

    origin: Origin
    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    name: str
    start: int
    end: int
    attributes: dict[str, Any]
    kind: int = 1
    status: int = 0
    status_message: str = ""
    trace_state: str = ""
    flags: int = 0
    events: Sequence[Event] = ()
    links: Sequence[Link] = ()
    dropped_attributes: int = 0
    dropped_events: int = 0
    dropped_links: int = 0
    # By digest, on a redacted span when the vault is on. Only the vault's sender reads it.
    originals: dict[str, bytes] | None = None


class LogRecord(Struct):
    origin: Origin
    time: int
    observed_time: int
    body: Any
    attributes: dict[str, Any]
    event_name: str = ""
    severity: int = 0
    severity_text: str = ""
    trace_id: bytes = b""
    span_id: bytes = b""
    flags: int = 0
    dropped_attributes: int = 0


def has_remote_parent(flags: int, kind: int) -> bool:
    if flags & FLAG_REMOTENESS_KNOWN:
        return bool(flags & FLAG_PARENT_REMOTE)
    return kind in (_KIND_SERVER, _KIND_CONSUMER)
