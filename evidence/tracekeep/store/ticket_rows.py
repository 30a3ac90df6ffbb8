"""A ticket's life as one table of moves, each made and audited in one transaction."""

import time
from typing import Any, Final, NamedTuple

import msgspec
from sqlalchemy import Connection, Row, select, update

from tracekeep.store import tables
from tracekeep.store.audit import Audit
from tracekeep.store.errors import NotFoundError, TicketStatusError
from tracekeep.store.keyring import Keyring
from tracekeep.store.records import OPEN, Evidence, TicketRecord
from tracekeep.store.records import TicketStatus as Status
from tracekeep.store.values import look_up_key, moment

_tickets = tables.tickets

# Lists must not load snapshots.
BRIEF: Final = select(*(column for column in _tickets.c if column.name != "sealed_evidence"))


class Move(NamedTuple):
    sources: tuple[Status, ...]
    target: Status | None  # None leaves the status as it is


MOVES: Final = {
    "decided": Move((Status.WAITING,), Status.DECIDED),
    "expired": Move((Status.WAITING,), Status.EXPIRED),
    "claimed": Move((Status.DECIDED,), Status.CLAIMED),
    "finished": Move((Status.CLAIMED,), Status.DONE),
    "failed": Move((Status.CLAIMED,), Status.FAILED),
    "released": Move((Status.CLAIMED, Status.FAILED), Status.DECIDED),
    "reissued": Move(OPEN, None),
    "closed": Move(OPEN, Status.CLOSED),
}

_IN_WORDS: Final = {
    Status.WAITING: "it still waits for a decision",
    Status.DECIDED: "it is decided already, and waits for a resumer",
    Status.CLAIMED: "a resumer has claimed it already",
    Status.FAILED: "its resumed run failed, and it waits for an operator",
    Status.DONE: "it was resumed already, and is done",
    Status.EXPIRED: "it has expired",
    Status.CLOSED: "it was closed",
}


def refusal(ticket_id: str, move: str, status: str) -> TicketStatusError:
    known = Status(status)
    return TicketStatusError(f"{ticket_id} cannot be {move}: {_IN_WORDS[known]}", known)


class TicketRows:
    def __init__(self, keyring: Keyring, audit: Audit) -> None:
        self._keyring = keyring
        self._audit = audit

    def find(self, connection: Connection, ticket_id: str) -> Row[Any]:
        ticket_id = look_up_key(ticket_id)
        row = connection.execute(BRIEF.where(_tickets.c.id == ticket_id)).first()
        if row is None:
            # Not quoted unless it looks like an id: it may be a token, pasted by mistake.
            named = ticket_id if ticket_id.startswith("ticket-") else "with that id"
            raise NotFoundError(f"there is no ticket {named}")
        return row

    def check(self, row: Row[Any], move: str) -> None:
        if row.status not in MOVES[move].sources:
            raise refusal(row.id, move, row.status)

    def move(
        self,
        connection: Connection,
        row: Row[Any],
        move: str,
        by: str,
        *,
        columns: dict[str, Any] | None = None,
        summary: dict[str, Any] | None = None,
        **details: Any,
    ) -> None:
        """The caller holds the audit lock, and read `row` under it."""
        self.check(row, move)
        changes = dict(columns or {})
        if target := MOVES[move].target:
            changes = {
                "status": target.value,
                "changed_at": time.time_ns(),
                "claim": None,
            } | changes
        if summary:
            earlier = self._keyring.unseal(row.sealed_summary, row.id, dict)
            changes["sealed_summary"] = self._keyring.seal(earlier | summary, row.id)
        connection.execute(update(_tickets).where(_tickets.c.id == row.id), changes)
        details |= {"run_id": row.run_id, "trace_id": row.trace_id}
        self._audit.append(connection, f"handoff.{move}", row.id, by, **details)

    def sealed(self, ticket_id: str, summary: Any, evidence: Evidence) -> dict[str, bytes]:
        return {
            "sealed_summary": self._keyring.seal(summary, ticket_id),
            "sealed_evidence": self._keyring.seal(evidence, f"the evidence of {ticket_id}"),
        }

    def evidence(self, connection: Connection, ticket_id: str) -> Evidence:
        query = select(_tickets.c.sealed_evidence).where(_tickets.c.id == ticket_id)
        place = f"the evidence of {ticket_id}"
        return self._keyring.unseal(connection.scalar(query), place, Evidence)

    def record(self, row: Row[Any]) -> TicketRecord:
        fields = {name: getattr(row, name) for name in ("id", "status", "state", "run_id")}
        fields["trace_id"] = row.trace_id
        for name in ("created_at", "changed_at", "expires_at"):
            fields[name] = moment(getattr(row, name))
        summary = self._keyring.unseal_for_listing(row.sealed_summary, row.id)
        return msgspec.convert(summary | fields, TicketRecord)
