"""The queue of runs that wait for a person."""

import hashlib
import secrets
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Final

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, Row, func, insert, select, union_all

from tracekeep.conventions.enums import HandoffDecision, HandoffState
from tracekeep.processors.errors import TracekeepError
from tracekeep.store import tables
from tracekeep.store.audit import LOCK, Audit
from tracekeep.store.database import Database
from tracekeep.store.errors import NotFoundError, TicketStatusError
from tracekeep.store.keyring import Keyring
from tracekeep.store.records import (
    OPEN,
    Decision,
    Evidence,
    Failure,
    RunIds,
    TicketRecord,
    TicketStatus,
)
from tracekeep.store.ticket_rows import BRIEF, TicketRows, refusal
from tracekeep.store.values import (
    MAX_NAME_LENGTH,
    json_copy,
    member,
    moment,
    new_id,
    required_text,
    this_process,
)
from tracekeep.store.webhook import announce
from tracekeep.store.writes import Writes, owner_columns

MAX_PARAMETERS_BYTES: Final = 2**16

_tickets = tables.tickets


class Handoffs:
    """`by` is the name of whoever acts. The caller vouches for it."""

    def __init__(self, database: Database, keyring: Keyring, audit: Audit, writes: Writes) -> None:
        self._database = database
        self._keyring = keyring
        self._audit = audit
        self._writes = writes
        self._rows = TicketRows(keyring, audit)

    def list(
        self,
        statuses: Collection[str] = OPEN,
        *,
        newest_first: bool = False,
        limit: int = 200,
        offset: int = 0,
    ) -> list[TicketRecord]:
        def ordered(column: ColumnElement[Any]) -> ColumnElement[Any]:
            return column.desc() if newest_first else column.asc()

        # A query for each status reads only the start of its part of the index, whatever the
        # planner believes about the table. Then only the page's rows are read.
        firsts = [
            select(_tickets.c.id, _tickets.c.created_at)
            .where(_tickets.c.status == member(TicketStatus, status, "a status").value)
            .order_by(ordered(_tickets.c.created_at))
            .limit(offset + limit)
            .subquery()
            for status in set(statuses or OPEN)
        ]
        merged = union_all(*map(select, firsts)).subquery()
        page = (
            select(merged.c.id).order_by(ordered(merged.c.created_at)).limit(limit).offset(offset)
        )
        query = BRIEF.where(_tickets.c.id.in_(page)).order_by(ordered(_tickets.c.created_at))
        self.expire()
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        return [self._rows.record(row) for row in rows]

    def counts(self, statuses: Collection[str] = OPEN) -> dict[TicketStatus, int]:
        counts = {member(TicketStatus, status, "a status"): 0 for status in statuses}
        query = select(_tickets.c.status, func.count()).group_by(_tickets.c.status)
        self.expire()
        with self._database.reading() as connection:
            found = connection.execute(query.where(_tickets.c.status.in_(map(str, counts))))
            return counts | {TicketStatus(status): count for status, count in found}

    def get(self, ticket_id: str) -> TicketRecord:
        """With its evidence, unless that was erased, and the writes of its run."""
        self.expire()
        with self._database.reading() as connection:
            row = self._rows.find(connection, ticket_id)
            evidence = row.sealed_summary and self._rows.evidence(connection, row.id)
        writes = self._writes.list(run_id=row.run_id)
        return replace(self._rows.record(row), evidence=evidence, writes=writes)

    def decision(self, ticket_id: str) -> Decision | None:
        """None while the ticket waits. Raises if it ended without one. Cheap enough to poll."""
        self.expire()
        with self._database.reading() as connection:
            ticket = self._rows.record(self._rows.find(connection, ticket_id))
        if ticket.decision is None and ticket.status is not TicketStatus.WAITING:
            raise refusal(ticket.id, "waited for", ticket.status)
        return ticket.decision

    def decide(
        self,
        ticket_id: str,
        action: str,
        *,
        by: str,
        note: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        tool: str | None = None,
        checkpoint: str | None = None,
    ) -> Decision:
        """Of several deciders exactly one wins; the others get a `TicketStatusError`."""
        decision = _decision(action, by, note, parameters, tool, checkpoint)
        with self._changing(ticket_id) as (connection, row):
            self._rows.check(row, "decided")
            if decision.action is HandoffDecision.ROLLBACK:
                names = [each.name for each in self._rows.evidence(connection, row.id).checkpoints]
                if not names or checkpoint not in (None, *names):
                    has = (
                        f"only these checkpoints: {', '.join(names)}" if names else "no checkpoint"
                    )
                    raise TracekeepError(f"{row.id} has {has}")
                decision = replace(decision, checkpoint=checkpoint or names[-1])
            self._rows.move(
                connection,
                row,
                "decided",
                by,
                summary={"decision": decision},
                decision=decision.action,
                note=decision.note,
                tool=decision.tool,
                checkpoint=decision.checkpoint,
                parameters=self._keyring.digest(decision.parameters) if parameters else None,
            )
        return decision

    def release(self, ticket_id: str, *, by: str, note: str | None = None) -> None:
        """Lets a ticket be resumed again. The earlier resumer, if alive, can no longer write."""
        with self._changing(ticket_id) as (connection, row):
            summary = {"claimed_by": None}
            self._rows.move(connection, row, "released", by, summary=summary, note=_note(note))

    def reissue(self, ticket_id: str, *, by: str, note: str | None = None) -> str:
        """Returns a new resume token. The old one stops working."""
        token = _new_token()
        with self._changing(ticket_id) as (connection, row):
            columns = {"token_hash": _hashed(token)}
            self._rows.move(connection, row, "reissued", by, columns=columns, note=_note(note))
        return token

    def close(self, ticket_id: str, *, by: str, note: str | None = None) -> None:
        """Takes a ticket that no process will resume off the queue."""
        with self._changing(ticket_id) as (connection, row):
            self._rows.move(connection, row, "closed", by, note=_note(note))

    def expire(self) -> None:
        """Every other method does this first, so that no timer has to run."""
        due = BRIEF.where(
            _tickets.c.status == TicketStatus.WAITING.value, _tickets.c.expires_at <= time.time_ns()
        )
        while True:
            with self._database.reading() as connection:
                if connection.execute(due.limit(1)).first() is None:
                    return
            with self._database.writing(LOCK) as connection:
                for row in connection.execute(due.limit(500)).all():
                    self._rows.move(connection, row, "expired", "tracekeep")

    def open(
        self,
        run_name: str,
        ids: RunIds,
        state: HandoffState,
        reason: str,
        failure: Failure | None,
        evidence: Evidence,
        expire_after: float | None = None,
    ) -> tuple[str, str]:
        """For the agent. Returns the ticket's id and its token, which is not kept."""
        settings = self._database.config.handoffs
        ticket_id, token, now = new_id("ticket"), _new_token(), time.time_ns()
        lifetime = settings.expire_after if expire_after is None else expire_after
        summary = {"run_name": run_name, "reason": reason, "failure": failure}
        row = {
            "id": ticket_id,
            "status": TicketStatus.WAITING.value,
            "state": state.value,
            "token_hash": _hashed(token),
            "created_at": now,
            "changed_at": now,
            "expires_at": None if lifetime is None else min(now + int(lifetime * 1e9), 2**63 - 1),
            **owner_columns(ids, self._keyring),
            **self._rows.sealed(ticket_id, summary, evidence),
        }
        with self._database.writing(LOCK) as connection:
            connection.execute(insert(_tickets), row)
            self._audit.append(
                connection,
                "handoff.opened",
                ticket_id,
                run_name,
                run_id=ids.run,
                trace_id=ids.trace,
                state=state,
                failure=failure and failure.reason,
            )
            ticket = self._rows.record(self._rows.find(connection, ticket_id))
        announce(settings, ticket, self._audit)
        return ticket_id, token

    def claim(self, token: str) -> tuple[TicketRecord, str]:
        """For the agent. Exactly one caller gets the ticket, and a claim to finish it with."""
        claim = new_id("claim")
        self.expire()
        with self._database.writing(LOCK) as connection:
            row = connection.execute(BRIEF.where(_tickets.c.token_hash == _hashed(token))).first()
            if row is None:
                raise NotFoundError("no ticket has this token; it may have been reissued")
            if row.status != TicketStatus.DECIDED:
                raise refusal(row.id, "resumed", row.status)
            evidence, ticket = self._rows.evidence(connection, row.id), self._rows.record(row)
            if ticket.decision is None:  # only a holder of the key can make one
                raise refusal(row.id, "resumed", TicketStatus.WAITING)
            self._rows.move(
                connection,
                row,
                "claimed",
                ticket.run_name or "agent",
                columns={"claim": claim},
                summary={"claimed_by": this_process()},
            )
        return replace(ticket, evidence=evidence), claim

    def finish(self, ticket_id: str, claim: str, *, by: str, raised: bool, **details: Any) -> None:
        """For the agent: records what came of the resumed run."""
        with self._changing(ticket_id) as (connection, row):
            if row.claim != claim:
                raise TicketStatusError(f"this process no longer holds {row.id}")
            self._rows.move(connection, row, "failed" if raised else "finished", by, **details)

    @contextmanager
    def _changing(self, ticket_id: str) -> Iterator[tuple[Connection, Row[Any]]]:
        self.expire()
        with self._database.writing(LOCK) as connection:
            yield connection, self._rows.find(connection, ticket_id)


def _new_token() -> str:
    return f"tkr1_{secrets.token_urlsafe(32)}"


def _hashed(token: str) -> str:
    """A plain hash is enough for 256 random bits, and outlives a change of key."""
    return hashlib.sha256(str(token).strip().encode(errors="replace")).hexdigest()


def _note(note: str | None) -> str | None:
    return required_text(note, "the note") if note and note.strip() else None


def _decision(
    action: str,
    by: str,
    note: str | None,
    parameters: Mapping[str, Any] | None,
    tool: str | None,
    checkpoint: str | None,
) -> Decision:
    chosen = member(HandoffDecision, action, "the decision")
    if parameters is not None and not isinstance(parameters, Mapping):
        raise TracekeepError("the parameters must be a mapping of names to values")
    if chosen is HandoffDecision.SUPPLY and not parameters:
        raise TracekeepError("supply needs at least one parameter")
    if chosen is HandoffDecision.SWITCH_TOOL:
        required_text(tool, "the tool to switch to", MAX_NAME_LENGTH)
    elif tool is not None:
        raise TracekeepError("only switch_tool takes a tool")
    if checkpoint is not None and chosen is not HandoffDecision.ROLLBACK:
        raise TracekeepError("only rollback takes a checkpoint")
    given = json_copy(dict(parameters or {}), "the set of parameters", MAX_PARAMETERS_BYTES)
    return Decision(chosen, by, moment(time.time_ns()), _note(note), given, tool, checkpoint)
