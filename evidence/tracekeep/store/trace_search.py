"""The console's questions about stored traces. Each is answered from an index or a small table."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

from sqlalchemy import ColumnElement, Select, func, select, tuple_

from tracekeep.analysis.summary import SUMMARY_VERSION, Outcome, Summary
from tracekeep.store import trace_rows as rows
from tracekeep.store.database import Database
from tracekeep.store.trace_tables import FAILURE_KIND, hours, traces
from tracekeep.store.traces import TraceStore

FILTERS: Final = (
    *("outcome", "failure_type", "reason", "finding", "environment", "scenario", "version"),
)

_NEWEST_FIRST: Final = (traces.c.started_at.desc(), traces.c.trace_id.desc())


class Totals(NamedTuple):
    """Rows with `seen` and `weight`, where those without a failure type count all runs."""

    # Each also has `period`, the number of its first hour since 1970, `failure_type` and `routine`.
    by_period: Sequence[Any]
    # Each also has the columns of `FAILURE_KIND`. Most frequent first.
    by_kind: Sequence[Any]


class TraceSearch:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._store = TraceStore(database)

    def newest(
        self,
        filters: Mapping[str, str],
        limit: int,
        *,
        since: int = 0,
        before: tuple[int, str] | None = None,
    ) -> list[Summary]:
        """`before` is the start and the id of the last run of the previous page."""
        query = select(traces.c.trace_id).where(traces.c.started_at >= since)
        for name, value in filters.items():
            if name == "finding":
                bit = rows.FINDING_BITS.get(value, 0)
                query = query.where(traces.c.findings.bitwise_and(bit) != 0)
            else:
                query = query.where(traces.c[name] == rows.index_text(value))
        if before:
            query = query.where(tuple_(traces.c.started_at, traces.c.trace_id) < before)
        return self._summaries(query.order_by(*_NEWEST_FIRST).limit(limit))

    def normal_peer(self, labels: Mapping[str, str], name: str, start: int) -> str | None:
        """The nearest good run of the same scenario and version, an earlier one if possible."""
        peers = select(traces.c.trace_id).where(
            traces.c.peers == rows.peers_of(labels, name),
            traces.c.outcome == Outcome.OK.value,
            traces.c.weight > 0,  # a late score alone is no run
        )
        start = min(start, rows.LATEST_TIME)
        with self._database.reading() as connection:
            for candidates in (peers.where(traces.c.findings == 0, traces.c.routine == 1), peers):
                for query in (
                    candidates.where(traces.c.started_at < start).order_by(*_NEWEST_FIRST),
                    candidates.where(traces.c.started_at > start).order_by(traces.c.started_at),
                ):
                    if trace_id := connection.scalar(query.limit(1)):
                        return str(trace_id)
        return None

    def extent(self) -> tuple[int, int] | None:
        """The first and the last hour that has a run."""
        with self._database.reading() as connection:
            first, last = (connection.scalar(select(f(hours.c.hour))) for f in (func.min, func.max))
        return None if first is None or last is None else (first, last)

    def environments(self) -> list[str]:
        query = select(hours.c.environment).where(hours.c.environment != "").distinct()
        with self._database.reading() as connection:
            return sorted(connection.scalars(query.limit(50)))

    def totals(
        self, first: int, last: int, step: int, environment: str | None, kinds: int
    ) -> Totals:
        """Over these hours, in periods of `step` hours counted from 1970."""
        chosen: list[ColumnElement[bool]] = [hours.c.hour.between(first, last)]
        if environment:
            chosen.append(hours.c.environment == rows.index_text(environment))
        seen, weight = (
            func.sum(hours.c.seen).label("seen"),
            func.sum(hours.c.weight).label("weight"),
        )
        period = (hours.c.hour - hours.c.hour % step).label("period")
        by_period = select(
            period, hours.c.failure_type, seen, weight, func.sum(hours.c.routine).label("routine")
        ).group_by("period", hours.c.failure_type)
        kind = [hours.c[name] for name in FAILURE_KIND]
        by_kind = select(*kind, seen, weight).where(hours.c.failure_type != "").group_by(*kind)
        with self._database.reading() as connection:
            return Totals(
                connection.execute(by_period.where(*chosen)).all(),
                connection.execute(
                    by_kind.where(*chosen).order_by(weight.desc()).limit(kinds)
                ).all(),
            )

    def _summaries(self, ids: Select[Any]) -> list[Summary]:
        query = select(traces.c.trace_id, traces.c.format, traces.c.summary)
        with self._database.reading() as connection:
            page = connection.scalars(ids).all()
            found = {
                row.trace_id: row
                for row in connection.execute(query.where(traces.c.trace_id.in_(page)))
            }
        summaries = (
            rows.decode_summary(row.summary)
            if row.format == SUMMARY_VERSION
            else self._store.summary_from_spans(row.trace_id)
            for row in filter(None, map(found.get, page))
        )
        return [summary for summary in summaries if summary]
