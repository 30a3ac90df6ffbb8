"""Writes to the outside world: each is recorded as unknown before it runs."""

import time
from collections.abc import Collection
from typing import Any, Final

from sqlalchemy import Connection, Row, insert, select, update

from tracekeep.conventions.enums import WriteOutcome, WriteRisk
from tracekeep.processors.errors import TracekeepError
from tracekeep.store import tables
from tracekeep.store.audit import LOCK, Audit
from tracekeep.store.database import Database
from tracekeep.store.errors import NotFoundError, RepeatedWriteError, TicketStatusError
from tracekeep.store.keyring import Keyring
from tracekeep.store.records import RunIds, Writer, WriteRecord
from tracekeep.store.values import json_copy, look_up_key, moment, new_id, required_text

_writes = tables.writes

_MAX_TARGET_BYTES: Final = 2**14


def owner_columns(ids: RunIds, keyring: Keyring) -> dict[str, Any]:
    return {
        "run_id": ids.run,
        "trace_id": ids.trace,
        "session_digest": ids.session and keyring.digest(ids.session),
        "user_digest": ids.user and keyring.digest(ids.user),
    }


class Writes:
    def __init__(self, database: Database, keyring: Keyring, audit: Audit) -> None:
        self._database = database
        self._keyring = keyring
        self._audit = audit

    def begin(
        self,
        writer: Writer,
        name: str,
        target: Any,
        parameters: Any,
        risk: WriteRisk,
        *,
        idempotent: bool = False,
    ) -> tuple[str, WriteRecord | None]:
        """Returns the write's id, and an earlier write like it whose outcome is unknown."""
        write_id, digest = new_id("write"), self._keyring.digest
        intent = {"name": name, "target": json_copy(target, "the target", _MAX_TARGET_BYTES)}
        fingerprints = self._keyring.digests(intent)
        about = {"run_id": writer.ids.run, "trace_id": writer.ids.trace, "name": name}
        with self._database.writing(LOCK) as connection:
            _check_claim(connection, writer)
            alike = connection.execute(
                select(_writes)
                .where(_writes.c.run_id == writer.ids.run, _writes.c.fingerprint.in_(fingerprints))
                .where(_writes.c.outcome != WriteOutcome.FAILED)
                .order_by(_writes.c.started_at.desc())
            ).all()
            unseen = next((row for row in alike if _is_from_an_earlier_try(row, writer)), None)
            doubtful = next((row for row in alike if row.outcome == WriteOutcome.UNKNOWN), None)
            if unseen is None or idempotent:
                row = owner_columns(writer.ids, self._keyring) | {
                    "id": write_id,
                    "outcome": WriteOutcome.UNKNOWN.value,
                    "risk": risk.value,
                    "fingerprint": fingerprints[0],
                    "ticket_id": writer.ticket_id,
                    "execution": writer.execution,
                    "started_at": time.time_ns(),
                    "sealed_intent": self._keyring.seal(intent, f"write {write_id}"),
                }
                connection.execute(insert(_writes), row)
                repeated = unseen or doubtful
                self._audit.append(
                    connection,
                    "write.intent",
                    write_id,
                    writer.name,
                    **about,
                    outcome=WriteOutcome.UNKNOWN,
                    risk=risk,
                    target=None if target is None else digest(target),
                    parameters=None if parameters is None else digest(parameters),
                    ticket=writer.ticket_id,
                    repeats=repeated and repeated.id,
                )
                return write_id, None if doubtful is None else self._record(doubtful)
            self._audit.append(connection, "write.repeat_refused", unseen.id, writer.name, **about)
        raise RepeatedWriteError(
            f"an earlier try at this run began this write as {unseen.id}, with the outcome "
            f"{unseen.outcome}; if it did not happen, run `tracekeep audit settle {unseen.id} "
            "failed --reason ...`",
            self._record(unseen),
        )

    def end(self, write_id: str, outcome: WriteOutcome, by: str, **details: Any) -> None:
        with self._database.writing(LOCK) as connection:
            self._conclude(connection, self._row(connection, write_id), outcome, by, **details)

    def settle(self, write_id: str, *, happened: bool, by: str, reason: str) -> WriteRecord:
        """A person who has looked says what became of a write. One that failed may run again."""
        required_text(reason, "the reason")
        outcome = WriteOutcome.CONFIRMED if happened else WriteOutcome.FAILED
        with self._database.writing(LOCK) as connection:
            row = self._row(connection, write_id)
            if row.outcome in (WriteOutcome.CONFIRMED, WriteOutcome.FAILED):
                raise TracekeepError(f"{row.id} is not in doubt: its outcome is {row.outcome}")
            self._conclude(connection, row, outcome, by, "write.settled", reason=reason)
            return self._record(self._row(connection, write_id))

    def list(
        self,
        *,
        outcomes: Collection[str] = (),
        run_id: str | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[WriteRecord]:
        """Newest first."""
        query = select(_writes).order_by(_writes.c.started_at.desc()).limit(limit).offset(offset)
        if outcomes:
            query = query.where(_writes.c.outcome.in_([look_up_key(each) for each in outcomes]))
        if run_id is not None:
            query = query.where(_writes.c.run_id == look_up_key(run_id))
        with self._database.reading() as connection:
            return [self._record(row) for row in connection.execute(query).all()]

    def _conclude(
        self,
        connection: Connection,
        row: Row[Any],
        outcome: WriteOutcome,
        by: str,
        action: str = "write.outcome",
        **details: Any,
    ) -> None:
        changes = {"outcome": outcome.value, "ended_at": time.time_ns()}
        connection.execute(update(_writes).where(_writes.c.id == row.id), changes)
        details |= {"run_id": row.run_id, "trace_id": row.trace_id, "outcome": outcome}
        self._audit.append(connection, action, row.id, by, **details)

    def _row(self, connection: Connection, write_id: str) -> Row[Any]:
        write_id = look_up_key(write_id)
        row = connection.execute(select(_writes).where(_writes.c.id == write_id)).first()
        if row is None:
            raise NotFoundError(f"there is no write {write_id}")
        return row

    def _record(self, row: Row[Any]) -> WriteRecord:
        return WriteRecord(
            row.id,
            WriteOutcome(row.outcome),
            WriteRisk(row.risk),
            row.run_id,
            row.trace_id,
            row.ticket_id,
            moment(row.started_at),
            moment(row.ended_at),
            **self._keyring.unseal_for_listing(row.sealed_intent, f"write {row.id}"),
        )


def _is_from_an_earlier_try(row: Row[Any], writer: Writer) -> bool:
    """Whether code that ran the same part of the run, and is gone, began this write."""
    same_part = row.ticket_id == writer.ticket_id and (writer.ticket_id or writer.is_restartable)
    return bool(same_part and row.execution != writer.execution)


def _check_claim(connection: Connection, writer: Writer) -> None:
    """A resumer that was taken for dead may be alive, beside its successor."""
    if writer.ticket_id is not None:
        held_by = select(tables.tickets.c.claim).where(tables.tickets.c.id == writer.ticket_id)
        if connection.scalar(held_by) != writer.execution:
            raise TicketStatusError(
                f"this process no longer holds {writer.ticket_id}, so it may not write"
            )
