"""Feeds OTLP/protobuf spans to the sampler while leaving them as bytes.

A span is decoded in full only if it is kept. Until then its attributes are two columns, keys and
encoded values, which protobuf's C parser builds by merging all the pairs into one message.
"""

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, Final

from google.protobuf.message import DecodeError

from tracekeep.exporters.framing import MalformedError, declare
from tracekeep.exporters.mending import mended
from tracekeep.exporters.protobuf import (
    check_ids,
    decode_value,
    parse_span,
    read_events,
    read_links,
    read_span,
)
from tracekeep.processors.classify.classifier import Classifier
from tracekeep.processors.classify.layout import Places
from tracekeep.processors.config.root import Writes
from tracekeep.processors.memo import Memo, memo_by_keys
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
        "Spans": "repeated Span spans=1",
    },
)
_fields: Final = attrgetter(
    *("trace_id", "span_id", "parent_id", "name", "start", "end", "flags", "trace_state"),
    *("status", "events", "links", "attributes"),
)

_HELD_BYTES: Final = 350  # the objects around a held span's bytes
_NO_PARENT: Final = (b"", bytes(8))
_STRING_TAG: Final = 0x0A
_SHALLOW: Final = 128  # fewer bytes than this cannot be nested too deeply
_QUIET_STATUSES: Final = {b"": 0, b"\x18\x00": 0, b"\x18\x01": 1}
_AT_A_TIME: Final = 16

# With its trace id and state, its name, its status if nothing more needs reading, and its values.
_Glanced = tuple[Seen, bytes, bytes, str, int | None, Places, list[bytes]]

_key_names: Final[Memo[bytes, str]] = Memo(lambda key: key.decode(errors="replace"), limit=16384)


def read_held(payload: tuple[Origin, bytes]) -> Span:
    return read_span(*payload)


class _Decoded(Mapping[str, Any]):
    """Decodes only the values that a rule asks for."""

    def __init__(self, encoded: Mapping[str, bytes]) -> None:
        self._encoded = encoded

    def __getitem__(self, key: str) -> Any:
        try:
            return decode_value(self._encoded[key])
        except DecodeError:
            return None

    def __contains__(self, key: object) -> bool:
        return key in self._encoded

    def __iter__(self) -> Iterator[str]:
        return iter(self._encoded)

    def __len__(self) -> int:
        return len(self._encoded)


class WireIntake:
    def __init__(self, writes: Writes, sampler: Sampler) -> None:
        self._classifier = Classifier(writes, decode_value)
        self._sampler = sampler
        self._places: Final = memo_by_keys(self._places_for)

    def accept(
        self, origin: Origin, records: Sequence[bytes], start: int, stop: int, now: float
    ) -> int:
        """Takes a range of the records. Returns how many were malformed, and so left out."""
        malformed, stop = 0, min(stop, len(records))
        # A few at a time, so that each is still in the CPU's cache for the next step.
        for first in range(start, stop, _AT_A_TIME):
            some = records[first : min(first + _AT_A_TIME, stop)]
            malformed += len(some) - self._hold(origin, *self._glance(origin, some), now)
        return malformed

    def _glance(self, origin: Origin, records: Sequence[bytes]) -> tuple[list[_Glanced], bool]:
        """The well-formed spans, and whether all their payloads can be passed over."""
        glance, usage_at = self._classifier.glance, self._classifier.usage_at
        known_places, glanced = self._places, []
        to_search: list[Any] = []
        # They share one arena. Protobuf trims the heap after every 10,000 blocks that it frees,
        # and the kernel then has to supply those pages again.
        new_span = _MESSAGES["Spans"]().spans.add
        for encoded in records:
            try:
                try:
                    (span := new_span()).MergeFromString(encoded)
                except DecodeError:
                    (span := new_span()).MergeFromString(mended("Span", encoded))
                (
                    trace_id, span_id, parent_id, name, start, end, flags, trace_state,
                    status, events, links, columns,
                ) = _fields(span)  # fmt: skip
                keys, values = columns.keys[:], columns.values[:]
                if len(keys) != len(values):  # a pair lacks one half, so they don't line up
                    keys, values = _columns_of_pairs(encoded)
                for value in values:
                    if len(value) > _SHALLOW and value[0] != _STRING_TAG:
                        parse_span(encoded)  # raises now, while the sender can still be told
                        break
                places = known_places[tuple(keys)]
                if len(trace_id) != 16 or len(span_id) != 8 or len(parent_id) != 8:
                    check_ids(trace_id, span_id, parent_id)
                is_root = parent_id in _NO_PARENT
                seen = Seen(
                    (origin, encoded),
                    len(encoded) + _HELD_BYTES,
                    span_id,
                    None if is_root else parent_id,
                    is_root or (flags & 0x300 != 0x100 and has_remote_parent(flags, span.kind)),
                    start,
                    end,
                    glance(places, name, values, to_search),
                    usage_at(places, values) if places.has_usage else None,
                )
            except (DecodeError, MalformedError):
                continue
            code = None if events or links else _QUIET_STATUSES.get(status)
            glanced.append((seen, trace_id, trace_state, name, code, places, values))
        return glanced, self._classifier.are_quiet(to_search)

    def _hold(self, origin: Origin, glanced: list[_Glanced], are_quiet: bool, now: float) -> int:
        sampler, held = self._sampler, len(glanced)
        watch_spans, last_id = sampler.rules.watch_spans, None
        for seen, trace_id, trace_state, name, quiet_status, places, values in glanced:
            status = quiet_status or 0
            if quiet_status is None or not are_quiet:
                try:
                    error, events = None, ()
                    if quiet_status is None:
                        status, error, events = _status_and_events(seen.payload[1])
                    attributes = places.by_key(values)
                    seen.profile = self._classifier.span(
                        places.layout, name, attributes, error, events
                    )
                except (DecodeError, MalformedError):
                    held -= 1
                    continue
            if trace_id != last_id:
                trace, last_id = sampler.trace(trace_id, now), trace_id
            if trace_state and not trace.trace_state:
                trace.take_trace_state(trace_state.decode(errors="replace"))
            if watch_spans:
                attributes = _Decoded(places.by_key(values))
                sampler.rules.watch(trace, seen, name, status, attributes, origin)
            sampler.ended(trace, seen)
        return held

    def _places_for(self, keys: Sequence[bytes]) -> Places:
        names = [_key_names[key] for key in keys]
        return Places(self._classifier.layout(dict.fromkeys(names)), names)


def _columns_of_pairs(encoded: bytes) -> tuple[list[bytes], list[bytes]]:
    pairs = _MESSAGES["Pairs"].FromString(encoded).attributes
    return [pair.key for pair in pairs], [pair.value for pair in pairs]


def _status_and_events(encoded: bytes) -> tuple[int, str | None, Any]:
    span = parse_span(encoded)
    read_links(span)  # raises now, while the sender can still be told
    code = span.status.code
    message = span.status.message if code == STATUS_ERROR else None
    return code, message, read_events(span)
