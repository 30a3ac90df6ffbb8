import json
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.core import digest
from tracekeep.agent import Budget, resume, run
from tracekeep.cli.main import main
from tracekeep.processors import TracekeepProcessor
from tracekeep.store.values import system_user

HOSTILE = "\x1b[2J[bold]x[/nothing]"


@pytest.fixture
def cli(monkeypatch, capsys):
    """Returns what a command printed, or else its error."""
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["tracekeep", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr().out
        return ended.value.code or printed

    return call


def paused(reason="why"):
    with run("r", budget=Budget(tool_calls=3)) as task:
        task.checkpoint("start", 1)
        with task.write("pay", target=reason) as write:
            write.fail(TimeoutError(reason))
        return task.hand_off("NEEDS_OPERATOR", reason, snapshot={"why": reason})


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["approve"], {"action": "approve", "by": system_user()}),
        (
            ["reject", "--by", "lead", "--note", "no"],
            {"action": "reject", "by": "lead", "note": "no"},
        ),
        (["supply", "a=1=2", "b:=[3]"], {"parameters": {"a": "1=2", "b": [3]}}),
        (["switch-tool", "backup"], {"action": "switch_tool", "tool": "backup"}),
        (["rollback"], {"action": "rollback", "checkpoint": "start"}),
        (["abort"], {"action": "abort"}),
    ],
)
def test_each_decision_reaches_the_resumed_run(cli, arguments, expected):
    ticket = paused()
    assert cli("handoffs", arguments[0], ticket.id, *arguments[1:]).startswith(f"{ticket.id}: ")
    assert "decided already" in cli("handoffs", "approve", ticket.id)
    with resume(ticket.token) as task:
        assert {name: getattr(task.decision, name) for name in expected} == expected
    assert cli("handoffs", "list", "--json") == "[]\n"
    assert ticket.id in cli("handoffs", "list", "--all")


def test_evidence_is_shown_and_stays_text(cli):
    ticket = paused(HOSTILE)
    shown = cli("handoffs", "show", ticket.id)
    for fact in ("TOOL timeout", "2 tool calls", "start", "unknown", "[bold]x[/nothing]"):
        assert fact in shown
    listed = json.loads(cli("handoffs", "list", "--json"))
    assert [(each["id"], each["reason"]) for each in listed] == [(ticket.id, HOSTILE)]
    whole = json.loads(cli("handoffs", "show", ticket.id, "--json"))
    assert whole["evidence"]["snapshot"] == {"why": HOSTILE}
    cli("handoffs", "approve", ticket.id, "--by", HOSTILE, "--note", HOSTILE)
    for command in (["handoffs", "list"], ["audit", "list"], ["audit", "writes"]):
        printed = cli(*command)
        assert "[/nothing]" in printed
        assert "\x1b" not in printed + shown


def test_an_operator_recovers_from_a_dead_resumer(cli):
    ticket = paused()
    cli("handoffs", "approve", ticket.id)
    with run("around"):  # takes the contexts that the resumer never leaves
        begun = resume(ticket.token).__enter__().write("refund").__enter__().write_id
    assert "pid" in cli("handoffs", "show", ticket.id)
    assert begun in cli("handoffs", "release", ticket.id)
    assert begun in cli("audit", "writes", "--outcome", "unknown")
    assert cli("audit", "settle", begun, "failed", "--reason", "not paid") == f"{begun}: failed\n"
    with resume(cli("handoffs", "reissue", ticket.id)) as task, task.write("refund"):
        pass
    entries = json.loads(cli("audit", "list", "--actor", system_user(), "--json"))
    actions = [each["action"] for each in entries]
    assert actions == ["handoff.decided", "handoff.released", "write.settled", "handoff.reissued"]


def test_the_vault_from_init_to_erasure(cli, tmp_path, monkeypatch):
    key, config = tmp_path / "reading.key", tmp_path / "tracekeep.yaml"
    config.write_text(cli("vault", "init", key))
    assert key.stat().st_mode & 0o777 == 0o600
    assert "File exists" in cli("vault", "init", key)
    monkeypatch.setenv("TRACEKEEP_CONFIG", str(config))
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(TracekeepProcessor(InMemorySpanExporter()))
    with run("r", input="the prompt", session="s-1", tracer_provider=provider) as task:
        task.fail("stale")
    provider.shutdown()
    reveal = ("reveal", digest("the prompt"), "--reason", "an incident")
    assert "needs the vault's reading key" in cli(*reveal)
    assert cli(*reveal[:2], "--key-file", key) == 2
    assert cli(*reveal, "--key-file", key) == "the prompt"
    assert "holds 1 originals" in cli("vault", "status")
    assert cli("vault", "purge").startswith("Removed 0")
    assert cli("vault", "erase", "--session", "s-1", "--reason", "asked").startswith("Erased 1")
    assert "no such original" in cli(*reveal, "--key-file", key)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("handoffs approve ticket-none", "there is no ticket ticket-none"),
        ("handoffs supply ticket-none amount", "NAME=TEXT"),
        ("handoffs supply ticket-none amount:=five", "amount is not valid JSON"),
        ("audit settle write-none failed --reason x", "there is no write"),
        ("reveal tk1:abc --reason x", "a whole digest"),
        ("vault erase --reason x", "exactly one trace, session or user"),
        ("vault erase --trace xyz --reason x", "32 hexadecimal digits"),
    ],
)
def test_bad_input_gets_one_line(cli, arguments, cause):
    (line,) = cli(*arguments.split()).splitlines()
    assert line.startswith("tracekeep: ")
    assert cause in line
