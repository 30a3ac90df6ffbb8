"""An application on the real SDK, with our processor and a clock that tests can move."""

import time

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.core import AGENT, CHAT
from tracekeep.processors import TracekeepProcessor


class App:
    def __init__(self, rate=0, *, meter_provider=None, provider=None, **config):
        config["sampling"] = {"routine_rate": rate, **config.get("sampling", {})}
        self.skipped = 0
        self.memory = None if "exporters" in config else InMemorySpanExporter()
        self.processor = TracekeepProcessor(
            self.memory,
            config,
            meter_provider=meter_provider,
            clock=lambda: time.monotonic() + self.skipped,
        )
        self.totals = self.processor.totals
        self.provider = provider or TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self.processor)
        self.tracer = self.provider.get_tracer("app")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.provider.shutdown()

    def run(self, name="invoke_agent"):
        return self.tracer.start_as_current_span(name, attributes=AGENT)

    def step(self, attributes=CHAT, *, name="step", fails=False):
        with self.tracer.start_as_current_span(name, attributes=attributes) as span:
            if fails:
                span.set_status(trace.StatusCode.ERROR)

    def trace(self, attributes=CHAT, *, fails=False):
        with self.run():
            self.step(attributes, fails=fails)

    def skip(self, seconds):
        self.processor.force_flush()
        self.skipped += seconds

    def exported(self):
        assert self.processor.force_flush()
        return list(self.memory.get_finished_spans())
