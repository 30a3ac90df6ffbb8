"""Mends text that is not UTF-8, which protobuf refuses.

Go sends such text, as when a length limit cuts a character in two.
"""

from typing import Any, Final

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from tracekeep.exporters.framing import declare

# Only the fields that may hold such text. The others are carried along as unknown ones.
_MESSAGES: Final = declare(
    "mending",
    {
        "Text": "bytes text=1",
        "Pair": "bytes key=1; bytes value=2",
        "Event": "repeated Pair attributes=3",
        "Link": "bytes trace_state=3; repeated Pair attributes=4",
        "Status": "bytes message=2",
        "Span": """bytes trace_state=3; repeated Pair attributes=9; repeated Event events=11;
            repeated Link links=13; Status status=15""",
        "LogRecord": "bytes body=5; repeated Pair attributes=6",
    },
)
_STRING_TAG: Final = b"\x0a"


def mended_span(encoded: bytes) -> bytes:
    span = _MESSAGES["Span"].FromString(encoded)
    span.status.message = _mended(span.status.message)
    for part in (span, *span.links):
        part.trace_state = _mended(part.trace_state)
    for part in (span, *span.events, *span.links):
        _mend_attributes(part)
    return bytes(span.SerializeToString())


def mended_log(encoded: bytes) -> bytes:
    record = _MESSAGES["LogRecord"].FromString(encoded)
    record.body = mended_value(record.body)
    _mend_attributes(record)
    return bytes(record.SerializeToString())


def mended_value(encoded: bytes) -> bytes:
    if not encoded.startswith(_STRING_TAG):
        return encoded
    try:
        AnyValue.FromString(encoded)
    except DecodeError:
        text = _MESSAGES["Text"].FromString(encoded).text
        return AnyValue(string_value=text.decode(errors="replace")).SerializeToString()
    return encoded


def _mend_attributes(part: Any) -> None:
    for pair in part.attributes:
        pair.key, pair.value = _mended(pair.key), mended_value(pair.value)


def _mended(text: bytes) -> bytes:
    return text.decode(errors="replace").encode()
