"""The span processor on the real SDK."""

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.app import App
from support.backend import Backend, attributes_of, eventually
from support.core import CANARY, CHAT, digest, tool
from tracekeep.processors.classify.classifier import Classifier
from tracekeep.processors.redaction.digest import Digester
from tracekeep.processors.sdk.spans import attach_private

PARTIAL = "tracekeep.sampling.partial_reason"


def test_a_tool_s_exception_keeps_the_trace_and_loses_its_text(caplog):
    with App() as app:
        with (
            pytest.raises(ValueError, match=CANARY),
            app.run(),
            app.tracer.start_as_current_span("t"),
        ):
            raise ValueError(CANARY)
        spans = app.exported()
    assert len(spans) == 2
    assert spans[0].events[0].attributes["exception.type"] == "ValueError"
    assert "test_processor.py" in spans[0].events[0].attributes["exception.stacktrace"]
    assert "CANARY" not in "".join(span.to_json() for span in spans) + caplog.text


def test_a_must_keep_span_leaves_without_a_flush_while_its_root_is_open():
    with App() as app, app.run():
        app.step(tool("refund_payment"))
        assert eventually(app.memory.get_finished_spans)


def test_ten_quiet_minutes_then_a_failure_keeps_the_whole_trace():
    with App() as app:
        with app.run():
            for _ in range(3):
                app.step()
            app.skip(600)
            assert app.exported() == []
            app.step(fails=True)
        assert [PARTIAL in span.attributes for span in app.exported()] == [False] * 5


def test_a_run_that_hangs_is_exported_as_unfinished():
    with App() as app:
        hung = app.tracer.start_span("invoke_agent", attributes={**CHAT, "input.value": CANARY})
        app.skip(1000)
        [span] = app.exported()
        assert (span.attributes[PARTIAL], span.attributes["tracekeep.sampling.open"]) == (
            "unfinished",
            True,
        )
        assert span.attributes["input.value"] == digest(CANARY)
        hung.end()
        assert "tracekeep.sampling.open" not in app.exported()[1].attributes


def test_shutdown_decides_what_is_still_open():
    with App() as app, trace.use_span(app.tracer.start_span("root")):
        app.step()
    assert [span.attributes[PARTIAL] for span in app.memory.get_finished_spans()] == [
        "unfinished"
    ] * 2


def test_a_stream_that_outlives_its_root_and_fails_keeps_the_whole_trace():
    with App() as app:
        with app.run():
            stream = app.tracer.start_span("chat", attributes=CHAT)
        app.skip(60)
        assert app.exported() == []
        stream.set_status(trace.StatusCode.ERROR)
        stream.end()
        assert len(app.exported()) == 2


def test_a_local_root_with_a_remote_parent_finishes_its_trace():
    caller = trace.SpanContext(
        7, 7, True, trace.TraceFlags(1), trace.TraceState([("ot", "rv:ffffffffffffff")])
    )
    with App(0.5) as app, trace.use_span(trace.NonRecordingSpan(caller)):
        app.trace()
        assert [span.context.trace_state["ot"] for span in app.exported()] == [
            "th:8;rv:ffffffffffffff"
        ] * 2


def test_abandoned_streams_are_decided_by_the_age_limit():
    with App(0.05) as app:
        for _ in range(10_000):
            with app.run():
                app.tracer.start_span("chat", attributes=CHAT)
        app.skip(1000)
        kept = app.exported()
        assert app.totals.value("tracekeep.traces") == 10_000
        assert app.totals.value("tracekeep.held") == 0
        assert 600 < len(kept) < 1400
        assert all(span.attributes["tracekeep.sampling.partial"] for span in kept)


def test_a_huge_run_that_fails_early_streams_out_under_the_cap():
    with App(memory={"held": "32MiB"}) as app:
        with app.run():
            for number in range(50_000):
                app.step({**CHAT, "input.value": f"{number} {'x' * 2000}"}, fails=number == 10)
                if number == 10:
                    assert len(app.exported()) == 11
            assert len(app.exported()) == 50_000
            assert app.totals.value("tracekeep.held") < 32 * 2**20
        assert not any(PARTIAL in span.attributes for span in app.exported())


def test_overload_sheds_routine_traces_keeps_what_matters_and_passes():
    with App(memory={"held": "4MiB"}) as app:
        roots = [app.tracer.start_span("root") for _ in range(300)]
        for _ in range(15):
            for root in roots:
                with trace.use_span(root):
                    app.step()
        assert app.exported() == []
        assert app.totals.value("tracekeep.held") <= 4 * 2**20
        assert 0 < app.totals.early_verdicts <= 300
        for number, root in enumerate(roots):
            with trace.use_span(root, end_on_exit=True):
                app.step(tool("refund_payment") if number == 1 else CHAT, fails=number % 100 == 0)
        kept = app.exported()
        assert len({span.context.trace_id for span in kept}) == 4
        assert "memory" in [span.attributes.get(PARTIAL) for span in kept]

        early, app.memory._finished_spans = app.totals.early_verdicts, []
        app.trace(fails=True)
        assert [PARTIAL in span.attributes for span in app.exported()] == [False, False]
        assert app.totals.early_verdicts == early


def test_a_write_that_hangs_after_its_root_ended_is_kept():
    with App() as app:
        with app.run():
            app.tracer.start_span("refund", attributes=tool("refund_payment"))
        app.skip(1000)
        eventually(lambda: len(app.exported()) == 2)
        assert {span.attributes["tracekeep.sampling.rule"] for span in app.exported()} == {"write"}


def test_a_result_that_cannot_be_compared_does_not_lose_its_span():
    class Frame:
        def __eq__(self, _):
            raise ValueError("ambiguous")

        __hash__ = None

    with App() as app:
        with app.tracer.start_as_current_span("x", attributes=tool("update_rows")) as span:
            attach_private(span, "gen_ai.tool.call.result", Frame())
        assert len(app.exported()) == 1


def test_ending_a_huge_span_reads_none_of_it_on_the_caller_s_thread(monkeypatch):
    threads = set()

    def recording(original):
        return lambda *arguments: (threads.add(threading.get_ident()), original(*arguments))[1]

    monkeypatch.setattr(Digester, "digest_bytes", recording(Digester.digest_bytes))
    monkeypatch.setattr(Classifier, "glance", recording(Classifier.glance))
    with App() as app:

        async def handle():
            for number in range(20):
                app.step({**CHAT, "output.value": str(number) * 10**7}, fails=True)
                assert app.processor._worker._backlog() < 64 * 2**20
                await asyncio.sleep(0)

        asyncio.run(handle())
        assert len(app.exported()) == 20
    assert threads
    assert threading.get_ident() not in threads


def test_a_span_past_the_attribute_limit_keeps_its_dropped_count_and_gains_ours():
    messages = {
        f"llm.input_messages.{n}.message.{k}": CANARY * 9
        for n in range(200)
        for k in ("role", "content")
    }
    with App() as app:
        app.step(messages | {"openinference.span.kind": "LLM"}, fails=True)
        [span] = app.exported()
    assert span.dropped_attributes == 401 - 128
    assert len(span.attributes.keys() & messages.keys()) >= 127
    assert span.attributes["tracekeep.failure.type"] == "MODEL"
    assert not [
        key
        for key, value in span.attributes.items()
        if key.endswith("content") and "CANARY" in value
    ]


def test_many_threads_lose_and_split_nothing():
    def request(number):
        with app.run():
            for step in range(4):
                app.step(fails=number % 10 == 0 and step == 3)

    with App() as app, ThreadPoolExecutor(16) as pool:
        list(pool.map(request, range(4000)))
        assert [PARTIAL in span.attributes for span in app.exported()] == [False] * 400 * 5
        assert (app.totals.value("tracekeep.traces"), app.totals.late) == (4000, 0)


def test_odd_spans_never_raise_and_take_no_others_with_them():
    with Backend() as backend, App(1, exporters=[backend.exporter]) as app:
        app.step(
            {
                "gen_ai.request.model": "\ud800",
                "\udc00": 2**80,
                "gen_ai.operation.name": ({"a": 1},),
            },
            name="\ud800",
        )
        app.step(
            {**CHAT, "gen_ai.usage.input_tokens": float("nan"), "session.id": b"\xff"}, name=None
        )
        app.processor.on_end(None)
        app.trace()
        app.processor.force_flush()
    assert len(backend.spans) == 4


def test_the_application_s_random_numbers_are_left_alone():
    with Backend() as backend, App(exporters=[backend.exporter]) as app:
        backend.status = 503
        app.trace(fails=True)
        state = random.getstate()
        eventually(lambda: len(backend.attempts) > 2)
        backend.status = 200
    assert random.getstate() == state


def test_a_flush_is_on_time_and_truthful_when_the_backend_never_answers():
    with Backend() as backend, App(exporters=[backend.exporter]) as app:
        backend.delay = 3600
        app.trace(fails=True)
        assert app.processor.force_flush(200) is False
        backend._stopping.set()
        backend.delay = 0
        backend._stopping.clear()


def test_flushing_after_each_span_drops_no_trace_that_fails_later_and_a_flush_means_arrived():
    with Backend() as backend, App(exporters=[backend.exporter]) as app:
        with app.run():
            for step in range(3):
                app.step(fails=step == 2)
                assert app.processor.force_flush()
        assert app.processor.force_flush()
        assert [attributes_of(span)["tracekeep.sampling.rule"] for span in backend.spans] == [
            "failure"
        ] * 4


def test_exact_totals_are_metrics_with_bounded_and_screened_labels():
    reader = InMemoryMetricReader()
    with App(meter_provider=MeterProvider([reader])) as app:
        for number in range(300):
            model = "gpt-4o-mini" if number < 100 else f"jane{number}@example.com"
            app.trace(
                {**CHAT, "gen_ai.request.model": model, "gen_ai.usage.input_tokens": 10},
                fails=number < 6,
            )
        app.exported()
        [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    totals = {name: sum(point.value for point in found) for name, found in points.items()}
    assert (
        totals["tracekeep.traces"],
        totals["tracekeep.failures"],
        totals["tracekeep.tokens"],
    ) == (300, 6, 3000)
    assert totals["tracekeep.cost"] > 0
    assert len({point.attributes["model"] for point in points["tracekeep.tokens"]}) <= 101
    assert "jane" not in repr(points)


def test_a_processor_beside_ours_and_a_head_sampler_are_each_named_once(caplog):
    provider = TracerProvider(sampling.ParentBasedTraceIdRatio(0.9), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(InMemorySpanExporter()))
    with App(provider=provider) as app:
        for _ in range(20):
            app.trace()
            app.exported()
    assert caplog.text.count("SimpleSpanProcessor, beside TracekeepProcessor, gets raw spans") == 1
    assert caplog.text.count("the head sampler") == 1
