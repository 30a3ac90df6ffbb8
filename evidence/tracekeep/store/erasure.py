"""Erases what is stored about a trace, a session or a user."""

import re
import time
from typing import NamedTuple

from sqlalchemy import select, update

from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.redaction.screening import Screen
from tracekeep.store import audit, tables, vault
from tracekeep.store.database import Database
from tracekeep.store.keyring import Keyring
from tracekeep.store.records import OPEN
from tracekeep.store.ticket_rows import BRIEF, TicketRows
from tracekeep.store.values import required_text


class Erased(NamedTuple):
    traces: int
    originals: int
    tickets: int
    writes: int


def erase(
    database: Database,
    keyring: Keyring,
    trail: audit.Audit,
    kind: str,
    value: str,
    by: str,
    reason: str,
) -> Erased:
    required_text(reason, "the reason")
    forms = _stored_forms(database, keyring, kind, required_text(value, f"the {kind}"))
    owners = [f"{kind}:{form}" for form in forms]
    column = "trace_id" if kind == "trace" else f"{kind}_digest"
    tickets, writes, rows = tables.tickets, tables.writes, TicketRows(keyring, trail)
    with database.writing(audit.LOCK, vault.LOCK) as connection:
        owned = select(tables.owners.c.trace_id).where(tables.owners.c.owner.in_(owners))
        removed = vault.remove_traces(
            connection, forms if kind == "trace" else set(connection.scalars(owned))
        )
        their_tickets = tickets.c[column].in_(forms)
        still_open = BRIEF.where(their_tickets, tickets.c.status.in_(map(str, OPEN)))
        for row in connection.execute(still_open).all():
            rows.move(connection, row, "closed", by, note="erased")
        emptied_tickets = connection.execute(
            update(tickets).where(their_tickets, tickets.c.sealed_summary.is_not(None)),
            {"sealed_summary": None, "sealed_evidence": None},
        )
        emptied_writes = connection.execute(
            update(writes).where(writes.c[column].in_(forms), writes.c.sealed_intent.is_not(None)),
            {"sealed_intent": None},
        )
        erased = Erased(*removed, emptied_tickets.rowcount, emptied_writes.rowcount)
        fresh = database.insert(tables.erasures)
        connection.execute(
            fresh.on_conflict_do_update(index_elements=["owner"], set_={"at": fresh.excluded.at}),
            [{"owner": owner, "at": time.time_ns()} for owner in owners],
        )
        trail.append(connection, "vault.erased", owners[0], by, reason=reason, **erased._asdict())
    database.scrub()
    return erased


def _stored_forms(database: Database, keyring: Keyring, kind: str, value: str) -> list[str]:
    if kind == "trace":
        if not re.fullmatch("[0-9a-fA-F]{32}", value):
            raise TracekeepError("a trace id is 32 hexadecimal digits")
        return [value.lower()]
    # An id that looks like a secret reached the vault in its screened form.
    patterns = database.config.redaction.patterns
    screened = [each.digest(Screen(patterns, each)(value)) for each in keyring.digesters]
    return list(dict.fromkeys([*keyring.digests(value), *screened]))
