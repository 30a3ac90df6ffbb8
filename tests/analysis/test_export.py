"""The evaluation set."""

import json

import pytest

from analysis.reading import written
from analysis.traffic import traffic
from support.commands import tracekeep
from tracekeep.store import Store


@pytest.fixture
def runs(tmp_path):
    spans, truths = traffic(30, failure_rate=0.4)
    return written(tmp_path / "raw.jsonl", spans), [truth for truth in truths if truth.failed]


def exported(*arguments):
    done = tracekeep("export", *arguments)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_failures_are_exported_with_their_versions_and_without_content(runs):
    file, failed = runs
    cases = exported(file)
    assert [(c["scenario"], c["versions"]["prompt"]) for c in cases] == [
        (t.scenario, t.version) for t in failed
    ]
    assert cases[0]["input"][0]["parts"][0]["content"].startswith("tk1:")
    assert "CANARY" not in str(cases)

    chosen = exported(file, "--type", "tool", "--where", "version=v7", "--limit", 2)
    matching = [c for c in cases if c["failures"][0]["type"] == "TOOL" and c["version"] == "v7"]
    assert len(matching) > 2
    assert chosen == matching[-2:]


def test_originals_come_only_from_the_vault_and_each_is_audited(runs, tmp_path):
    config, key, out = tmp_path / "config.yaml", tmp_path / "reading.key", tmp_path / "set.jsonl"
    config.write_text(tracekeep("vault", "init", key).stdout + "store: {traces: true}")
    reveal = ("export", "--limit", 1, "--reveal", "tuning v9", "--out", out, "--config", config)
    assert "vault lacks" in tracekeep(*reveal, runs[0], "--key-file", key).stderr
    assert "CANARY" not in out.read_text()

    assert tracekeep("replay", runs[0], "--config", config).returncode == 0
    earlier = out.read_text()
    assert tracekeep(*reveal).returncode == 1  # no reading key
    assert out.read_text() == earlier

    assert tracekeep(*reveal, "--key-file", key).returncode == 0
    case = json.loads(out.read_text())
    assert case["input"][0]["parts"][0]["content"].startswith("CANARY")
    assert out.stat().st_mode & 0o077 == 0
    with Store(config) as store:
        entries = store.audit.list(action="vault.revealed")
    assert {entry.details["reason"] for entry in entries} == {"tuning v9"}
    assert all(entry.subject in earlier for entry in entries)
    assert len(entries) == len({part for part in earlier.split('"') if part.startswith("tk1:")})
