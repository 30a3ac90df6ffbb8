"""Feeds OTLP/protobuf spans to the sampler while leaving them as bytes.

A span is decoded in full only if it is kept. Until then its attributes are two columns, keys and
encoded values, which protobuf's C parser builds by merging all the pairs into one message.
"""

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, Final

from google.protobuf.message import DecodeError

from tracekeep.exporters.framing import MalformedError, SpanMessage, declare
from tracekeep.exporters.protobuf import check_ids, decode_value, read_events, read_span
from tracekeep.processors.classify.classifier import Classifier
from tracekeep.processors.config.root import Writes
from tracekeep.processors.memo import Memo
from tracekeep.processors.model import STATUS_ERROR, Origin, Span, has_remote_parent
from tracekeep.processors.sampling.sampler import Sampler
from tracekeep.processors.sampling.trace import Seen

_MESSAGES: Final = declare(
    "wire",
    {
        "Columns": "repeated bytes keys=1; repeated bytes values=2",
        "Pair": "bytes key=1; bytes value=2",
        "Pairs": "repeated Pair attributes=9",
        # For events, links and the status, it is enough to know whether there is anything.
        "Span": """bytes trace_id=1; bytes span_id=2; bytes trace_state=3; bytes parent_id=4;
            string name=5; int32 kind=6; fixed64 start=7; fixed64 end=8; Columns attributes=9;
            bytes events=11; bytes links=13; bytes status=15; fixed32 flags=16""",
    },
)
_parse: Final = _MESSAGES["Span"].FromString
_fields: Final = attrgetter("trace_id", "span_id", "parent_id", "name", "start", "end", "status")

_HELD_BYTES: Final = 350  # the objects around a held span's bytes
_NO_PARENT: Final = (b"", bytes(8))
_STRING_TAG: Final = 0x0A
_SHALLOW: Final = 128  # fewer bytes than this cannot be nested too deeply
_QUIET_STATUSES: Final = {b"": 0, b"\x18\x00": 0, b"\x18\x01": 1}
_LOOK_OVER: Final = 16


def read_held(payload: tuple[Origin, bytes]) -> Span:
    return read_span(*payload)


class _Decoded(Mapping[str, Any]):
    """Decodes only the values that a rule asks for."""

    def __init__(self, encoded: dict[str, bytes]) -> None:
        self._encoded = encoded

    def __getitem__(self, key: str) -> Any:
        return decode_value(self._encoded[key])

    def __contains__(self, key: object) -> bool:
        return key in self._encoded

    def __iter__(self) -> Iterator[str]:
        return iter(self._encoded)

    def __len__(self) -> int:
        return len(self._encoded)


def _text_keys(keys: tuple[bytes, ...]) -> tuple[str, ...]:
    return tuple([key.decode(errors="replace") for key in keys])


class WireIntake:
    def __init__(self, writes: Writes, sampler: Sampler) -> None:
        self._classifier = Classifier(writes, decode_value)
        self._sampler = sampler
        self._keys: Final = Memo(_text_keys, limit=1024)

    def accept(
        self, origin: Origin, records: Sequence[bytes], start: int, stop: int, now: float
    ) -> int:
        """Takes a range of the records. Returns how many were malformed, and so left out."""
        # A few at a time, so that each is still in the CPU's cache for the next step.
        return sum(
            self._accept(origin, records[first : min(first + _LOOK_OVER, stop)], now)
            for first in range(start, min(stop, len(records)), _LOOK_OVER)
        )

    def _accept(self, origin: Origin, records: Sequence[bytes], now: float) -> int:
        parsed, mappings = [], []
        for encoded in records:
            try:
                span = _parse(encoded)
                mappings.append(self._attributes(span.attributes, encoded))
            except (DecodeError, MalformedError):
                continue
            parsed.append((span, encoded))
        sampler, classifier = self._sampler, self._classifier
        layouts, quiet = classifier.look_over(mappings)
        watch_spans, trace, accepted = sampler.rules.watch_spans, None, 0
        for (span, encoded), attributes, layout in zip(parsed, mappings, layouts, strict=True):
            trace_id, span_id, parent_id, name, start, end, encoded_status = _fields(span)
            status, error, events = _QUIET_STATUSES.get(encoded_status), None, ()
            try:
                if len(trace_id) != 16 or len(span_id) != 8 or len(parent_id) != 8:
                    check_ids(trace_id, span_id, parent_id)
                if status is None or span.events or span.links:
                    status, error, events = _status_and_events(encoded)
                profile = classifier.span(layout, name, attributes, error, events, quiet)
                usage = classifier.usage(layout, attributes) if layout.has_usage else None
            except (DecodeError, MalformedError):
                continue
            if parent_id in _NO_PARENT:
                parent_id, is_local_root = None, True
            else:
                flags = span.flags
                is_local_root = flags & 0x300 != 0x100 and has_remote_parent(flags, span.kind)
            size = len(encoded) + _HELD_BYTES
            seen = Seen(
                (origin, encoded),
                size,
                span_id,
                parent_id,
                is_local_root,
                start,
                end,
                profile,
                usage,
            )
            if trace is None or trace.id != trace_id:
                trace = sampler.trace(trace_id, now)
            if not trace.trace_state and (trace_state := span.trace_state):
                trace.take_trace_state(trace_state.decode(errors="replace"))
            if watch_spans:
                sampler.rules.watch(trace, seen, name, status, _Decoded(attributes), origin)
            sampler.ended(trace, seen)
            accepted += 1
        return len(records) - accepted

    def _attributes(self, columns: Any, encoded: bytes) -> dict[str, bytes]:
        keys, values = tuple(columns.keys[:]), columns.values[:]
        if len(keys) != len(values):  # a pair lacks its key or its value, so they don't line up
            pairs = _MESSAGES["Pairs"].FromString(encoded).attributes
            keys, values = tuple([pair.key for pair in pairs]), [pair.value for pair in pairs]
        for value in values:
            if len(value) > _SHALLOW and value[0] != _STRING_TAG:
                decode_value(value)  # raises now, while the sender can still be told
        names = self._keys[keys] if len(keys) <= 128 else _text_keys(keys)
        return dict(zip(names, values, strict=True))


def _status_and_events(encoded: bytes) -> tuple[int, str | None, Any]:
    span = SpanMessage.FromString(encoded)
    for link in span.links:
        check_ids(link.trace_id or span.trace_id, link.span_id or span.span_id)
    code = span.status.code
    message = span.status.message.decode(errors="replace") if code == STATUS_ERROR else None
    return code, message, read_events(span)
