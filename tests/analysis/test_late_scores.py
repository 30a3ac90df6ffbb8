"""Scores that come after a run, from another process, which knows nothing of its verdict."""

import pytest

from analysis.reading import report_of
from support.app import App
from support.core import Run
from tracekeep.agent import evaluate, feedback, run
from tracekeep.processors.sdk.spans import from_sdk
from tracekeep.store.database import Database
from tracekeep.store.trace_search import TraceSearch
from tracekeep.store.traces import TraceStore


def played(count, rate, **labels):
    """The kept spans, and every run's reference."""
    with App(rate) as app:
        references = []
        for _ in range(count):
            with run("answer", tracer_provider=app.provider, **labels) as task:
                references.append(task.reference)
        return list(map(from_sdk, app.exported())), references


def test_bad_feedback_on_dropped_runs_adds_failures_to_their_version_and_no_runs():
    labels = {"scenario": "why / how?", "versions": {"prompt": "v8"}}
    spans, references = played(60, 0.5, **labels)
    with App(0.5) as other:
        for reference in references[:20]:
            feedback(reference, -1, passed=False, tracer_provider=other.provider)
        late = list(map(from_sdk, other.exported()))
    report = report_of(spans + late, by=["scenario", "version"])
    (group,) = report["groups"]
    assert group["group"] == {"scenario": "why / how?", "version": "v8"}
    assert (group["estimated_traces"], group["failures"]) == (2 * len(spans), 20)
    assert report["coverage"]["partial_traces"] == report["traces"] - len(spans) > 0


@pytest.fixture
def passing_score():
    _, (reference,) = played(1, 0, scenario="refund")
    with App(1) as other:
        evaluate(reference, "grounded", 0.9, passed=True, tracer_provider=other.provider)
        return list(map(from_sdk, other.exported()))


@pytest.mark.parametrize(("rate", "rules"), [(0, []), (1, ["routine"])])
def test_a_gateway_takes_a_lone_passing_score_for_routine(passing_score, rate, rules):
    kept = Run({"sampling": {"routine_rate": rate}}).send(*passing_score).wait(3600).out
    assert [span.attributes["tracekeep.sampling.rule"] for span in kept] == rules


def test_a_lone_passing_score_is_no_normal_run(passing_score):
    with Database() as database:
        TraceStore(database).add(passing_score)
        (stored,) = TraceSearch(database).newest({}, 9)
        assert TraceSearch(database).normal_peer(stored.labels, "answer", 0) is None
