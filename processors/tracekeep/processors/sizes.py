"""Estimates of the memory that values hold. They err on the high side."""

import sys
from collections.abc import Iterable
from typing import Any, Final

from tracekeep.processors.model import LogRecord, Span

RECORD_BYTES: Final = 600
_VALUE_BYTES: Final = 130
_MAX_DEPTH: Final = 8
_ITEMS_MEASURED: Final = 512


def size_of(values: Iterable[Any], depth: int = 0) -> int:
    """Takes no longer for long text than for short."""
    size = 0
    for value in values:
        kind = type(value)
        if kind is str:
            size += _VALUE_BYTES + value.__sizeof__()
        elif kind is int or kind is float:
            size += _VALUE_BYTES
        elif isinstance(value, (tuple, list, dict)) and depth < _MAX_DEPTH:
            items = [*value, *value.values()] if isinstance(value, dict) else value
            stride = 1 + len(items) // _ITEMS_MEASURED
            size += _VALUE_BYTES + size_of(items[::stride], depth + 1) * stride
        else:
            size += _VALUE_BYTES + sys.getsizeof(value)
    return size


def record_size(record: Span | LogRecord) -> int:
    size = RECORD_BYTES + size_of(record.attributes.values())
    if isinstance(record, LogRecord):
        return size + size_of([record.body])
    for attributes in [e.attributes for e in record.events] + [k.attributes for k in record.links]:
        size += RECORD_BYTES + size_of(attributes.values())
    return size + len(record.name) + len(record.status_message)
