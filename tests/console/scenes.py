"""A store with runs and tickets in it, made by a real agent."""

import re
from contextlib import contextmanager
from html import unescape

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.core import CANARY
from tracekeep.agent import Budget, run
from tracekeep.processors import TracekeepProcessor

CONFIG = {
    "sampling": {"routine_rate": 1},
    "store": {"traces": True},
    "console": {
        "listen": "127.0.0.1:0",
        "links": {"Jaeger": "http://127.0.0.1:16686/trace/{trace_id}"},
    },
}


@contextmanager
def tracing():
    provider = TracerProvider(resource=Resource({"service.name": "ads-agent"}))
    provider.add_span_processor(TracekeepProcessor(InMemorySpanExporter(), CONFIG))
    try:
        yield provider
    finally:
        provider.shutdown()


def diagnose(provider, *, is_refused, text="raises a live budget"):
    """Returns the run's trace id, and the ticket of a refused one."""
    labels = {"scenario": "diagnose", "versions": {"prompt": "v8"}}
    with run(
        "diagnose_account", budget=Budget(tool_calls=5), tracer_provider=provider, **labels
    ) as task:
        with task.step("plan", kind="generation", state="PLANNING") as step:
            step.usage(800, 60, model="gpt-4o-mini")
        task.checkpoint("planned", {"account": 42})
        for _ in range(3 if is_refused else 1):
            with task.step(
                "query_metrics", kind="tool", state="TOOL_RUNNING", input=CANARY
            ) as step:
                if is_refused:
                    step.fail("permission_denied", evidence=403, message=text)
        snapshot = {"account": 42, "secret": CANARY, "text": text}
        ticket = is_refused and task.hand_off("NEEDS_APPROVAL", text, snapshot=snapshot)
    return task.ids.trace, ticket


def text_of(response):
    return " ".join(unescape(re.sub(r"<[^>]*>", "", response.text)).split())
