"""Mends text that is not UTF-8, which protobuf refuses.

Go sends such text, as when a length limit cuts a character in two.
"""

from typing import Any, Final

from tracekeep.exporters.framing import declare

# Only the fields that may hold text, each as `repeated bytes` so that an empty one stays present.
# The others are carried along as unknown fields.
_MESSAGES: Final = declare(
    "mending",
    {
        "AnyValue": "repeated bytes text=1; Array array=5; Pairs pairs=6",
        "Array": "repeated AnyValue values=1",
        "Pairs": "repeated Pair values=1",
        "Pair": "repeated bytes key=1; AnyValue value=2",
        "Event": "repeated bytes name=2; repeated Pair attributes=3",
        "Link": "repeated bytes trace_state=3; repeated Pair attributes=4",
        "Status": "repeated bytes message=2",
        "Span": """repeated bytes trace_state=3; repeated bytes name=5; repeated Pair attributes=9;
            repeated Event events=11; repeated Link links=13; Status status=15""",
        "LogRecord": """repeated bytes severity_text=3; AnyValue body=5;
            repeated Pair attributes=6; repeated bytes event_name=12""",
    },
)


def mended(message_name: str, encoded: bytes) -> bytes:
    """Raises `DecodeError` if anything else is wrong with it."""
    message = _MESSAGES[message_name].FromString(encoded)
    _mend(message)
    return bytes(message.SerializeToString())


def _mend(message: Any) -> None:
    for field, value in message.ListFields():
        if field.message_type is None:
            value[:] = [text.decode(errors="replace").encode() for text in value]
        else:
            for inner in [value] if hasattr(value, "ListFields") else value:
                _mend(inner)
