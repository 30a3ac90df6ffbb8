"""Reports over many runs: weights, groups, comparisons and formats."""

import csv
import io
import json
import random
import tracemalloc

import pytest
from msgspec.structs import replace

from analysis.reading import json_from, report_of, written
from analysis.traffic import play, traffic
from support import corpus
from support.commands import tracekeep
from support.core import AGENT, CHAT, Run, processed, root, span, tool, weight_of
from tracekeep.analysis.comparison import Comparison
from tracekeep.analysis.files import FileReader
from tracekeep.analysis.report import build_report
from tracekeep.analysis.selection import Selection, parse_time
from tracekeep.analysis.summary import summarise
from tracekeep.exporters.files import Batch
from tracekeep.processors.config import load_config

USAGE = CHAT | {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}


def sampled(spans, **sampling):
    return Run({"sampling": sampling}).send(*spans).close()


@pytest.mark.parametrize("capture", corpus.CAPTURES)
def test_tokens_are_right_on_every_capture(capture):
    spans, labels = (
        corpus.records(corpus.files(capture), "traces"),
        corpus.manifest(capture)["traces"],
    )
    # The mock model's tool-calling turn takes 120 tokens in and its answer 180.
    # ADK, through LiteLLM, itself adds the reasoning tokens to the output again.
    expected = (0, 0) if "mcp" in capture else (300, 81 if capture == "google-adk" else 65)
    ok = [each for each in spans if labels[each.trace_id.hex()]["scenario"] == "ok"]
    for given in (ok, processed(*ok)):
        assert tuple(report_of(given)["tokens"].values()) == expected
    run = Run({"sampling": {"routine_rate": 1}})
    tokens = report_of(run.send(*spans).close())["tokens"]
    assert tokens == {side: run.totals.value("tracekeep.tokens", type=side) for side in tokens}


def test_with_everything_kept_the_figures_are_the_truth():
    spans, truths = traffic(100, failure_rate=0.2)
    report = report_of(processed(*spans))
    assert report["traces"] == report["estimated_traces"] == 100
    assert report["failure_rate_interval"] == pytest.approx(
        [sum(t.failed for t in truths) / 100] * 2
    )
    assert report["tokens"]["input"] == sum(truth.input_tokens for truth in truths)
    assert report["latency"]["p95"] == pytest.approx(
        sorted(t.seconds for t in truths)[94], rel=0.006
    )
    assert report["scores"]["helpfulness"]["mean"] == pytest.approx(
        sum(t.score for t in truths) / 100
    )
    assert report["notes"] == []


def test_a_sample_is_weighted_and_failures_are_not():
    spans, truths = traffic(400, failure_rate=0.1)
    kept = sampled(spans, routine_rate=0.25)
    report, failures = report_of(kept), sum(truth.failed for truth in truths)
    estimate = sum(weight_of(each.trace_state) for each in kept if not each.parent_id)
    assert (report["estimated_traces"], report["failures"]) == (estimate, failures)
    assert report["failure_rate"] == pytest.approx(failures / estimate)
    assert report["estimated_traces_interval"][0] < 400 < report["estimated_traces_interval"][1]
    assert report["coverage"]["traces_by_rule"] == {
        "routine": (estimate - failures) / 4,
        "failure": failures,
    }


def test_traces_count_by_the_root_failures_by_their_span_and_tokens_by_their_own():
    run = Run({"sampling": {"routine_rate": 0.5}})
    run.send(*(s for n in range(1, 41) for s in (span(USAGE, trace=n), root(trace=n)))).wait(60)
    roots = len(run.out) // 2
    report = report_of(run.send(*(span(USAGE, trace=n, status=2) for n in range(1, 41))).close())
    assert 0 < roots < 40
    assert (report["traces"], report["estimated_traces"]) == (40, 2 * roots)
    assert (report["failures"], report["tokens"]["input"]) == (40, 100 * (2 * roots + 40))


def test_a_file_that_was_never_sampled_counts_each_trace_once_and_says_so():
    report = report_of(traffic(5)[0])
    assert report["estimated_traces"] == 5
    assert "no sampling weight" in report["notes"][0]


@pytest.mark.parametrize("case", ["stripped", "mixed", "rate zero", "rule at zero"])
def test_what_cannot_be_estimated_is_not(case):
    spans, _ = traffic(40, failure_rate=0.3)
    dropping = {
        "rules": [
            {"name": "old", "when": {"attributes": {"tracekeep.version.prompt": "v7"}}, "rate": 0}
        ]
    }
    given, config = {
        "stripped": ([replace(s, trace_state="") for s in sampled(spans, routine_rate=0.5)], {}),
        "mixed": (sampled(spans, routine_rate=0.5) + traffic(3, seed=1)[0], {}),
        "rate zero": (sampled(spans, routine_rate=0), {}),
        "rule at zero": (sampled(spans, routine_rate=1, **dropping), {"sampling": dropping}),
    }[case]
    report = report_of(given, config, by=["version"])
    for figures in (report, *report["groups"]):
        assert figures["estimated_traces"] is figures["failure_rate"] is figures["cost"] is None
        assert figures["tokens"] == {"input": None, "output": None}
        assert figures["seen"]["input_tokens"] > 0
    assert "can't be estimated" in report["notes"][0]


def test_missing_usage_and_prices_are_missing_not_zero():
    assert report_of([span(CHAT), root()])["tokens"] == {"input": None, "output": None}
    report = report_of([span(USAGE | {"gen_ai.request.model": "our-own"}), root()])
    assert (report["cost"], report["coverage"]["unpriced_models"]) == (None, ["our-own"])


@pytest.mark.parametrize(
    "by", [["environment"], ["scenario", "version"], ["model"], ["hour", "model"], ["week"]]
)
def test_groups_add_up_to_the_whole(by):
    report = report_of(
        sampled(traffic(80, seconds=30 * 86400, failure_rate=0.2)[0], routine_rate=0.5), by=by
    )
    groups = report["groups"]
    assert len(groups) > 1
    assert all(list(group["group"]) == by for group in groups)
    assert sum(group["tokens"]["input"] for group in groups) == report["tokens"]["input"]
    assert sum(group["cost"] for group in groups) == pytest.approx(report["cost"])


def test_a_group_of_failures_alone_allows_for_routine_runs_that_were_not_drawn():
    rare = root(AGENT | {"tracekeep.scenario": "rare"}, status=2, seconds=(1, 2))
    report = report_of(sampled([*traffic(60)[0], rare], routine_rate=0.1), by=["scenario"])
    (group,) = [each for each in report["groups"] if each["group"] == {"scenario": "rare"}]
    assert (group["failures_interval"], group["failure_rate"]) == ([1, 1], 1)
    assert group["failure_rate_interval"][0] < 0.05
    assert group["latency"]["mean_interval"] == [None, None]


def test_by_tool_the_unit_is_a_call():
    calls = [span(tool("get_a"), seconds=(1, 3), status=2 * (n == 0)) for n in range(4)]
    (group,) = report_of([*calls, root(seconds=(1, 9))], by=["tool"])["groups"]
    assert (group["traces"], group["calls"], group["failure_rate"]) == (1, 4, 0.25)
    assert (group["latency"]["mean"], group["cost"]) == (2, None)


def test_a_selection_goes_by_labels_and_time():
    spans, truths = traffic(40, start=1_800_000_000, seconds=40 * 60)
    chosen = Selection(
        {"version": "v8"}, parse_time("2027-01-15T08:10"), parse_time("2027-01-15T09:30+01:00")
    )
    assert report_of(spans, selection=chosen)["traces"] == sum(
        t.version == "v8" for t in truths[10:30]
    )


def versions(*cells):
    """Each cell is a version, a scenario, how many runs, and how many of them fail."""
    labelled = [
        (AGENT | {"tracekeep.version.prompt": version, "tracekeep.scenario": scenario}, n < failing)
        for version, scenario, runs, failing in cells
        for n in range(runs)
    ]
    spans = [
        root(labels, trace=n, status=2 * fails) for n, (labels, fails) in enumerate(labelled, 1)
    ]
    return report_of(spans, comparison=Comparison("version", "v1", "v2"))["comparison"]


def test_a_comparison_tells_a_real_change_from_chance():
    worse = versions(("v1", "a", 200, 10), ("v2", "a", 200, 40))
    assert worse["measures"]["failure_rate"]["difference"] == pytest.approx(0.15)
    assert (worse["measures"]["failure_rate"]["change"], worse["warnings"]) == ("higher", [])
    few = versions(("v1", "a", 10, 1), ("v2", "a", 10, 2))
    assert few["measures"]["failure_rate"]["change"] == "unclear"


def test_a_comparison_warns_when_only_the_mix_changed():
    compared = versions(
        ("v1", "easy", 180, 0),
        ("v1", "hard", 20, 10),
        ("v2", "easy", 40, 0),
        ("v2", "hard", 160, 80),
    )
    assert compared["measures"]["failure_rate"]["change"] == "higher"
    assert compared["measures"]["failure_rate_at_equal_mix"]["difference"] == pytest.approx(0)
    assert "mix of scenarios differs by 70%" in compared["warnings"][0]


def test_files_stream_in_constant_memory_and_in_any_order():
    config = load_config({})

    def batches(count):
        # Each trace's root comes long after its other spans.
        for part in (slice(-1), slice(-1, None)):
            rng = random.Random(1)
            for _ in range(count // 20):
                yield Batch(
                    "traces", [s for _ in range(20) for s in play(rng, 10**18, turns=0)[0][part]]
                )

    def peak(count):
        tracemalloc.start()
        runs = (summarise(run, config.findings) for run in FileReader(config).runs(batches(count)))
        report = build_report(runs)
        _, highest = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert (report["traces"], report["coverage"]["partial_traces"]) == (count, 0)
        return highest

    report_of(traffic(20)[0])  # fills the caches
    # The histogram fills up. Holding on to summaries would take kilobytes each.
    assert peak(1600) - peak(400) < 1200 * 150


def test_the_command_gives_the_same_figures_in_each_format(tmp_path):
    spans = [
        *sampled(traffic(60, failure_rate=0.2)[0], routine_rate=0.5),
        *processed(root(tool("send_mail"))),
    ]
    file = written(tmp_path / "kept.jsonl.gz", spans)
    report = json_from("report", file, file)
    assert report["tokens"] == report_of(spans)["tokens"]
    assert [(each["kind"], each["trace_id"]) for each in report["findings"]] == [
        ("unverified_write", f"{1:032x}")
    ]
    (row,) = csv.DictReader(io.StringIO(tracekeep("report", file, "--csv").stdout))
    assert [float(row[f"tokens.input_{end}"]) for end in ("low", "high")] == report[
        "tokens_interval"
    ]["input"]
    tables = tracekeep("report", file, "--by", "scenario,version", "--compare", "v7", "v8").stdout
    for wanted in (f"{report['tokens']['input']:,}", "By scenario and version", "v8 against v7"):
        assert wanted in tables


def test_trace_text_stays_text_in_csv(tmp_path):
    names = ["=1+1", " @SUM(A1)", "-2", 'a,"b"\r\n=c']
    spans = [root(AGENT | {"tracekeep.scenario": name}, trace=n) for n, name in enumerate(names, 1)]
    done = tracekeep("report", written(tmp_path / "a.jsonl", spans), "--by", "scenario", "--csv")
    cells = [row["scenario"] for row in csv.DictReader(io.StringIO(done.stdout))]
    assert cells == ["' @SUM(A1)", "'-2", "'=1+1", 'a,"b"\ufffd\ufffd=c']


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--by", "colour"), "cannot group by 'colour'"),
        (("--by", "model,tool"), "either model or tool"),
        (("--since", "soon"), "not a time"),
        (("--where", "tenant=1"), "not a label"),
        (("--compare", "v7", "v9"), "no trace has the version 'v9'; found v7, v8"),
        (("absent.jsonl",), "no such file"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause, tmp_path):
    done = tracekeep("report", written(tmp_path / "a.jsonl", traffic(8)[0]), *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr


def test_a_bad_line_is_named_and_the_rest_is_reported(tmp_path):
    file = written(tmp_path / "a.jsonl", traffic(3)[0])
    file.write_bytes(b"{oops\n" + file.read_bytes())
    done = tracekeep("report", file, "--json")
    assert (done.returncode, json.loads(done.stdout)["traces"]) == (1, 3)
    assert "a.jsonl:1" in done.stderr
