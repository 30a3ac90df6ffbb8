"""Estimates from 5% samples of traffic whose truth is known."""

import random
import statistics

import pytest
from msgspec.structs import replace

from analysis.reading import report_of, summaries_of
from analysis.traffic import traffic
from support.core import Run, processed
from tracekeep.analysis import summary as columns
from tracekeep.analysis.comparison import Comparison
from tracekeep.analysis.estimates import Share
from tracekeep.analysis.report import build_report

RUNS, SAMPLES, WEIGHT = 3000, 400, 20.0


@pytest.fixture(scope="module")
def population():
    """Sorted by tokens, so that a session of neighbours is as alike as real ones are."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEKEEP_KEY", "k" * 32)
        spans, truths = traffic(RUNS, turns=1)
        runs = sorted(summaries_of(processed(*spans)), key=lambda run: run.seen(columns.INPUT))
    return [(run, thinned(run)) for run in runs], truths


def thinned(run):
    def reweighed(shares):
        return [Share(WEIGHT, share.row, share.buckets) for share in shares]

    scores = {name: reweighed(shares) for name, shares in run.scores.items()}
    return replace(run, shares=reweighed(run.shares), scores=scores)


def sample(pairs, rng, session_size=1):
    """As the sampler decides: one draw for a trace or a session, and every failure."""
    for first in range(0, len(pairs), session_size):
        is_drawn = rng.random() < 1 / WEIGHT
        for run, light in pairs[first : first + session_size]:
            if run.failure or is_drawn:
                kept = run if run.failure else light
                yield replace(kept, draw=first) if session_size > 1 else kept


def measures(report):
    latency, score = report["latency"], report["scores"]["helpfulness"]
    return {
        "traces": (report["estimated_traces"], report["estimated_traces_interval"]),
        "failure rate": (report["failure_rate"], report["failure_rate_interval"]),
        "tokens": (report["tokens"]["input"], report["tokens_interval"]["input"]),
        "mean latency": (latency["mean"], latency["mean_interval"]),
        "median latency": (latency["p50"], latency["p50_interval"]),
        "score": (score["mean"], score["mean_interval"]),
    }


def true_values(truths):
    return {
        "traces": len(truths),
        "failure rate": statistics.fmean(truth.failed for truth in truths),
        "tokens": sum(truth.input_tokens for truth in truths),
        "mean latency": statistics.fmean(truth.seconds for truth in truths),
        "median latency": statistics.median(truth.seconds for truth in truths),
        "score": statistics.fmean(truth.score for truth in truths),
    }


def share_covered(results, name, truth):
    return statistics.fmean(each[name][1][0] <= truth <= each[name][1][1] for each in results)


@pytest.mark.parametrize("session_size", [1, 4])
def test_estimates_are_unbiased_and_intervals_cover_the_truth(population, session_size):
    pairs, truths = population
    rng = random.Random(session_size)
    results = [measures(build_report(sample(pairs, rng, session_size))) for _ in range(SAMPLES)]
    for name, truth in true_values(truths).items():
        values = [each[name][0] for each in results]
        # A ratio of estimates is unbiased only in the limit: here, to within 1 in the draws kept.
        slack = truth * WEIGHT * session_size / RUNS * (name not in ("traces", "tokens"))
        error = 3 * statistics.stdev(values) / SAMPLES**0.5
        assert statistics.fmean(values) == pytest.approx(truth, abs=error + slack), name
        errs_wide = name == "median latency" and session_size > 1
        assert 0.92 <= share_covered(results, name, truth) <= (1 if errs_wide else 0.98), name


def test_intervals_by_trace_would_be_too_narrow_for_sessions(population):
    pairs, rng = population[0], random.Random(0)
    results = [
        measures(build_report(replace(run, draw=None) for run in sample(pairs, rng, 4)))
        for _ in range(100)
    ]
    assert share_covered(results, "traces", RUNS) < 0.8


def test_equal_versions_seldom_seem_to_differ(population):
    rng, changes = random.Random(3), []
    for _ in range(200):
        runs = [
            replace(run, labels={"version": rng.choice("ab")}) for run in sample(population[0], rng)
        ]
        compared = build_report(runs, comparison=Comparison("version", "a", "b"))["comparison"]
        changes += [measure["change"] for measure in compared["measures"].values()]
    assert 0.92 <= changes.count("unclear") / len(changes) <= 0.98


def test_the_real_sampler_marks_sessions_so_that_intervals_widen():
    spans = [s for n in range(100) for s in traffic(5, seed=n, session=f"s-{n}", turns=0)[0]]

    def variance_for_each_trace(by):
        kept = Run({"sampling": {"routine_rate": 0.5, "by": by}}).send(*spans).close()
        report = report_of(kept)
        low, high = report["estimated_traces_interval"]
        assert low < 500 < high
        return (high - low) ** 2 / report["estimated_traces"]

    assert variance_for_each_trace("session") == pytest.approx(
        5 * variance_for_each_trace("trace"), rel=0.15
    )
