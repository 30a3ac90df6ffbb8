import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tracekeep.store import Store


def outcome_of(*scenario):
    command = [sys.executable, Path(__file__).with_name("processes.py"), *scenario]
    done = subprocess.run(command, capture_output=True, text=True, timeout=170)
    assert (done.returncode, done.stderr) == (0, "")
    with Store() as store:
        assert store.audit.verify().problem is None
    return json.loads(done.stdout)


def test_of_racing_deciders_and_resumers_exactly_one_wins(configure):
    raced = outcome_of("racing")
    assert raced["opened"] == ["opened"] * 12
    for each in raced["rounds"]:
        (winner,) = set(each["deciders"]) - {"TicketStatusError"}
        assert winner.startswith("racer")
        for results in each.values():
            assert Counter(results) == {winner: 1, "TicketStatusError": 11}
    with Store() as store:
        assert len(store.writes.list()) == len(store.audit.list(action="handoff.decided")) == 3


def test_sigkill_during_a_handoff_leaves_a_whole_ticket_or_none(configure, tmp_path):
    reports = outcome_of("killing_the_first_run", tmp_path)
    seen = {(each["was_told"], json.dumps(each["snapshots"])) for each in reports}
    whole = '[{"account": 42}]'
    assert seen == {(False, "[]"), (False, whole), (True, whole)}


def test_sigkill_of_a_resumer_loses_no_ticket_and_repeats_no_write(configure, tmp_path):
    reports = outcome_of("killing_the_resumer", tmp_path)
    assert len(reports) > 50
    assert {
        (r["status"], *r["outcomes"], r["paid_before"], r["second_try"], r["paid"]) for r in reports
    } == {
        ("decided", 0, "paid", 1),
        ("claimed", 0, "paid", 1),
        ("claimed", "unknown", 0, "RepeatedWriteError", 0),
        ("claimed", "unknown", 1, "RepeatedWriteError", 1),
        ("claimed", "confirmed", 1, "RepeatedWriteError", 1),
        ("done", "confirmed", 1, "TicketStatusError", 1),
    }


def test_sigkill_during_the_first_migration_harms_nothing(configure, tmp_path):
    assert outcome_of("killing_the_migration", tmp_path) >= 5
