from collections import Counter

import pytest

from support.core import AGENT, CHAT, Run, digest, root, span, tool, weight_of

TRACE = [
    span({**CHAT, "version": "v8", "code": 404, "tags": ("a", "b")}, name="chat", seconds=(0, 2)),
    span(
        tool("lookup", tier=digest("gold")), name="execute_tool lookup", status=1, seconds=(2, 40)
    ),
    root(seconds=(0, 41)),
]


def run_with(*rules, **sampling):
    return Run({"sampling": {"routine_rate": 0, "rules": list(rules), **sampling}})


@pytest.mark.parametrize(
    ("matching", "near_miss"),
    [
        ({"duration": "> 30s"}, {"duration": "> 1m"}),
        ({"duration": "40s..1m"}, {"duration": {"below": "41s"}}),
        ({"span_count": ">= 3"}, {"span_count": "> 3"}),
        ({"status": "OK"}, {"status": "error"}),
        ({"service": "sh*"}, {"service": "sh"}),
        ({"span_name": {"regex": "look"}}, {"span_name": "look"}),
        ({"step_kind": ["Tool", "retriever"]}, {"step_kind": "retriever"}),
        ({"attributes": {"version": "v8"}}, {"attributes": {"version": "v80"}}),
        ({"attributes": {"code": ">= 400"}}, {"attributes": {"code": ">= 500"}}),
        ({"attributes": {"code": ["404", 410]}}, {"attributes": {"version": ">= 0"}}),
        ({"attributes": {"tags": "b"}}, {"attributes": {"tags": "c"}}),
        ({"attributes": {"tier": "gold"}}, {"attributes": {"tier": "silver"}}),
        ({"attributes": {"nope": {"exists": False}}}, {"attributes": {"code": {"exists": False}}}),
        (
            {"attributes": {"tracekeep.step.kind": "agent"}},
            {"attributes": {"nope": {"exists": True}}},
        ),
        (
            {"step_kind": "tool", "attributes": {"code": 404}},
            {"span": {"step_kind": "tool", "attributes": {"code": 404}}},
        ),
        (
            {"span": {"step_kind": "tool", "duration": "> 30s"}},
            {"span": {"span_name": "chat", "duration": "> 30s"}},
        ),
        (
            {"any": [{"status": "error"}, {"service": "shop"}]},
            {"all": [{"status": "error"}, {"service": "shop"}]},
        ),
        ({"not": {"status": "error"}}, {"not": {"step_kind": "agent"}}),
    ],
)
def test_each_condition_matches_and_its_near_miss_does_not(matching, near_miss):
    for when, kept in ((matching, 3), (near_miss, 0)):
        assert len(run_with({"name": "r", "when": when, "rate": 1}).send(*TRACE).close()) == kept, (
            when
        )


def test_the_first_match_wins_but_only_after_the_built_in_keeps():
    rules = [{"name": "none", "rate": 0}, {"name": "all", "rate": 1}]
    assert run_with(*rules).send(root()).close() == []
    assert len(run_with(*rules).send(root(status=2)).close()) == 1


def test_a_built_in_can_be_switched_off_by_name():
    rule = {"name": "data", "when": {"failure_type": "data"}, "rate": 1}
    run = run_with(rule, disable=["failure"])
    run.send(root(CHAT, status=2), root({"gen_ai.operation.name": "retrieval"}, status=2, trace=2))
    assert [out.trace_id[-1] for out in run.close()] == [2]
    assert run.totals.value("tracekeep.failures") == 2


def test_a_certain_rule_streams_unless_an_earlier_rule_could_still_thin_the_trace_out():
    certain = {"name": "v8", "when": {"attributes": {"version": "v8"}}, "rate": 1}
    thinning = {"name": "agents", "when": {"step_kind": "agent"}, "rate": 0}
    assert len(run_with(certain, thinning).send(TRACE[0]).out) == 1
    assert run_with(thinning, certain).send(*TRACE).close() == []


def test_traces_without_an_llm_step_pass():
    [out] = run_with().send(root({"http.route": "/"})).close()
    assert weight_of(out.trace_state) == 1


def test_by_session_a_conversation_is_kept_or_dropped_whole():
    run = run_with(routine_rate=0.3, by="session")
    for trace in range(1, 1501):
        run.send(root({**AGENT, "gen_ai.conversation.id": f"s{trace % 300}"}, trace=trace))
    sessions = Counter(out.attributes["session.id"] for out in run.close())
    assert set(sessions.values()) == {5}
    assert 60 < len(sessions) < 120
    assert all(out.attributes["tracekeep.sampling.by_session"] for out in run.out)


def test_a_target_is_shared_so_that_rare_values_stay_visible():
    run = Run(
        {
            "sampling": {"rules": [{"name": "t", "target": {"per_second": 10, "by": "scenario"}}]},
            "gateway": {"root_wait": 0},
        }
    )
    for trace in range(1, 12_001):  # 200 a second for a minute, one in 200 of them rare
        run.send(root({**AGENT, "scenario": int(trace % 200 == 0)}, trace=trace)).wait(0.005)
    kept = Counter(out.attributes["scenario"] for out in run.close())
    assert kept[1] >= 54
    assert 500 < kept.total() < 750


def test_a_finding_can_keep_a_trace():
    def calls(count, trace):
        return [
            *(span(tool("lookup"), trace=trace, seconds=(n, n + 1)) for n in range(count)),
            root(trace=trace),
        ]

    run = run_with({"name": "loops", "when": {"finding": "repeated_tool"}, "rate": 1})
    assert [out.trace_id[-1] for out in run.send(*calls(6, 1), *calls(5, 2)).close()] == [1] * 7
