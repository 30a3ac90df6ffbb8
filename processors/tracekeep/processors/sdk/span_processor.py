"""The span processor."""

import time
import weakref
from collections.abc import Callable
from typing import Final

from opentelemetry.context import Context
from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter

from tracekeep.processors.classify.facts import Profile
from tracekeep.processors.config import ConfigSource, load_config
from tracekeep.processors.delivery.destinations import Route
from tracekeep.processors.keys import process_key
from tracekeep.processors.notices import logger
from tracekeep.processors.sdk import metrics
from tracekeep.processors.sdk.lifecycle import (
    SHUTDOWN_SECONDS,
    deadline_in,
    restart_after_fork,
    routes_for,
)
from tracekeep.processors.sdk.spans import SdkSpan
from tracekeep.processors.sdk.worker import Worker
from tracekeep.processors.totals import Totals

_KEEP_EVERYTHING: Final = ("AlwaysOnSampler", "TraceIdRatioBased{1}", "TraceIdRatioBased{1.0}")

_running: Final[weakref.WeakSet["TracekeepProcessor"]] = weakref.WeakSet()


def note_on_trace(trace_id: int, span_id: int, profile: Profile) -> None:
    """Tells every span processor what a log record said about a span."""
    for processor in list(_running):
        processor._worker.inbox.note(trace_id, span_id, profile)


class TrustedProcessor(SpanProcessor):
    """One of our own, which lets no plaintext out. `protect()` leaves it its raw spans."""

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return True  # older SDKs' default counts as a failure


class TracekeepProcessor(TrustedProcessor):
    """Tail-samples and redacts spans, then exports them.

    They go to `exporter` and to the config's exporters; with neither, to the address in the
    standard `OTEL_EXPORTER_OTLP_*` variables. Other processors on the same provider still get raw
    spans: use `protect()` to cover those.
    """

    def __init__(
        self,
        exporter: SpanExporter | None = None,
        config: ConfigSource = None,
        *,
        meter_provider: MeterProvider | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.config = load_config(config)
        self.key = process_key(self.config)
        self._meter_provider = meter_provider
        self._clock = clock
        self._is_shut_down = False
        self._warned_of: set[str] = set()
        self._start(self._first_routes(exporter))
        _running.add(self)
        restart_after_fork(self._restart, self.force_flush)

    @property
    def totals(self) -> Totals:
        """Counts over all traffic. A trace is counted once it has finished."""
        return self._worker.pipeline.totals

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        self._worker.inbox.started(span)

    def on_end(self, span: ReadableSpan) -> None:
        self._worker.inbox.ended(span)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        """Sends finished traces and leaves open ones undecided. True if all of it arrived."""
        return self._is_shut_down or self._worker.flush(deadline_in(timeout_millis))

    def shutdown(self) -> None:
        """Decides everything held. A run that is still open goes out as unfinished."""
        self._close(close_senders=True)

    def _close(self, *, close_senders: bool) -> None:
        if not self._is_shut_down:
            self._is_shut_down = True
            _running.discard(self)
            self._worker.close(time.monotonic() + SHUTDOWN_SECONDS, close_senders=close_senders)
            self.totals.gauges.clear()

    def _first_routes(self, exporter: SpanExporter | None) -> list[Route]:
        return routes_for(exporter, SdkSpan, self.config, "traces")

    def _start(self, routes: list[Route]) -> None:
        self._worker = Worker(self.config, self.key, self._clock, self._inspect_set_up)
        for route in routes:
            self._worker.destinations.add(route)
        metrics.publish(self.totals, self._meter_provider)

    def _restart(self) -> None:
        if not self._is_shut_down:
            of_parent = self._worker
            of_parent.abandon()
            metrics.withdraw(self.totals)
            self._start(of_parent.destinations.routes)
            self._worker.inbox.inherited = of_parent.inbox.open_span_ids()

    def _inspect_set_up(self, span: Span) -> None:
        """Says, once each, what in the provider works against us."""
        siblings = getattr(getattr(span, "_span_processor", None), "_span_processors", ())
        if not self._worker.destinations.routes and siblings == (self,):
            self._warn_once("%s has no exporter, so no span is sent", "the protected provider")
        if raw := [
            type(each).__name__ for each in siblings if not isinstance(each, TrustedProcessor)
        ]:
            self._warn_once(
                "%s, beside TracekeepProcessor, gets raw spans, prompts included; "
                "call tracekeep.processors.protect() to put tracekeep in front of it",
                ", ".join(raw),
            )
        sampler = getattr(span, "_sampler", None)
        description = sampler.get_description() if sampler else "AlwaysOnSampler"
        if not description.removeprefix("ParentBased{root:").startswith(_KEEP_EVERYTHING):
            self._warn_once(
                "the head sampler %s discards traces, failures included, before tracekeep sees "
                "them; counts and weights cover only the rest",
                description.partition(",")[0],
            )

    def _warn_once(self, message: str, subject: str) -> None:
        if message not in self._warned_of:
            self._warned_of.add(message)
            logger.warning(message, subject)
