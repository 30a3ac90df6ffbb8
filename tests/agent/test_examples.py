import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from support.commands import python, tracekeep
from tracekeep.cli.demo_agent import Agent, Case, Twist
from tracekeep.exporters.json_reading import read_json

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def _nothing_phones_home(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


def example(name, *arguments, stdin=None):
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def spans_in(file):
    return [s for line in file.read_bytes().splitlines() for s in read_json(line)["traces"]]


def test_the_account_agent_goes_wrong_in_distinguishable_ways(store):
    printed = example("account_diagnosis.py")
    assert re.findall(r"(\w+) failed in \w+: (.*)", printed) == [
        ("right_date", "MODEL evaluation_failed, next repair"),
        ("query_metrics", "DATA wrong_account, next abort"),
        ("query_metrics", "SECURITY permission_denied, next handoff"),
        ("update_budget", "TOOL timeout, next handoff"),
    ]
    assert "outcome is unknown" in printed
    assert [each.id for each in store.handoffs.list()] == re.findall(r"ticket-\w+", printed)


def test_the_policy_drives_tenacity():
    assert example("retries.py").splitlines() == [
        "attempt 1: MODEL malformed_output, so repair",
        "attempt 1: TOOL unavailable, so retry",
        "attempt 2: TOOL unavailable, so retry",
        "{'account': 42, 'spend': 200}",
        "not retried: permission_denied, so handoff",
    ]


def test_a_langgraph_interrupt_is_resumed_in_a_new_process(store):
    ticket_id, token = example("langgraph_handoff.py", "start").split()
    ticket = store.handoffs.get(ticket_id)
    assert (ticket.reason, ticket.failure) == ("Raise the budget of account 42 to 500?", None)
    assert tracekeep("handoffs", "supply", ticket_id, "amount:=300").returncode == 0
    resumed = example("langgraph_handoff.py", "resume", stdin=token)
    assert resumed == "budget 300, confirmed; 3 tool calls left\n"
    assert store.handoffs.get(ticket_id).status == "done"


@pytest.mark.parametrize("twist", [Twist.PERMISSION, Twist.RAISE_BUDGET, Twist.WRITE_TIMEOUT])
def test_the_demo_agent_goes_on_after_any_decision(app, store, twist):
    agent = Agent(app.provider)
    more = {"supply": {"parameters": {"daily_budget": 300}}, "switch_tool": {"tool": "other"}}
    for action in ("approve", "reject", "supply", "switch_tool", "rollback", "abort"):
        ticket = agent.play(Case(1, twist)).ticket
        assert agent.resume_decided() == []
        store.handoffs.decide(ticket.id, action, by="ops", **more.get(action, {}))
        (result,) = agent.resume_decided()
        assert (result.ending == "stopped by a person") == (action in ("reject", "abort"))
        assert result.ending != "stopped with partial results"
        assert store.handoffs.get(ticket.id).status == "done"


def test_the_demo_keeps_what_matters_and_leaves_only_a_key(tmp_path):
    out, elsewhere = tmp_path / "kept.jsonl", tmp_path / "elsewhere.jsonl"
    (tmp_path / "c.yaml").write_text(f"exporters: {{file: {elsewhere}}}")
    done = tracekeep("demo", "--out", out, env={"TRACEKEEP_CONFIG": str(tmp_path / "c.yaml")})
    assert (done.returncode, done.stderr) == (0, "")
    spans = spans_in(out)
    said = [span.attributes for span in spans]
    assert {each.get("tracekeep.failure.type") for each in said} == {
        *(None, "MODEL", "TOOL", "DATA", "SECURITY", "BUDGET")
    }
    outcomes = Counter(each.get("tracekeep.write.outcome") for each in said)
    assert (outcomes["confirmed"], outcomes["unknown"]) == (1, 1)
    assert f"Spans: {len(spans):,} kept of" in done.stdout
    assert "entries, verified" in done.stdout
    before, after = done.stdout.split("One span, after")
    assert "@example.com" in before
    assert "example.com" not in after + out.read_text()
    assert not elsewhere.exists()
    assert not (tmp_path / "home/tracekeep.db").exists()


def test_the_demo_sends_to_the_exporters_of_a_named_config(tmp_path):
    sent = tmp_path / "sent.jsonl"
    config = {"exporters": {"file": str(sent)}, "sampling": {"routine_rate": 1}}
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    assert tracekeep("demo", "--runs", 30, "--config", tmp_path / "c.yaml").returncode == 0
    roots = [span.attributes for span in spans_in(sent) if not span.parent_id]
    assert len({each["tracekeep.run.id"] for each in roots}) == 30
    assert {each["tracekeep.version.prompt"] for each in roots} == {"v7", "v8"}
    assert len({each["tracekeep.scenario"] for each in roots}) == 3


def test_the_demo_works_on_the_base_install_and_opens_no_connection():
    done = python("""
        import sys
        sys.modules.update(sqlalchemy=None, alembic=None, cryptography=None)
        sys.addaudithook(lambda event, _: event == "socket.connect" and print("connected"))
        sys.argv = ["tracekeep", "demo", "--runs", "20"]
        from tracekeep.cli.main import main
        main()
    """)
    assert "handoffs and writes were left out" in done.stdout
    assert "wrong_account" in done.stdout
    assert "connected" not in done.stdout
