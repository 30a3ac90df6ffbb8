"""Some vendors' processors count on seeing every span end. Behind us, they see only kept ones."""

from collections.abc import Callable, Iterator
from typing import Any


def switch_off_pending_spans(processor: Any) -> None:
    """Logfire exports a placeholder as a span starts, which is before any verdict.

    That of a sampled-out span would be paid for, and shown as running for ever.
    """
    for part in _parts(processor):
        kind = type(part)
        if kind.__name__ == "PendingSpanProcessor" and kind.__module__.startswith("logfire."):
            part.on_start = lambda *_, **__: None


def forgetters(processor: Any) -> list[Callable[[Any], None]]:
    """What to call as any span ends. Langfuse holds an entry for each until then."""
    found = (getattr(part, "_cleanup_app_root_state", None) for part in _parts(processor))
    return [forget for forget in found if forget]


def _parts(processor: Any) -> Iterator[Any]:
    """The processor, and those that it wraps or dispatches to."""
    yield processor
    fields = getattr(processor, "__dict__", {})
    wrapped = (fields.get("processor"), fields.get("deferred_processor"))
    for part in filter(None, (*wrapped, *fields.get("_span_processors", ()))):
        yield from _parts(part)
