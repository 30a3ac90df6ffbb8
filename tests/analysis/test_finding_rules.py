"""A rule on a finding keeps the same traces in the processor and in the gateway."""

import pytest
from msgspec.structs import replace
from opentelemetry import trace

from analysis.reading import json_from
from analysis.test_findings import FIRING, QUIET
from support.app import App
from support.backend import Backend
from support.commands import python
from support.core import AGENT, root
from support.gateway import Gateway
from tracekeep.conventions.findings import FindingKind

CASES = [(kind, name, spans) for kind, cases in FIRING.items() for name, spans in cases.items()]


def keeping(*kinds):
    rules = [{"name": str(kind), "when": {"finding": str(kind)}, "rate": 1} for kind in kinds]
    return {"routine_rate": 0, "disable": ["failure", "write"], "rules": rules}


def play(tracer, spans, parent=b""):
    for each in (span for span in spans if span.parent_id == parent):
        kind = trace.SpanKind.CLIENT if each.kind == 3 else trace.SpanKind.INTERNAL
        live = tracer.start_span(each.name, None, kind, each.attributes, start_time=each.start + 1)
        live.set_status(trace.StatusCode(each.status))
        for event in each.events:
            live.add_event(event.name, event.attributes)
        with trace.use_span(live):
            play(tracer, spans, each.span_id)
        live.end(each.end + 1)


@pytest.mark.parametrize("kind", FindingKind)
def test_the_processor_keeps_the_planted_cases_and_drops_the_near_misses(kind):
    with App(sampling=keeping(kind)) as app:
        for name, spans in (*FIRING[kind].items(), *QUIET[kind].items()):
            play(app.tracer, [root(AGENT | {"tracekeep.scenario": name}, seconds=(0, 100)), *spans])
        kept = {span.attributes.get("tracekeep.scenario") for span in app.exported()}
    assert kept - {None} == set(FIRING[kind])


def test_the_gateway_keeps_each_finding_and_stores_it(tmp_path):
    with (
        Backend("grpc") as backend,
        Gateway(
            tmp_path,
            backend,
            sampling=keeping(*FindingKind),
            store={"traces": True},
            console={"listen": "127.0.0.1:0"},
        ) as gateway,
    ):
        for number, (_, _, spans) in enumerate([*CASES, (None, "", [])], 1):
            whole = [root(seconds=(0, 100)), *spans]
            gateway.send(*(replace(span, trace_id=number.to_bytes(16)) for span in whole))
    report = json_from("report")
    found = {(each["kind"], int(each["trace_id"], 16)) for each in report["findings"]}
    assert found >= {(kind, number) for number, (kind, _, _) in enumerate(CASES, 1)}
    assert report["traces"] == len(CASES)


def test_without_such_a_rule_analysis_is_not_even_imported():
    program = """
        import sys
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from tracekeep.agent import run
        from tracekeep.processors import TracekeepProcessor

        provider = TracerProvider()
        provider.add_span_processor(TracekeepProcessor(InMemorySpanExporter()))
        with run("answer", tracer_provider=provider):
            pass
        provider.shutdown()
        print("tracekeep.analysis" in sys.modules)
    """
    assert python(program).stdout.strip() == "False"
