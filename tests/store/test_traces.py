"""Stored traces on SQLite, and the commands that read them."""

import pytest

from analysis.reading import json_from, written
from analysis.stored import StoredTraces, essentials
from analysis.traffic import traffic
from support.commands import python, tracekeep
from support.core import CANARY


class TestOnSqlite(StoredTraces):
    @pytest.fixture
    def url(self, tmp_path):
        return f"sqlite:///{tmp_path}/traces.db"


def test_a_report_from_the_store_is_the_report_from_the_files(tmp_path):
    raw, config = (
        written(tmp_path / "raw.jsonl", traffic(60, failure_rate=0.2)[0]),
        tmp_path / "c.yaml",
    )
    config.write_text(
        "{sampling: {routine_rate: 0.5}, store: {traces: true}, exporters: [{file: kept.jsonl}]}"
    )
    assert tracekeep("replay", raw, "--config", config).returncode == 0
    from_files = json_from("report", tmp_path / "kept.jsonl")
    assert essentials(json_from("report")) == essentials(from_files)


def test_the_processor_stores_redacted_spans_that_show_finds(tmp_path):
    program = f"""
        from opentelemetry.sdk.trace import TracerProvider
        from tracekeep.agent import run
        from tracekeep.processors import TracekeepProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        provider = TracerProvider()
        processor = TracekeepProcessor(InMemorySpanExporter(), {{"store": {{"traces": True}}}})
        provider.add_span_processor(processor)
        with run("refund", tracer_provider=provider) as task:
            with task.step("look_up", kind="tool", input="{CANARY}") as step:
                step.fail("wrong_account", "DATA", message="{CANARY}")
        print(task.ids.trace)
    """
    story = json_from("show", python(program).stdout[:8])
    assert "Failed at look_up: DATA wrong_account" in story["ending"]
    assert CANARY not in str(story)
