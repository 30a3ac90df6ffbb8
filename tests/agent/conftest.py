import logging

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tracekeep.processors import TracekeepProcessor, notices, protect
from tracekeep.store import Store


class App:
    """An application's tracing: with our processor, behind `protect()`, or with neither."""

    def __init__(self, mode, rate):
        self.backend = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        config = {"sampling": {"routine_rate": rate}}
        if mode == "processor":
            self.provider.add_span_processor(TracekeepProcessor(self.backend, config))
        else:
            self.provider.add_span_processor(SimpleSpanProcessor(self.backend))
        if mode == "protect":
            protect(self.provider, config)
        self.tracer = self.provider.get_tracer("an.instrumentor")

    def spans(self, name=None):
        assert self.provider.force_flush()
        return [s for s in self.backend.get_finished_spans() if name in (None, s.name)]

    def span(self, name):
        (only,) = self.spans(name)
        return only

    def said(self, name):
        """Of the last span with this name: its attributes, ours without their prefix."""
        attributes = self.spans(name)[-1].attributes
        return {key.removeprefix("tracekeep."): value for key, value in attributes.items()}

    def everything(self):
        return "".join(span.to_json() for span in self.spans())


@pytest.fixture
def make_app(monkeypatch):
    made = []
    # `protect()` changes the process's logging for good, which is not under test here.
    monkeypatch.setattr("tracekeep.processors.sdk.guard.guard_logs", lambda _: None)

    def make(mode="processor", rate=1):
        made.append(App(mode, rate))
        monkeypatch.setattr(trace, "_TRACER_PROVIDER", made[-1].provider)
        return made[-1]

    yield make
    for app in made:
        app.provider.shutdown()


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def store():
    with Store() as opened:
        yield opened


@pytest.fixture(autouse=True)
def _no_swallowed_faults(caplog, request):
    """Our own faults are logged and not raised, so a test must look."""
    notices._last_said.clear()
    caplog.set_level(logging.WARNING)
    yield
    if "caplog" not in request.function.__code__.co_varnames:
        assert [record.getMessage() for record in caplog.get_records("call")] == []
