"""Needs only the base install. Each way in gets a routine run and a failed one, with a log."""

import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tracekeep.processors import TracekeepLogProcessor, TracekeepProcessor, protect
from tracekeep.processors.sdk.logs import export, sdk

way, secret = sys.argv[1:]
provider, logs = TracerProvider(), sdk.LoggerProvider()


class VendorsProcessor(BatchSpanProcessor):
    def on_start(self, span, parent_context=None):
        span.set_attribute("session.id", "s-1")
        print(span.to_json())


if way == "by-hand":
    provider.add_span_processor(TracekeepProcessor())
    logs.add_log_record_processor(TracekeepLogProcessor())
else:
    kind = VendorsProcessor if way == "vendor" else BatchSpanProcessor
    provider.add_span_processor(kind(OTLPSpanExporter()))
    logs.add_log_record_processor(export.BatchLogRecordProcessor(OTLPLogExporter()))
    protect(provider)

tracer = provider.get_tracer("app")
chat = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": secret}
for fails in (False, True):
    with tracer.start_as_current_span("run"), tracer.start_as_current_span("chat") as span:
        span.set_attributes(chat)
        if fails:
            span.record_exception(ValueError(secret))
            span.set_status(trace.StatusCode.ERROR, secret)
            logs.get_logger("app").emit(event_name="gen_ai.user.message", body={"content": secret})
