"""Captures from real libraries, through replay and through the SDK's processors."""

import functools
import json
from collections import Counter

import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support import corpus
from support.core import Run
from tracekeep.cli import replay
from tracekeep.cli.inputs import Inputs
from tracekeep.exporters.json_writing import write_json
from tracekeep.processors import TracekeepLogProcessor, TracekeepProcessor
from tracekeep.processors.sdk import logs as sdk_logs
from tracekeep.processors.sdk.spans import SdkSpan, from_sdk

every_capture = pytest.mark.parametrize("capture", corpus.CAPTURES)


def through_replay(files, rate, folder):
    (folder / "config.yaml").write_text(f"sampling: {{routine_rate: {rate}}}")
    out = folder / f"out-{len(list(folder.iterdir()))}.jsonl"
    replay.command(files, folder / "config.yaml", out)
    return corpus.records([out], "traces"), corpus.records([out], "logs")


def through_sdk(files, rate, _folder):
    config = {"sampling": {"routine_rate": rate}}
    spans, logs = InMemorySpanExporter(), sdk_logs.export.InMemoryLogRecordExporter()
    for_spans, for_logs = TracekeepProcessor(spans, config), TracekeepLogProcessor(logs, config)
    for span in corpus.records(files, "traces"):
        for_spans.on_start(SdkSpan(span))
    for batch in Inputs(files):
        for record in batch.records:
            if batch.signal == "logs":
                for_logs.on_emit(sdk_logs.writable(record))
            else:
                for_spans.on_end(SdkSpan(record))
        assert for_spans.force_flush()
    assert for_logs.force_flush()
    out_logs = [sdk_logs.from_sdk(record) for record in logs.get_finished_logs()]
    for_spans.shutdown()
    for_logs.shutdown()
    return [from_sdk(span) for span in spans.get_finished_spans()], out_logs


@pytest.fixture(params=[through_replay, through_sdk])
def process(request, tmp_path):
    return lambda capture, rate: request.param(corpus.files(capture), rate, tmp_path)


def spans_by_trace(spans):
    return Counter(span.trace_id.hex() for span in spans)


@every_capture
def test_content_goes_and_structure_stays(capture, process):
    manifest = corpus.manifest(capture)
    spans, logs = process(capture, 1)
    written = write_json(spans).decode() + write_json(logs).decode() + repr([spans, logs])

    for secret in ["CANARY", *manifest["canaries"], *manifest["canary_fragments"]]:
        assert secret not in written
        assert json.dumps(secret)[1:-1] not in written
    assert [value for value in manifest["must_survive"] if value not in written] == []
    given = corpus.records(corpus.files(capture), "traces")
    assert sorted(span.span_id for span in spans) == sorted(span.span_id for span in given)
    assert len(logs) == len(corpus.records(corpus.files(capture), "logs"))


def test_at_rate_zero_what_matters_is_kept_whole(process):
    missed, routine, routine_kept, in_payload = [], 0, [], 0
    for capture in corpus.CAPTURES:
        spans, _ = process(capture, 0)
        kept, given = (
            spans_by_trace(spans),
            spans_by_trace(corpus.records(corpus.files(capture), "traces")),
        )
        for trace_id, label in corpus.manifest(capture)["traces"].items():
            where = (capture, label["scenario"], label.get("signal"))
            keys = {key for s in spans if s.trace_id.hex() == trace_id for key in s.attributes}
            if label["expect"] == "routine":
                routine += 1
                routine_kept += [where] * (trace_id in kept)
            elif label["signal"] != "none":
                in_payload += label["signal"] == "payload"
                mark = {
                    "failure": "failure.type",
                    "write": "write.risk",
                    "handoff": "handoff.state",
                }
                if (
                    kept[trace_id] != given[trace_id]
                    or f"tracekeep.{mark[label['expect']]}" not in keys
                ):
                    missed.append(where)
                if label["expect"] != "failure":
                    assert "tracekeep.failure.type" not in keys, where

    # The two tool errors are plain prose, with nothing to tell them from a result.
    assert missed == [
        ("otel-genai-langchain-event", "tool_error", "logs"),
        ("otel-genai-langchain-span", "tool_error", "payload"),
    ]
    assert 1 / in_payload <= 0.25
    assert len(routine_kept) <= 0.05 * routine, routine_kept


def by_id(spans):
    return {span.span_id: json.loads(write_json([span])) for span in spans}


@every_capture
def test_both_adapters_give_the_same_verdicts_and_digests(capture, tmp_path):
    def facts(through):
        spans, _ = through(corpus.files(capture), 0.5, tmp_path)
        # A trace's spans name the rule that was known when each of them left.
        return {
            s.span_id: (
                s.name,
                s.trace_state,
                s.status_message,
                s.events,
                s.attributes | {"tracekeep.sampling.rule": ""},
            )
            for s in spans
        }

    assert facts(through_sdk) == facts(through_replay)


@every_capture
@pytest.mark.parametrize("rate", [1, 0.3])
def test_a_second_pass_changes_nothing(capture, rate, tmp_path):
    spans, logs = through_replay(corpus.files(capture), rate, tmp_path)
    (tmp_path / "once.jsonl").write_bytes(write_json(spans) + b"\n" + write_json(logs))
    spans_again, logs_again = through_replay([tmp_path / "once.jsonl"], rate, tmp_path)

    assert by_id(spans_again) == by_id(spans)
    assert sorted(write_json([log]) for log in logs_again) == sorted(
        write_json([log]) for log in logs
    )


@every_capture
def test_tokens_are_counted_once(capture):
    """The mock model's tool-calling turn takes 120 tokens in and its answer 180."""
    labels = corpus.manifest(capture)["traces"]
    wanted = {trace for trace, label in labels.items() if label["scenario"] == "ok"}
    spans = [
        s for s in corpus.records(corpus.files(capture), "traces") if s.trace_id.hex() in wanted
    ]
    run = Run()
    run.send(*spans).close()

    counted = functools.partial(run.totals.value, "tracekeep.tokens")
    # ADK, through LiteLLM, itself adds the reasoning tokens to the output again.
    expected = (0, 0) if "mcp" in capture else (300, 81 if capture == "google-adk" else 65)
    assert (counted(type="input"), counted(type="output")) == expected
