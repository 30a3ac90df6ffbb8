"""Set-up, fork and shutdown, as the span and log processors share them."""

import os
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from tracekeep.processors.config import Config
from tracekeep.processors.config.environment import exporter_from_environment
from tracekeep.processors.config.exporters import Signal
from tracekeep.processors.delivery.destinations import Route, configured_routes, route_to
from tracekeep.processors.sdk.senders import ExporterSender

SHUTDOWN_SECONDS: Final = 30.0


def deadline_in(milliseconds: float | None) -> float:
    return time.monotonic() + (SHUTDOWN_SECONDS if milliseconds is None else milliseconds / 1000)


def routes_for(
    exporter: Any, convert: Callable[[Any], Any], config: Config, signal: Signal
) -> list[Route]:
    routes = configured_routes(config, signal)
    if exporter is not None:
        if not hasattr(exporter, "export"):
            raise TypeError(
                f"expected an exporter, not {type(exporter).__name__}; pass a config as config="
            )
        return [Route(type(exporter).__name__, ExporterSender(exporter, convert)), *routes]
    if config.exporters or config.store.traces:
        return routes
    return [route_to(exporter_from_environment(signal), signal), *routes]


def take_queued(processor: Any) -> list[Any]:
    """What waits in a stock batch processor, oldest first. Before `protect()`, it is raw."""
    queue, taken = getattr(getattr(processor, "_batch_processor", None), "_queue", None), []
    with suppress(IndexError):  # its own thread may be emptying it too
        while queue:
            taken.append(queue.pop())
    return taken


def restart_after_fork(restart: Callable[[], None], flush: Callable[[int], bool]) -> None:
    weak_restart = weakref.WeakMethod(restart)

    def in_child() -> None:
        if alive := weak_restart():
            alive()
            # Children of multiprocessing skip exit hooks, but run its own finalizers.
            if util := sys.modules.get("multiprocessing.util"):
                util.register_after_fork(
                    in_child, lambda _: util.Finalize(None, flush_child, exitpriority=0)
                )

    weak_flush = weakref.WeakMethod(flush)

    def flush_child() -> None:
        if alive := weak_flush():
            alive(5000)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=in_child)
