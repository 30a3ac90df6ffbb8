"""`protect()`: puts tracekeep in front of everything that a provider exports to."""

from collections.abc import Callable
from typing import Any, Final

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.trace import Span, SpanProcessor
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExporter

from tracekeep.processors.config import ConfigSource
from tracekeep.processors.delivery.destinations import Route, configured_routes
from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.notices import logger, warn_of_fault
from tracekeep.processors.redaction.digest import Digester
from tracekeep.processors.redaction.redactor import Redactor
from tracekeep.processors.sdk.lifecycle import take_queued
from tracekeep.processors.sdk.log_guard import guard_logs
from tracekeep.processors.sdk.logs import LogRedactor
from tracekeep.processors.sdk.metric_guard import guard_metrics
from tracekeep.processors.sdk.senders import ExporterSender, ProcessorSender
from tracekeep.processors.sdk.span_processor import TracekeepProcessor, TrustedProcessor
from tracekeep.processors.sdk.spans import SdkSpan
from tracekeep.processors.sdk.stand_in import StandIn
from tracekeep.processors.sdk.vendors import forgetters, switch_off_pending_spans

_STOCK: Final = (BatchSpanProcessor, SimpleSpanProcessor)


class Guard(TracekeepProcessor):
    """The provider's only processor. The others stand behind it, as destinations."""

    def __init__(self, config: ConfigSource, meter_provider: MeterProvider | None) -> None:
        super().__init__(None, config, meter_provider=meter_provider)
        self.adopted: list[SpanProcessor] = []
        self._with_hooks: list[Any] = []
        self._forgetters: list[Callable[[Any], None]] = []
        self._redactor = Redactor(self.config.redaction, Digester(self.key))

    def adopt(self, processor: Any) -> None:
        self.adopted.append(processor)
        guard_metrics(self._redactor.attributes)
        if type(processor) in _STOCK and not vars(processor).keys() & {"on_start", "on_end"}:
            # Our queue takes the place of theirs, which is slower and drops when it is full.
            exporter = processor.span_exporter
            route = Route(
                type(exporter).__name__, ExporterSender(exporter, SdkSpan, processor.shutdown)
            )
        else:
            switch_off_pending_spans(processor)
            self._forgetters = [*self._forgetters, *forgetters(processor)]
            self._with_hooks = [*self._with_hooks, processor]
            route = Route(type(processor).__name__, ProcessorSender(processor, SdkSpan))
        self._worker.destinations.add(route)

    def take_over_queued(self) -> None:
        queued = {id(span): span for each in self.adopted for span in take_queued(each)}
        for span in queued.values():
            self.on_end(span)

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if self._with_hooks:
            self._call_hooks("on_start", span, parent_context=parent_context)
        super().on_start(span, parent_context)

    def _on_ending(self, span: Span) -> None:
        if self._with_hooks:
            self._call_hooks("_on_ending", span)
            for forget in self._forgetters:
                try:
                    forget(StandIn(span, self._redactor.span))
                except Exception as error:
                    warn_of_fault("a vendor's clean-up", error)

    def _call_hooks(self, name: str, span: Span, **arguments: Any) -> None:
        stand_in = StandIn(span, self._redactor.span)
        for processor in self._with_hooks:
            try:
                if hook := getattr(processor, name, None):
                    hook(stand_in, **arguments)
            except Exception as error:
                warn_of_fault(f"{type(processor).__name__}.{name}", error)

    def _first_routes(self, exporter: SpanExporter | None) -> list[Route]:
        return configured_routes(self.config, "traces")


def protect(
    provider: trace.TracerProvider | None = None,
    config: ConfigSource = None,
    *,
    meter_provider: MeterProvider | None = None,
) -> TracekeepProcessor:
    """Samples and redacts all that a tracer provider exports, and redacts the process's logs.

    It covers exporters that were added before and those added later. By default the provider is
    the global one. Raises `TracekeepError` if it cannot stand in front of them.
    """
    dispatcher = _dispatcher(provider)
    present = dispatcher._span_processors
    earlier = next((each for each in present if isinstance(each, Guard)), None)
    if earlier is not None and config is None and meter_provider is None:
        return earlier
    guard = Guard(config, meter_provider)
    guard_logs(LogRedactor(guard.config, guard.key))
    direct = [
        each for each in present if isinstance(each, TrustedProcessor) and each is not earlier
    ]
    for processor in earlier.adopted if earlier else present:
        if not isinstance(processor, TrustedProcessor):
            guard.adopt(processor)

    def add_span_processor(processor: SpanProcessor) -> None:
        if isinstance(processor, TrustedProcessor):
            dispatcher._span_processors += (processor,)
        else:
            guard.adopt(processor)

    # Tracers already hold this dispatcher, so it is changed in place and not replaced.
    dispatcher.add_span_processor = add_span_processor
    dispatcher._span_processors = (guard, *direct)
    if earlier is None:
        guard.take_over_queued()
    else:
        earlier._close(close_senders=False)
    return guard


def protect_automatically() -> None:
    """Runs under `opentelemetry-instrument`, which would swallow an error and export raw spans."""
    try:
        protect()
    except Exception as error:
        cause = error if isinstance(error, TracekeepError) else type(error).__name__
        logger.error("tracekeep could not start, so no span or log will be exported: %s", cause)
        guard_logs(None)
        dispatcher = getattr(trace.get_tracer_provider(), "_active_span_processor", None)
        if dispatcher is not None:
            dispatcher._span_processors = ()
            dispatcher.add_span_processor = lambda _processor: None


def _dispatcher(provider: Any) -> Any:
    provider = provider or trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider):
        raise TracekeepError(
            "no tracer provider is set yet: call protect() after trace.set_tracer_provider(), "
            "or pass the provider"
        )
    inner = getattr(provider, "provider", provider)  # Logfire wraps the SDK's provider
    dispatcher = getattr(inner, "_active_span_processor", None)
    if not isinstance(getattr(dispatcher, "_span_processors", None), tuple):
        raise TracekeepError(
            f"cannot protect a {type(provider).__name__}: it is not the SDK's TracerProvider "
            "with one of the SDK's multi-processors"
        )
    return dispatcher
