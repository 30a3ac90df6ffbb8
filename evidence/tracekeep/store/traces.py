"""Stored traces. Spans are written first and summarised after, so no lock is held for long."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

from sqlalchemy import Connection, Row, bindparam, case, delete, exists, func, insert, select

from tracekeep.analysis.run import Run
from tracekeep.analysis.selection import Selection
from tracekeep.analysis.summary import SUMMARY_VERSION, Outcome, Summary, summarise
from tracekeep.conventions import attributes as keys
from tracekeep.processors.model import Span
from tracekeep.processors.notices import warn_of_fault
from tracekeep.store import trace_rows as rows
from tracekeep.store.database import Database
from tracekeep.store.trace_tables import backlog, chunks, traces

_LOCK: Final = "traces"
_PAGE: Final = 200
# Up to this size a trace is summarised at each arrival; above it, as it grows by an eighth.
_SMALL_TRACE: Final = 200

_WITHOUT_SUMMARY: Final = select(*(column for column in traces.c if column.name != "summary"))

# By checksum: spans that need not be read back.
AtHand = Mapping[int, list[Span]]


class TraceStore:
    """Takes redacted spans only. The same span can be added any number of times."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._findings = database.config.findings
        self._settings = rows.checksum(self._findings.model_dump_json().encode())

    def add(self, spans: Sequence[Span]) -> None:
        by_trace: dict[str, list[Span]] = {}
        for span in spans:
            by_trace.setdefault(span.trace_id.hex(), []).append(span)
        # In one order everywhere, so that two writers cannot wait on each other.
        ordered = sorted(by_trace.items())
        for start in range(0, len(ordered), _PAGE):
            self._add_page(dict(ordered[start : start + _PAGE]))

    def tidy(self, quiet_seconds: float = 0, pages: int | None = None) -> bool:
        """Removes expired traces and brings summaries up to date. Returns whether that is done."""
        before = time.time_ns() - int(quiet_seconds * 1e9) if quiet_seconds else rows.LATEST_TIME
        with self._database.reading() as connection:
            stale = connection.execute(select(backlog).where(backlog.c.added_at <= before)).all()
        for start in range(0, len(stale), _PAGE):
            self._summarise(
                {row.trace_id: row.added_at for row in stale[start : start + _PAGE]}, {}
            )
        done = 0
        while self._remove_expired():
            done += 1
            if done == pages:
                return False
        return True

    def spans(self, trace_id: str) -> list[Span]:
        with self._database.reading() as connection:
            found = connection.execute(select(chunks).where(chunks.c.trace_id == trace_id)).all()
        return _spans_of(found, {})

    def runs(self, prefixes: Sequence[str]) -> Iterator[tuple[Run, list[Span]]]:
        """For each prefix, the first two traces whose ids begin with it."""
        column = chunks.c.trace_id
        for prefix in prefixes:
            query = select(column).where(column.between(prefix, prefix.ljust(32, "f"))).distinct()
            with self._database.reading() as connection:
                trace_ids = connection.scalars(query.order_by(column).limit(2)).all()
            for spans in filter(None, map(self.spans, trace_ids)):
                yield Run.of(spans), spans

    def summaries(self, selection: Selection) -> Iterator[Summary]:
        """One made with other thresholds, or by another version, is made again from its spans."""
        is_current = (traces.c.format == SUMMARY_VERSION) & (traces.c.settings == self._settings)
        query = select(case((~is_current, traces.c.trace_id)), traces.c.summary)
        if selection.since is not None:
            query = query.where(traces.c.started_at >= selection.since)
        if selection.until is not None:
            query = query.where(traces.c.started_at < selection.until)
        with self._database.reading() as connection:
            for page in connection.execute(query.execution_options(yield_per=2000)).partitions():
                for outdated, summary in page:
                    if outdated is None:
                        yield rows.decode_summary(summary)
                    elif fresh := self.summary_from_spans(outdated):
                        yield fresh

    def summary_from_spans(self, trace_id: str) -> Summary | None:
        spans = self.spans(trace_id)
        return summarise(Run.of(spans), self._findings) if spans else None

    def _add_page(self, by_trace: dict[str, list[Span]]) -> None:
        database, now = self._database, time.time_ns()
        expires_at = now + int(database.config.store.retention * 1e9)
        new = [rows.chunk_row(trace_id, spans, expires_at) for trace_id, spans in by_trace.items()]
        pending = database.insert(backlog)
        pending = pending.on_conflict_do_update(
            index_elements=["trace_id"],
            set_={"spans": backlog.c.spans + pending.excluded.spans, "added_at": now},
        )
        sizes = (
            select(backlog, traces.c.spans.label("summarised"), traces.c.outcome)
            .outerjoin(traces, traces.c.trace_id == backlog.c.trace_id)
            .where(backlog.c.trace_id.in_(by_trace))
        )
        with database.writing(_LOCK) as connection:
            connection.execute(database.insert(chunks).on_conflict_do_nothing(), new)
            connection.execute(
                pending,
                [{"trace_id": i, "spans": len(s), "added_at": now} for i, s in by_trace.items()],
            )
            found = connection.execute(sizes).all()
        due = {row.trace_id: now for row in found if _is_due(row, by_trace[row.trace_id])}
        self._summarise(due, {row["checksum"]: by_trace[row["trace_id"]] for row in new})

    def _summarise(self, added_at: dict[str, int], at_hand: AtHand) -> None:
        if not added_at:
            return
        by_trace: dict[str, list[Row[Any]]] = {}
        with self._database.reading() as connection:
            for chunk in connection.execute(select(chunks).where(chunks.c.trace_id.in_(added_at))):
                by_trace.setdefault(chunk.trace_id, []).append(chunk)
        made = {}
        for trace_id, found in by_trace.items():
            try:
                summary = summarise(Run.of(_spans_of(found, at_hand)), self._findings)
                made[trace_id] = rows.summary_row(summary, self._settings)
            except Exception as error:  # its spans stay, and it must not hold up other traces
                warn_of_fault("summarising a trace", error)
        counts = select(chunks.c.trace_id, func.count()).group_by(chunks.c.trace_id)
        with self._database.writing(_LOCK) as connection:
            # A trace that grew meanwhile stays in the backlog, under its later time.
            current = connection.execute(counts.where(chunks.c.trace_id.in_(made))).all()
            whole = [id_ for id_, count in current if count == len(by_trace[id_])]
            self._replace(connection, whole, [made[trace_id] for trace_id in whole])
            connection.execute(
                delete(backlog).where(
                    backlog.c.trace_id == bindparam("id"), backlog.c.added_at == bindparam("at")
                ),
                [{"id": trace_id, "at": at} for trace_id, at in added_at.items()],
            )

    def _replace(
        self, connection: Connection, ids: Sequence[str], new: list[dict[str, Any]]
    ) -> None:
        theirs = traces.c.trace_id.in_(ids)
        old = connection.execute(_WITHOUT_SUMMARY.where(theirs)).mappings().all()
        if old:
            connection.execute(delete(traces).where(theirs))
        if new:
            connection.execute(insert(traces), new)
        rows.update_hours(self._database, connection, new, old)

    def _remove_expired(self) -> bool:
        """A page of whole traces, each when its last spans expire."""
        now, later = time.time_ns(), chunks.alias("later")
        lives_on = exists().where(later.c.trace_id == chunks.c.trace_id, later.c.expires_at > now)
        due = select(chunks.c.trace_id).where(chunks.c.expires_at <= now, ~lives_on).limit(_PAGE)
        with self._database.reading() as connection:
            if connection.execute(due).first() is None:
                return False
        with self._database.writing(_LOCK) as connection:
            trace_ids = connection.scalars(due).all()
            self._replace(connection, trace_ids, [])
            for table in (chunks, backlog):
                connection.execute(delete(table).where(table.c.trace_id.in_(trace_ids)))
        return True


def _spans_of(found: Sequence[Row[Any]], at_hand: AtHand) -> list[Span]:
    return [
        span
        for chunk in found
        for span in at_hand.get(chunk.checksum)
        or rows.spans_in(chunk.trace_id, chunk.format, chunk.body)
    ]


def _is_due(sizes: Row[Any], arrived: list[Span]) -> bool:
    summarised = sizes.summarised or 0
    if summarised <= _SMALL_TRACE or sizes.spans * 8 >= summarised:
        return True
    is_failed = sizes.outcome == Outcome.FAILED
    return any(
        not span.parent_id or (not is_failed and keys.FAILURE_TYPE in span.attributes)
        for span in arrived
    )
