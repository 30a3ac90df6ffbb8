"""Finds a run's tracer, config, key and store. Each is looked for only when it is needed."""

import copy
import os
import threading
import weakref
from collections import deque
from collections.abc import Mapping
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Final

from opentelemetry import trace

from tracekeep import store as storage
from tracekeep.agent.meter import TRACER_NAME, Meter
from tracekeep.processors.config import Config, ConfigSource, load_config
from tracekeep.processors.keys import process_key
from tracekeep.processors.redaction.digest import Digester
from tracekeep.processors.sdk.span_processor import TracekeepProcessor

if TYPE_CHECKING:
    from tracekeep.store.store import Store

_VARIABLES: Final = ("TRACEKEEP_CONFIG", "TRACEKEEP_HOME", "TRACEKEEP_KEY")

_tracers: Final[weakref.WeakKeyDictionary[Any, trace.Tracer]] = weakref.WeakKeyDictionary()
_adding_meter: Final = threading.Lock()
_backends: Final[deque[tuple[object, "Backend"]]] = deque(maxlen=8)


class Backend:
    def __init__(self, config: Config) -> None:
        self.config = config

    @cached_property
    def digester(self) -> Digester:
        return Digester(process_key(self.config))

    @cached_property
    def store(self) -> "Store":
        return storage.Store(self.config)


class Setting:
    """Without a config, that of the provider's tracekeep processor is used, or else the default."""

    def __init__(self, provider: trace.TracerProvider | None, config: ConfigSource) -> None:
        self.provider = provider = provider or trace.get_tracer_provider()
        self.tracer = _tracers.get(provider) or _first_tracer(provider)
        inner = getattr(provider, "provider", provider)  # Logfire wraps the SDK's provider
        present = getattr(getattr(inner, "_active_span_processor", None), "_span_processors", ())
        ours = next((each for each in present if isinstance(each, TracekeepProcessor)), None)
        self.has_processor = ours is not None
        self.source = ours.config if config is None and ours else config

    @property
    def backend(self) -> Backend:
        wanted = (self.source, *map(os.environ.get, _VARIABLES))
        for known, backend in list(_backends):
            if known == wanted:
                return backend
        backend = Backend(load_config(self.source))
        _backends.append(
            (copy.deepcopy(wanted) if isinstance(self.source, Mapping) else wanted, backend)
        )
        return backend


def _first_tracer(provider: trace.TracerProvider) -> trace.Tracer:
    with _adding_meter:
        if provider not in _tracers:
            if add := getattr(provider, "add_span_processor", None):
                add(Meter())
            _tracers[provider] = provider.get_tracer(TRACER_NAME, version("tracekeep"))
        return _tracers[provider]
