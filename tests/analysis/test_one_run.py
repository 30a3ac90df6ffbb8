"""One run: its order, time, money and gaps."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from analysis.reading import json_from, report_of, story_of, summaries_of, written
from support import corpus
from support.commands import python, tracekeep
from support.core import AGENT, CANARY, CHAT, exception, processed, root, span, tool
from tracekeep.analysis import keys
from tracekeep.analysis.files import FileReader
from tracekeep.analysis.run import Run
from tracekeep.analysis.story import tell
from tracekeep.analysis.summary import summarise
from tracekeep.analysis.timing import critical_path
from tracekeep.analysis.wording import remarks
from tracekeep.processors.config import load_config

FINDINGS = load_config({}).findings
ID = f"{1:032x}"


def usage(tokens_in, tokens_out):
    return {"gen_ai.usage.input_tokens": tokens_in, "gen_ai.usage.output_tokens": tokens_out}


def test_wall_time_and_the_critical_path_ignore_work_done_in_parallel():
    story = story_of(
        span(CHAT, name="plan", seconds=(1, 3)),
        span(tool("get_a"), name="quick", seconds=(3, 5)),
        span(tool("get_b"), name="slow", seconds=(3, 9)),
        root(name="agent", seconds=(1, 10)),
    )
    assert story.seconds == 9
    assert {w.name: w.seconds for w in story.critical_path} == {"slow": 6, "plan": 2, "agent": 1}


def test_a_stream_that_outlasts_its_root_counts_and_later_feedback_does_not():
    story = story_of(
        root(seconds=(1, 2)),
        span(CHAT, name="stream", seconds=(1.5, 6)),
        span(
            {"tracekeep.step.kind": "evaluator", "tracekeep.feedback.score": 1}, seconds=(900, 901)
        ),
    )
    assert (story.seconds, story.critical_path[0].name) == (5, "stream")
    assert story.steps[-1].scores == {"feedback": 1}


def test_tokens_and_cost_stand_where_they_arose_and_unpriced_calls_are_named():
    story = story_of(
        span(CHAT | usage(1_000_000, 0), name="priced", seconds=(1, 2)),
        span(CHAT | usage(5, 7) | {"gen_ai.request.model": "our-own"}, name="own", seconds=(2, 3)),
        root(AGENT | usage(1_000_005, 7), seconds=(1, 4)),
    )
    assert [(line.tokens, line.cost) for line in story.steps] == [
        (None, None),
        ({"input": 1_000_000, "output": 0}, pytest.approx(0.15)),
        ({"input": 5, "output": 7}, None),
    ]
    assert story.tokens == {"input": 1_000_005, "output": 7}
    assert (story.cost, story.unpriced_models) == (pytest.approx(0.15), ["our-own"])


def test_what_is_missing_is_said_and_never_zero():
    story = story_of(span(CHAT, name="quiet", parent=7), span(tool("send_mail"), parent=7))
    assert (story.tokens, story.cost, story.outcome) == (None, None, "unfinished")
    for gap in ("root span is missing", "parent is missing for 2", "no receipt", "No tokens"):
        assert gap in " ".join(story.missing)


def test_a_finished_copy_replaces_an_open_one_and_repeats_count_once():
    call, top = processed(span(CHAT | usage(10, 1), id=2, seconds=(1, 2)), root(seconds=(1, 3)))
    marks = {"tracekeep.sampling.open": True, "tracekeep.sampling.partial_reason": "unfinished"}
    still_open = replace(top, end=top.end + 10**9, attributes=top.attributes | marks)
    assert tell(Run.of([call, still_open]), FINDINGS).outcome == "unfinished"
    for arrivals in ([call, still_open, top, call], [top, call, call, still_open]):
        story = tell(Run.of(arrivals), FINDINGS)
        assert (len(story.steps), story.seconds, story.outcome) == (2, 2, "ok")
        assert (story.tokens["input"], story.missing) == (10, [])


def test_a_failure_is_shown_where_it_arose():
    failed = {"status": 2, "events": [exception("PermissionError")]}
    story = story_of(span(tool("get_a"), name="get_a", **failed), root(**failed))
    assert [bool(line.failure) for line in story.steps] == [False, True]
    assert story.ending == "Failed at get_a: SECURITY permission_denied. Next action: handoff."


@given(
    st.lists(
        st.tuples(st.integers(0, 12), st.integers(1, 50), st.integers(-3, 30), st.integers(0, 4)),
        min_size=1,
        max_size=12,
    ),
    st.randoms(use_true_random=False),
)
def test_any_tangle_of_spans_reads_the_same_in_any_order(shapes, rng):
    kinds = [CHAT | usage(3, 1), tool("update_a"), tool("search_a"), AGENT, {}]
    spans = [
        span(
            kinds[kind],
            id=n,
            parent=parent,
            seconds=(at, max(0, at + took)),
            status=2 * (at % 4 == 0),
        )
        for n, (parent, at, took, kind) in enumerate(shapes, 1)
    ]
    spans = processed(*spans)
    run = Run.of(spans)
    assert sorted(step.span_id for step in run.steps) == sorted(each.span_id for each in spans)
    waits = sorted(interval for own in critical_path(run).values() for interval in own)
    assert all(run.start <= start < end <= run.end for start, end in waits)
    assert all(a[1] <= b[0] for a, b in pairwise(waits))
    if len(run.tops) == 1:
        assert sum(end - start for start, end in waits) == run.end - run.start
    again = Run.of(rng.sample(spans * 2, 2 * len(spans)))
    assert tell(again, FINDINGS) == tell(run, FINDINGS)
    assert summarise(again, FINDINGS) == summarise(run, FINDINGS)


ODD_VALUES = st.one_of(
    st.sampled_from(
        ["", "error", "empty", "TOOL", '"x', "[]", "tk1:withheld", "\0", b"\xff", None]
    ),
    st.sampled_from(['[{"role":"tool","content":{"type":[1]},"tool_calls":[{"function":1}]}]']),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.booleans(),
    st.tuples(st.text(max_size=2), st.integers(0, 9)),
    st.dictionaries(
        st.sampled_from(["messages", "role"]), st.just(({"role": "user"},)), max_size=1
    ),
)
READ_KEYS = sorted(
    {*keys.MARKS, *keys.INPUT, *keys.CALL_ID, *usage(0, 0), "gen_ai.evaluation.score.value"}
)


@given(
    st.lists(
        st.dictionaries(st.sampled_from(READ_KEYS), ODD_VALUES, max_size=12), min_size=3, max_size=3
    )
)
def test_values_of_any_type_under_the_keys_that_are_read_do_no_harm(odd):
    spans = [span(CHAT | odd[0]), span(tool("update_a") | odd[1]), root(AGENT | odd[2])]
    story = story_of(*spans)
    assert all(isinstance(text, str) for line in story.steps for _, text in remarks(line))
    assert json.dumps(report_of(spans, by=["model", "version"]), allow_nan=False)


def test_a_very_deep_trace_needs_no_recursion():
    chain = [span(AGENT, id=n, parent=n - 1, seconds=(n, 9000 - n)) for n in range(1, 3001)]
    assert story_of(*chain).steps[-1].depth == 2999


@pytest.mark.parametrize("capture", corpus.CAPTURES)
def test_raw_captures_are_read_without_their_content_and_as_processed_ones_are(capture):
    config, manifest = load_config({}), corpus.manifest(capture)
    told = repr(
        [tell(r, FINDINGS) for r in FileReader(config).runs(corpus.batches(*corpus.files(capture)))]
    )
    for secret in ("CANARY", *manifest["canaries"], *manifest["canary_fragments"]):
        assert secret not in told

    def facts(spans):
        return [
            (each.outcome, each.failure, each.findings, [share.row for share in each.shares])
            for each in summaries_of(spans)
        ]

    spans = corpus.records(corpus.files(capture), "traces")
    assert facts(spans) == facts(processed(*spans))


def test_show_prints_a_run_from_a_raw_file(tmp_path):
    marks = {
        "tracekeep.step.previous_state": "PLANNING",
        "tracekeep.step.state": "TOOL_RUNNING",
        "tracekeep.budget.tool_calls.remaining": 4,
        "gen_ai.tool.call.result": CANARY,
    }
    spans = [
        span(tool("update_budget", **marks), name="[red]x[/red]", status=2, status_message=CANARY),
        span(CHAT | usage(120, 25), name=f"tell {CANARY} that we said no"),
        root({"tracekeep.scenario": "a\x1b[2Jb", **AGENT}),
    ]
    file = written(tmp_path / "raw.jsonl", spans)
    done = tracekeep("show", ID[:30].upper(), file)
    assert done.returncode == 0, done.stderr
    for wanted in (
        "PLANNING → TOOL_RUNNING",
        "left: 4 tool calls",
        "write failed",
        "120/25",
        "[red]x",
    ):
        assert wanted in done.stdout
    assert "\x1b" not in done.stdout
    assert CANARY not in done.stdout + json.dumps(json_from("show", ID, file))


@pytest.mark.parametrize(
    ("trace_id", "cause"),
    [("xyz", "32 hex digits"), ("abcd", "no trace abcd"), ("0000", "several")],
)
def test_show_names_what_is_wrong_with_an_id(trace_id, cause, tmp_path):
    done = tracekeep("show", trace_id, written(tmp_path / "a.jsonl", [root(), root(trace=2)]))
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr


@pytest.mark.parametrize("arguments", [("show", ID), ("report",), ("export",)])
def test_files_are_read_without_the_extras(arguments, tmp_path):
    program = """
        import sys
        sys.modules.update(dict.fromkeys(["sqlalchemy", "alembic", "cryptography", "flask"]))
        from tracekeep.cli.main import main
        main()
    """
    file = written(tmp_path / "a.jsonl", [root(status=2)])
    assert "STATE" in python(program, *arguments, file).stdout
