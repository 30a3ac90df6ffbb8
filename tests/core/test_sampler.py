import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.core import CANARY, CHAT, ORIGIN, Run, root, span, weight_of
from tracekeep.processors.model import LogRecord
from tracekeep.processors.sampling.threshold import stamped, threshold_for

HIGH, LOW = "ot=rv:ffffffffffffff", "ot=rv:00000000000001"


@pytest.mark.parametrize(
    ("rate", "th"),
    [
        (1, "0"),
        (0.99, "028f"),
        (0.5, "8"),
        (0.25, "c"),
        (0.1, "e666"),
        (0.01, "fd70a"),
        (0.001, "ffbe77"),
    ],
)
def test_thresholds_are_written_as_the_specification_has_them(rate, th):
    assert stamped("", bytes(16), threshold_for(rate), 2**56 - 1) == f"ot=th:{th};rv:ffffffffffffff"


@pytest.mark.parametrize(
    ("trace", "given", "written"),
    [
        (1, "ot=rv:c0000000000000", "ot=th:c;rv:c0000000000000"),
        (1, "ot=rv:bfffffffffffff", None),
        (0xF << 52, "ot=th:8", "ot=th:c"),
        (0x9 << 52, "ot=th:8", None),
        (0xF << 52, "a=b,ot=th:e;xx:1", "ot=th:e;xx:1,a=b"),
    ],
)
def test_upstream_randomness_is_used_and_a_threshold_never_falls(trace, given, written):
    out = (
        Run({"sampling": {"routine_rate": 0.25}}).send(root(trace=trace, trace_state=given)).close()
    )
    assert [each.trace_state for each in out] == ([written] if written else [])


def test_a_failure_keeps_the_upstream_threshold_unless_that_is_inconsistent():
    failures = [root(trace=trace, trace_state="ot=th:8", status=2) for trace in (0xF << 52, 1)]
    assert [weight_of(out.trace_state) for out in Run().send(*failures).out] == [2, 1]


def test_a_routine_trace_waits_for_quiet_after_its_root():
    run = Run().send(root(trace_state=HIGH)).wait(8).send(span(CHAT)).wait(8)
    assert run.out == []
    assert len(run.wait(3).out) == 2


def test_an_agent_that_outlives_its_request_is_waited_for_but_not_for_ever():
    run = Run({"sampling": {"routine_rate": 0}})
    for trace in (1, 2):
        run.send(root({}, trace=trace), span(CHAT, trace=trace, parent=2))
    assert len(run.wait(15).wait(15).send(span(CHAT, id=2, status=2)).out) == 3
    assert run.wait(35).totals.sampled_out == 2


def test_an_error_log_counts_as_a_failure_only_if_its_trace_comes():
    run = Run()
    for trace in (1, 2):
        record = LogRecord(ORIGIN, 1, 1, "x", {}, severity=17, trace_id=trace.to_bytes(16))
        run.pipeline.accept_log(record, 0)
    run.send(root(trace=1)).close()
    assert run.totals.value("tracekeep.failures") == run.totals.value("tracekeep.traces") == 1


def test_a_late_span_follows_the_verdict_at_the_same_weight():
    run = Run().send(root(trace=1, trace_state=HIGH), root(trace=2, trace_state=LOW)).wait(11)
    first, late = run.send(span(CHAT, trace=1), span(CHAT, trace=2)).out
    assert late.trace_id == first.trace_id
    assert weight_of(late.trace_state) == weight_of(first.trace_state) == pytest.approx(20, 1e-3)
    assert (run.totals.late, run.totals.value("tracekeep.traces")) == (2, 2)


def test_a_late_failure_of_a_dropped_trace_goes_out_marked_partial():
    run = Run().send(root(trace_state=LOW)).wait(11)
    failure, after = run.send(span(CHAT, status=2)).send(span(CHAT)).out
    assert weight_of(failure.trace_state) == weight_of(after.trace_state) == 1
    assert failure.attributes["tracekeep.sampling.partial"] is True
    assert run.totals.value("tracekeep.failures") == 1


def test_a_trace_whose_root_never_comes_is_unfinished_but_one_with_a_remote_caller_is_not():
    run = Run({"sampling": {"routine_rate": 0}})
    run.send(span(CHAT, trace=1), span(CHAT, trace=2, flags=0x300)).wait(800)
    assert run.out == []
    [out] = run.wait(200).out
    assert (out.trace_id[-1], out.attributes["tracekeep.sampling.partial_reason"]) == (
        1,
        "unfinished",
    )
    assert run.sampler.bytes == 0


def test_under_pressure_spans_shrink_before_any_trace_is_decided_early():
    run = Run({"sampling": {"routine_rate": 0}, "gateway": {"held": "1MiB"}})
    for trace in range(1, 51):
        run.send(span({**CHAT, "input.value": CANARY * 10_000}, trace=trace))
    assert run.totals.shrunk
    assert not run.totals.early_verdicts
    out = run.send(root(trace=1, status=2)).out
    assert len(out) == 2
    assert "CANARY" not in repr(out)


STEPS = st.lists(
    st.tuples(
        st.integers(1, 6),
        st.sampled_from(["child", "big", "root", "failure"]),
        st.sampled_from([0, 0, 11, 1000]),
    ),
    max_size=40,
)


@given(STEPS, st.sampled_from([0, 0.5, 1]))
def test_in_any_order_no_failure_is_lost_and_every_span_is_accounted_for(steps, rate):
    run = Run({"sampling": {"routine_rate": rate}, "gateway": {"held": "64KiB"}})
    failures, failed = set(), set()
    for trace, kind, pause in steps:
        attributes = {**CHAT, **({f"n{n}": n for n in range(200)} if kind == "big" else {})}
        given = span(attributes, trace=trace, parent=kind != "root", status=2 * (kind == "failure"))
        if kind == "failure" or trace in failed:
            failures.add(given.span_id)
            failed.add(trace)
        run.send(given).wait(pause)
        assert run.sampler.bytes <= 64 * 1024
    out = [each.span_id for each in run.close()]
    assert failures <= set(out)
    assert len(set(out)) == len(out) == len(steps) - run.totals.sampled_out
    assert run.totals.value("tracekeep.traces") == len({trace for trace, _, _ in steps})
    assert run.totals.value("tracekeep.failures") == len(failed)
    assert run.sampler.bytes == 0
