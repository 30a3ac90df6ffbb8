"""`protect()` changes process-wide state, so each case is a program of its own."""

import json

import pytest

from support.backend import Backend, attributes_of
from support.commands import BIN, python
from support.core import CANARY, digest

PRELUDE = f"""
import json, logging, sys
from opentelemetry import baggage, context, trace
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import *
from tracekeep.processors import TracekeepError, protect
from tracekeep.processors.sdk.logs import api, export, sdk

CANARY = "{CANARY}"
CHAT = {{"gen_ai.operation.name": "chat", "gen_ai.input.messages": CANARY}}

def work(tracer, logger=None):
    with tracer.start_as_current_span("chat", attributes=CHAT) as span:
        span.set_status(trace.StatusCode.ERROR, CANARY)
        if logger:
            logger.emit(event_name="gen_ai.user.message", body={{"content": CANARY}})
"""


def run(source, backend=None, **options):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": backend.endpoint} if backend else {}
    return python(PRELUDE + source, env=env | options.pop("env", {}), **options)


@pytest.mark.parametrize(
    "order", ["add(); protect()", "protect(); add()", "protect(); add(); protect(config={})"]
)
def test_no_exporter_gets_a_canary_whether_added_before_or_after(order):
    with Backend() as backend:
        done = run(
            f"""
provider = TracerProvider()
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("app")

def add():
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
    logs = sdk.LoggerProvider()
    logs.add_log_record_processor(export.BatchLogRecordProcessor(OTLPLogExporter()))
    logs.add_log_record_processor(export.SimpleLogRecordProcessor(export.ConsoleLogRecordExporter()))
    api.set_logger_provider(logs)

{order}
work(tracer, api.get_logger("app"))
""",
            backend,
        )
    assert (len(backend.spans), len(backend.logs)) == (1, 1)
    assert backend.logs[0].trace_id == backend.spans[0].trace_id
    assert done.stdout.count('"tracekeep.failure.type"') == 1
    assert "CANARY" not in done.stdout + done.stderr + backend.raw.decode("latin-1")


def test_enrichers_go_on_working_and_one_that_exports_at_the_start_sees_no_plaintext():
    done = run("""
class Enricher(SpanProcessor):
    def on_start(self, span, parent_context=None):
        span.set_attribute("session.id", baggage.get_baggage("session", parent_context))
        span.set_attribute("note", CANARY)

class Vendor(SpanProcessor):
    def on_start(self, span, parent_context=None):
        print(span.to_json(None))
    def on_end(self, span):
        print(span.to_json(None))

class LogEnricher(export.SimpleLogRecordProcessor):
    def on_emit(self, record):
        record.log_record.attributes["note"] = CANARY

provider, logs = TracerProvider(), sdk.LoggerProvider()
provider.add_span_processor(Enricher())
protect(provider)
provider.add_span_processor(Vendor())
to_stderr = export.ConsoleLogRecordExporter(sys.stderr)
logs.add_log_record_processor(LogEnricher(to_stderr))
logs.add_log_record_processor(export.SimpleLogRecordProcessor(to_stderr))
context.attach(baggage.set_baggage("session", "s-1"))
work(provider.get_tracer("app"), logs.get_logger("app"))
""")
    started, ended = map(json.loads, done.stdout.splitlines())
    assert started["attributes"]["session.id"] == ended["attributes"]["session.id"] == "s-1"
    assert '"note": "tk1:' in done.stderr
    assert "CANARY" not in done.stdout + done.stderr


def test_a_large_trace_does_not_overflow_a_vendor_s_batch_processor():
    with Backend() as backend:
        run(
            """
class Vendor(BatchSpanProcessor):
    pass

provider = TracerProvider()
provider.add_span_processor(Vendor(OTLPSpanExporter()))
protect(provider)
tracer = provider.get_tracer("app")
with tracer.start_as_current_span("root"):
    for _ in range(5000):
        tracer.start_span("step").end()
    work(tracer)
""",
            backend,
        )
    assert len(backend.spans) == 5002


def test_logfire_s_own_pipeline_is_covered():
    with Backend() as backend:
        done = run(
            """
import logfire
logfire.configure(send_to_logfire=False, metrics=False, inspect_arguments=False)
protect()
with logfire.span("answer {question}", question=CANARY):
    logfire.error("failed for {who}", who=CANARY)
""",
            backend,
        )
    assert len(backend.spans) == 2
    assert "CANARY" not in done.stdout + done.stderr + backend.raw.decode("latin-1")


@pytest.mark.parametrize("sampling", ["None", "logfire.SamplingOptions(tail=lambda _: 1)"])
def test_logfire_exports_no_pending_span_of_a_run_that_is_sampled_out(sampling):
    done = run(f"""
import logfire
from logfire.testing import TestExporter
exporter = TestExporter()
logfire.configure(
    send_to_logfire=False,
    console=False,
    sampling={sampling},
    additional_span_processors=[SimpleSpanProcessor(exporter)],
)
guard = protect(config={{"sampling": {{"routine_rate": 0}}}})
tracer = trace.get_tracer("app")
tracer.start_span("routine", attributes=CHAT).end()
work(tracer)
guard.force_flush()
print([span.name for span in exporter.exported_spans])
""")
    assert done.stdout == "['chat']\n"


def test_it_raises_when_it_cannot_protect():
    done = run("""
for provider in (None, trace.NoOpTracerProvider()):
    try:
        protect(provider)
    except TracekeepError as error:
        print(error)
""")
    assert "set_tracer_provider" in done.stdout
    assert "cannot protect a NoOpTracerProvider" in done.stdout


def instrumented(backend, **env):
    env |= {
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_METRICS_EXPORTER": "none",
        "OTEL_LOGS_EXPORTER": "otlp",
    }
    source = "work(trace.get_tracer('app'), api.get_logger('app'))"
    return run(source, backend, env=env, prefix=[BIN / "opentelemetry-instrument"])


def test_zero_code_under_opentelemetry_instrument():
    with Backend() as backend:
        instrumented(backend)
    assert attributes_of(backend.spans[0])["tracekeep.failure.type"] == "MODEL"
    assert backend.logs
    assert b"CANARY" not in backend.raw


def test_zero_code_with_a_broken_config_exports_nothing_and_the_application_runs(tmp_path):
    (tmp_path / "bad.yaml").write_text("samplng: {}")
    with Backend() as backend:
        done = instrumented(backend, TRACEKEEP_CONFIG=str(tmp_path / "bad.yaml"))
    assert backend.raw == b""
    assert "did you mean 'sampling'" in done.stderr


def test_spans_that_were_queued_before_protect_are_redacted_too():
    source = f"""
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
    from tracekeep.processors import protect

    provider = TracerProvider()
    for _ in range(2):
        provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter()))
    provider.get_tracer("app").start_span("early", attributes={{"note": "{CANARY}"}}).end()
    protect(provider)
    """
    printed = python(source).stdout
    assert printed.count(digest(CANARY)) == 2
    assert "CANARY" not in printed


def test_logs_that_were_queued_before_protect_are_redacted_and_no_exporter_is_noticed():
    source = f"""
    from opentelemetry.sdk.trace import TracerProvider
    from tracekeep.processors import protect
    from tracekeep.processors.sdk.logs import export, sdk

    logs = sdk.LoggerProvider()
    logs.add_log_record_processor(export.BatchLogRecordProcessor(export.ConsoleLogRecordExporter()))
    logs.get_logger("app").emit(body="{CANARY}")
    protect(provider := TracerProvider())
    provider.get_tracer("app").start_span("unheard").end()
    provider.force_flush()
    """
    done = python(source)
    assert digest(CANARY) in done.stdout
    assert "CANARY" not in done.stdout
    assert "has no exporter" in done.stderr
