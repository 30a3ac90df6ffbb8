import json

import pytest

from support import corpus
from support.backend import Backend
from support.commands import tracekeep
from support.core import CHAT, digest, root, span
from tracekeep.exporters.json_writing import write_json

CAPTURE = corpus.files("openlit")


def test_replay_says_what_was_kept_and_why(tmp_path):
    done = tracekeep("replay", *CAPTURE, "--out", tmp_path / "out.jsonl")
    assert done.returncode == 0
    for expected in ("failure", "write", "gen_ai.input.messages", "% saved"):
        assert expected in done.stdout
    assert "CANARY" not in done.stdout + (tmp_path / "out.jsonl").read_text()


def test_replay_sends_to_the_config_s_exporters(tmp_path):
    with Backend("grpc") as backend:
        config = {"sampling": {"routine_rate": 1}, "exporters": [backend.exporter]}
        (tmp_path / "c.yaml").write_text(json.dumps(config))
        assert (
            tracekeep(
                "replay", *CAPTURE, env={"TRACEKEEP_CONFIG": str(tmp_path / "c.yaml")}
            ).returncode
            == 0
        )
    assert len(backend.spans) == len(corpus.records(CAPTURE, "traces"))
    assert len(backend.logs) == len(corpus.records(CAPTURE, "logs"))


def test_replay_goes_by_the_spans_own_time(tmp_path):
    low = "ot=rv:00000000000001"
    lines = [
        *(root(trace=trace, trace_state=low) for trace in (1, 2)),
        span(CHAT, trace=1, status=2, seconds=(1, 5)),
        span(CHAT, trace=2, status=2, seconds=(1, 500)),
    ]
    (tmp_path / "in.jsonl").write_bytes(b"\n".join(write_json([each]) for each in lines))
    (tmp_path / "out.jsonl").write_text(
        tracekeep("replay", tmp_path / "in.jsonl", "--out", "-").stdout
    )
    out = corpus.records([tmp_path / "out.jsonl"], "traces")
    assert [(s.trace_id[-1], "tracekeep.sampling.partial" in s.attributes) for s in out] == [
        (1, False),
        (1, False),
        (2, True),
    ]


def test_replay_names_a_bad_line_keeps_the_rest_and_fails(tmp_path):
    (tmp_path / "in.jsonl").write_bytes(b"\nnonsense\n" + write_json([root(status=2)]))
    done = tracekeep("replay", tmp_path / "in.jsonl", "--out", tmp_path / "out.jsonl")
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "in.jsonl:2: " in done.stderr
    assert len(corpus.records([tmp_path / "out.jsonl"], "traces")) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("replay {0}/none", "no such file"),
        ("replay {0}", "is a folder"),
        ("replay {0}/c.yaml --out {0}/c.yaml", "would be overwritten"),
        ("replay {0}/c.yaml --out {0}/none/out", "No such file"),
        ("check {0}/c.yaml", "c.yaml:1: wrtes: unknown setting; did you mean 'writes'?"),
        ("check {0}/none", "No such file"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause, tmp_path):
    (tmp_path / "c.yaml").write_text("wrtes: {}")
    done = tracekeep(*arguments.format(tmp_path).split())
    assert done.returncode == 1
    assert cause in done.stderr
    assert done.stderr.count("\n") == 1


def test_check_shows_defaults_masks_secrets_and_its_output_loads(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "exporters: [{endpoint: 'http://h', headers: {a: hunter2}}]\n"
        "sampling: {rules: [{name: a, rate: 1, when: {not: {duration: '> 1m'}, service: [x]}}]}"
    )
    shown = tracekeep("check", tmp_path / "c.yaml").stdout
    assert "routine_rate: 0.05" in shown
    assert "hunter2" not in shown
    (tmp_path / "c.yaml").write_text(shown)
    assert tracekeep("check", tmp_path / "c.yaml").stdout == shown


def test_digest_matches_what_redaction_writes():
    assert tracekeep("digest", "héllo").stdout == digest("héllo") + "\n"
    assert tracekeep("digest", stdin='{"b": 1, "a": 2}\n').stdout == digest({"a": 2, "b": 1}) + "\n"
