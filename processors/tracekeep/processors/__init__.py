"""Redaction and tail sampling, inside the application's own process."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracekeep.processors.errors import ConfigError, TracekeepError
    from tracekeep.processors.sdk.guard import protect
    from tracekeep.processors.sdk.log_processor import TracekeepLogProcessor
    from tracekeep.processors.sdk.span_processor import TracekeepProcessor

__all__ = [
    "ConfigError",
    "TracekeepError",
    "TracekeepLogProcessor",
    "TracekeepProcessor",
    "protect",
]

# Loaded on first use, so that the gateway and the commands don't import the SDK.
_MODULES = {
    "ConfigError": "errors",
    "TracekeepError": "errors",
    "TracekeepLogProcessor": "sdk.log_processor",
    "TracekeepProcessor": "sdk.span_processor",
    "protect": "sdk.guard",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
