"""What other processors get in place of a live span."""

from collections.abc import Callable
from typing import Any, Final, Self

from opentelemetry.sdk.trace import Span

from tracekeep.processors import model
from tracekeep.processors.sdk.spans import SdkSpan, from_sdk

_PASSED_THROUGH: Final = frozenset({"_context", "_parent", "_kind", "_start_time", "_end_time"})


def _forwarded(method: str) -> Any:
    def forward(self: "StandIn", *args: Any, **kwargs: Any) -> Any:
        self._redacted = None
        return getattr(self._live, method)(*args, **kwargs)

    return forward


class StandIn(Span):
    """Writes reach the real span, so enriching works. Reads are redacted, so exporting is safe."""

    def __new__(cls, *_: Any) -> Self:
        return object.__new__(cls)

    def __init__(self, live: Span, redact: Callable[[model.Span], model.Span]) -> None:
        self._live = live
        self._redact = redact
        self._redacted: SdkSpan | None = None

    def __getattr__(self, name: str) -> Any:
        # The SDK's properties read private fields, which we don't have and so arrive here.
        if name in _PASSED_THROUGH:
            return getattr(self._live, name)
        if name.startswith("__") or name in ("_live", "_redact", "_redacted"):
            raise AttributeError(name)
        if self._redacted is None:
            self._redacted = SdkSpan(self._redact(from_sdk(self._live)))
        return getattr(self._redacted, name)

    set_attribute = _forwarded("set_attribute")
    set_attributes = _forwarded("set_attributes")
    add_event = _forwarded("add_event")
    add_link = _forwarded("add_link")
    update_name = _forwarded("update_name")
    set_status = _forwarded("set_status")
    record_exception = _forwarded("record_exception")
    is_recording = _forwarded("is_recording")
    end = _forwarded("end")
