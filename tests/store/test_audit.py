import pytest
from sqlalchemy import text

from support.commands import tracekeep
from tracekeep.agent import run
from tracekeep.store import Store, audit
from tracekeep.store.errors import StoreError

ENTRIES, HEAD = "tracekeep_audit", "tracekeep_audit_head"
COLUMNS = "at, action, subject, run_id, trace_id, actor_digest, sealed_details, mac"


@pytest.fixture
def trail(store, monkeypatch):
    monkeypatch.setattr(audit, "_PAGE", 2)
    for number in range(5):
        store.audit.record("note", f"subject-{number}", "ops", run_id="run-1", number=number)
    return store


def tamper(store, *statements):
    """As the database's owner could: past the triggers."""
    triggers = (
        ["no_update", "no_delete"] if store.database.is_sqlite else [f"no_change ON {ENTRIES}"]
    )
    with store.database.writing() as connection:
        for statement in [f"DROP TRIGGER IF EXISTS {ENTRIES}_{each}" for each in triggers]:
            connection.execute(text(statement))
        for statement in statements:
            connection.execute(text(statement))


def test_a_whole_trail_verifies_and_can_be_read(trail):
    assert trail.audit.verify()[::2] == (5, None)
    assert [each.details["number"] for each in trail.audit.list(before=4, limit=2)] == [2, 1]
    assert len(trail.audit.list(actor="ops", run_id="run-1")) == 5
    assert trail.audit.list(actor="nobody") == []


@pytest.mark.parametrize("statement", [f"UPDATE {ENTRIES} SET at = 0", f"DELETE FROM {ENTRIES}"])
def test_the_database_refuses_changes(trail, statement):
    with pytest.raises(StoreError), trail.database.writing() as connection:
        connection.execute(text(statement))
    assert trail.audit.verify().problem is None


@pytest.mark.parametrize("column", COLUMNS.split(", "))
def test_an_edit_of_any_column_is_found(trail, column):
    neighbours = f"(SELECT {column} FROM {ENTRIES} WHERE number = 2)"
    value = neighbours if column in ("at", "sealed_details", "mac") else "'edited'"
    tamper(trail, f"UPDATE {ENTRIES} SET {column} = {value} WHERE number = 3")
    found = trail.audit.verify()
    assert (found.entries, found.problem[:19]) == (2, "entry 3 was changed")


@pytest.mark.parametrize(
    ("statements", "problem"),
    [
        ([f"DELETE FROM {ENTRIES} WHERE number = 1"], "entry 1 is missing"),
        ([f"DELETE FROM {ENTRIES} WHERE number = 3"], "entry 3 is missing"),
        ([f"DELETE FROM {ENTRIES} WHERE number = 5"], "entries after 4 were removed"),
        ([f"DELETE FROM {ENTRIES}"], "entries after 0 were removed"),
        ([f"DELETE FROM {HEAD}"], "head was changed"),
        ([f"UPDATE {HEAD} SET number = 3"], "head was changed"),
        ([f"INSERT INTO {ENTRIES} SELECT 6, {COLUMNS} FROM {ENTRIES} LIMIT 1"], "entry 6 was"),
    ],
)
def test_a_removal_or_a_forgery_is_found(trail, statements, problem):
    tamper(trail, *statements)
    assert problem in trail.audit.verify().problem


def test_cutting_off_the_end_is_found_even_after_new_entries(trail):
    tamper(
        trail,
        f"DELETE FROM {ENTRIES} WHERE number = 5",
        f"UPDATE {HEAD} SET number = 4, link = (SELECT mac FROM {ENTRIES} WHERE number = 4)",
    )
    assert "after 4 were removed" in trail.audit.verify().problem
    trail.audit.record("note", "later", "ops")
    assert "just before it were removed" in trail.audit.verify().problem


def test_a_trail_begun_again_is_found_by_its_anchor_or_its_tickets(trail):
    anchor = trail.audit.verify().anchor
    begin_again = (f"DELETE FROM {ENTRIES}", f"UPDATE {HEAD} SET number = 0, link = ''")
    trail.audit.record("note", "later", "ops")
    assert trail.audit.verify(anchor).problem is None
    tamper(trail, *begin_again)
    assert "another copy" in trail.audit.verify(anchor).problem
    with run("r") as task:
        ticket = task.hand_off("NEEDS_APPROVAL")
    tamper(trail, *begin_again)
    assert f"{ticket.id} has no entry" in trail.audit.verify().problem


def test_the_command_exits_by_what_it_finds():
    with Store() as store:
        store.audit.record("note", "subject", "ops")
        whole = tracekeep("audit", "verify")
        tamper(store, f"UPDATE {ENTRIES} SET subject = 'other'")
    broken = tracekeep("audit", "verify")
    assert (whole.returncode, broken.returncode) == (0, 1)
    assert "is whole: 1 entries" in whole.stdout
    assert broken.stderr.startswith("tracekeep: the audit trail is broken: entry 1 was changed")
