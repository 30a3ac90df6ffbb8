"""The audit trail: append-only, and chained by HMAC, so that mending it takes the key.

Each entry's MAC covers its columns and a link made from the MAC before it. Only the latest link is
stored, in the head, so nobody without the key can cut the end off and point the head at the rest.
"""

import hmac
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple

from sqlalchemy import Connection, exists, func, insert, select, update

from tracekeep.processors.keys import Key
from tracekeep.store import tables
from tracekeep.store.database import Database
from tracekeep.store.errors import StoreError
from tracekeep.store.keyring import Keyring
from tracekeep.store.records import AuditEntry
from tracekeep.store.values import (
    MAX_NAME_LENGTH,
    json_copy,
    look_up_key,
    moment,
    required_text,
    this_process,
)

# Whatever is audited happens under this lock, in the transaction that writes its entry.
LOCK: Final = "audit"

_SCHEME: Final = "a1"
_PAGE: Final = 2000
_MAX_DETAILS_BYTES: Final = 2**16
_COVERED: Final = ("number", "at", "action", "subject", "run_id", "trace_id", "actor_digest")

_entries, _head = tables.audit, tables.audit_head


class Verification(NamedTuple):
    """`problem` is None if the trail is whole. `anchor` names its last good entry."""

    entries: int
    anchor: str | None
    problem: str | None


class Audit:
    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database = database
        self._keyring = keyring
        self._chains = {key.id: _Chain(key) for key in keyring.keys.values()}

    def record(self, action: str, subject: str, by: str, **details: Any) -> None:
        """Adds an entry in a transaction of its own. Takes `run_id` and `trace_id` too."""
        with self._database.writing(LOCK) as connection:
            self.append(connection, action, subject, by, **details)

    def append(
        self,
        connection: Connection,
        action: str,
        subject: str,
        by: str,
        *,
        run_id: str | None = None,
        trace_id: str | None = None,
        **details: Any,
    ) -> None:
        """`action` and `subject` are stored in clear; the actor and the details are encrypted."""
        given = {name: value for name, value in details.items() if value is not None}
        hidden = {
            "actor": required_text(by, "the name of who acts", MAX_NAME_LENGTH),
            "origin": this_process(),
            "details": json_copy(given, "an audit entry", _MAX_DETAILS_BYTES),
        }
        head = connection.execute(select(_head)).first()
        if head is None:
            raise StoreError("the audit trail has lost its head; run `tracekeep audit verify`")
        number = head.number + 1
        row = {
            "number": number,
            "at": time.time_ns(),
            "action": action,
            "subject": subject,
            "run_id": run_id,
            "trace_id": trace_id,
            "actor_digest": self._keyring.digest(by),
            "sealed_details": self._keyring.seal(hidden, f"audit entry {number}"),
        }
        chain = self._chains[self._keyring.current.id]
        mac = chain.mac(head.link, row)
        connection.execute(insert(_entries), row | {"mac": mac})
        connection.execute(update(_head), {"number": number, "link": chain.link(mac)})

    def list(
        self,
        *,
        subject: str | None = None,
        run_id: str | None = None,
        trace_id: str | None = None,
        action: str | None = None,
        actor: str | None = None,
        before: int | None = None,
        limit: int = 100,
    ) -> list[AuditEntry]:
        """Newest first. `action` may be a prefix, such as `write`; `before` is a number."""
        query = select(_entries).order_by(_entries.c.number.desc()).limit(limit)
        for column, wanted in (("subject", subject), ("run_id", run_id), ("trace_id", trace_id)):
            if wanted is not None:
                query = query.where(_entries.c[column] == look_up_key(wanted))
        if action is not None:
            query = query.where(_entries.c.action.startswith(look_up_key(action), autoescape=True))
        if actor is not None:
            query = query.where(_entries.c.actor_digest.in_(self._keyring.digests(actor)))
        if before is not None:
            query = query.where(_entries.c.number < before)
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        unseal = self._keyring.unseal_for_listing
        return [
            AuditEntry(
                row.number,
                moment(row.at),
                row.action,
                row.subject,
                row.run_id,
                row.trace_id,
                **unseal(row.sealed_details, f"audit entry {row.number}"),
            )
            for row in rows
        ]

    def verify(self, anchor: str | None = None) -> Verification:
        """With an `anchor` from an earlier check, a return to an older copy is found too."""
        with self._database.reading() as connection:
            # In this order, entries added meanwhile look like no fault.
            highest = connection.scalar(select(func.max(_entries.c.number))) or 0
            head = connection.execute(select(_head)).first()
            end = head.number if head and isinstance(head.number, int) else 0
            count, link, last, anchored = 0, "", None, anchor is None
            for row in _in_order(connection, max(highest, end)):
                if problem := self._fault_in(row, count + 1, link):
                    return Verification(count, last, problem)
                count, last = count + 1, f"{row['number']}:{row['mac'][-32:]}"
                link = self._chains[row["mac"].split(":")[1]].link(row["mac"])
                anchored = anchored or last == anchor
            if head is None or (head.number, head.link) != (count, link):
                problem = f"entries after {count} were removed, or the trail's head was changed"
            elif not anchored:
                problem = "the anchor's entry is missing: the trail was replaced by another copy"
            else:
                problem = _unaudited(connection)
        return Verification(count, last, problem)

    def _fault_in(self, row: Mapping[Any, Any], number: int, link: str) -> str | None:
        if row["number"] != number:
            return f"entry {number} is missing"
        parts = str(row["mac"]).split(":")
        if len(parts) == 3 and parts[1] not in self._chains:
            return (
                f"entry {number} was changed, or made with key {look_up_key(parts[1])}, "
                "which is neither ours nor in key.retired_files"
            )
        if len(parts) != 3 or self._chains[parts[1]].mac(link, row) != row["mac"]:
            return f"entry {number} was changed, or entries just before it were removed"
        return None


class _Chain:
    def __init__(self, key: Key) -> None:
        self._prefix = f"{_SCHEME}:{key.id}:"
        self._entry_key = key.derive("audit entries 1")
        self._link_key = key.derive("audit links 1")

    def mac(self, link: str, row: Mapping[Any, Any]) -> str:
        covered = [link, *(row[name] for name in _COVERED), row["sealed_details"]]
        text = json.dumps(covered, default=lambda value: [bytes(value).hex()])
        return self._prefix + hmac.digest(self._entry_key, text.encode(), "sha256").hex()

    def link(self, mac: str) -> str:
        return hmac.digest(self._link_key, mac.encode(), "sha256").hex()


def _in_order(connection: Connection, last: int) -> Iterator[Mapping[Any, Any]]:
    query = select(_entries).where(_entries.c.number <= last).order_by(_entries.c.number)
    rows = connection.execute(query.limit(_PAGE)).mappings().all()
    while rows:
        yield from rows
        following = query.where(_entries.c.number > rows[-1]["number"]).limit(_PAGE)
        rows = connection.execute(following).mappings().all()


def _unaudited(connection: Connection) -> str | None:
    """A trail that was emptied and begun again is a valid chain, but too short."""
    for table in (tables.tickets, tables.writes):
        has_entry = exists().where(_entries.c.subject == table.c.id)
        if orphan := connection.scalar(select(table.c.id).where(~has_entry).limit(1)):
            return f"{look_up_key(orphan)} has no entry: the trail was emptied"
    return None
