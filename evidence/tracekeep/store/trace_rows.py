"""Spans and summaries as rows, and back."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Final

import msgspec
from sqlalchemy import Connection, delete

from tracekeep.analysis import summary as columns
from tracekeep.analysis.coverage import stands_for_routine
from tracekeep.analysis.summary import SUMMARY_VERSION, Summary
from tracekeep.conventions.findings import FindingKind
from tracekeep.exporters.framing import MalformedError
from tracekeep.exporters.protobuf import read_request, write_requests
from tracekeep.processors.model import Span
from tracekeep.store.database import Database
from tracekeep.store.errors import StoreError
from tracekeep.store.trace_tables import FAILURE_KIND, hours

# OTLP protobuf, deflated.
CHUNK_FORMAT: Final = 1
HOUR: Final = 3600 * 10**9
LATEST_TIME: Final = 2**63 - 1
FINDING_BITS: Final = {kind.value: 1 << n for n, kind in enumerate(FindingKind)}

_encode: Final = msgspec.msgpack.Encoder().encode
decode_summary: Final = msgspec.msgpack.Decoder(Summary).decode


def checksum(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), signed=True)


def index_text(value: str | None) -> str:
    """Short enough that four of them fit in a PostgreSQL index entry."""
    return (value or "")[:100].replace("\0", "\ufffd")


def chunk_row(trace_id: str, spans: Sequence[Span], expires_at: int) -> dict[str, Any]:
    body = b"".join(parcel.body for parcel in write_requests(spans))
    return {
        "trace_id": trace_id,
        "checksum": checksum(body),
        "format": CHUNK_FORMAT,
        "expires_at": expires_at,
        "body": zlib.compress(body, 1),
    }


def spans_in(trace_id: str, chunk_format: int, body: bytes) -> list[Span]:
    if chunk_format != CHUNK_FORMAT:
        raise StoreError(f"trace {trace_id} is stored in a newer format; upgrade tracekeep")
    try:
        return read_request("traces", zlib.decompress(body))
    except (zlib.error, MalformedError):
        raise StoreError(f"the stored spans of trace {trace_id} are damaged") from None


def peers_of(labels: Mapping[str, str], name: str) -> int:
    """Without a scenario, the service and the root's name say what the task was."""
    task = labels.get("scenario") or (labels.get("service"), name)
    return checksum(_encode((task, labels.get("version"))))


def summary_row(run: Summary, settings: int) -> dict[str, Any]:
    kind = run.failure[:4] if run.failure else (None,) * 4
    return {
        "trace_id": run.trace_id.hex(),
        "started_at": min(run.start, LATEST_TIME),
        "spans": run.spans,
        "outcome": run.outcome.value,
        **{
            name: index_text(run.labels.get(name))
            for name in ("environment", "scenario", "version")
        },
        **{name: index_text(part) for name, part in zip(FAILURE_KIND, kind, strict=True)},
        "findings": sum({FINDING_BITS[finding.kind] for finding in run.findings}),
        "peers": peers_of(run.labels, run.name),
        "weight": run.weighted(columns.COUNT),
        "failure_weight": run.weighted(columns.FAILED),
        "routine": int(stands_for_routine(run, any(share.weight > 1 for share in run.shares))),
        "format": SUMMARY_VERSION,
        "settings": settings,
        "summary": _encode(run),
    }


def update_hours(
    database: Database,
    connection: Connection,
    added: Iterable[Mapping[Any, Any]],
    removed: Iterable[Mapping[Any, Any]],
) -> None:
    """Keeps the hourly totals in step with the rows of `traces` that come and go."""
    changes: dict[tuple[Any, ...], list[float]] = {}
    for sign, rows in ((1, added), (-1, removed)):
        for key, amounts in (part for row in rows for part in _parts_of_hour(row)):
            earlier = changes.get(key, (0, 0, 0))
            changes[key] = [a + sign * b for a, b in zip(earlier, amounts, strict=True)]
    if not changes:
        return
    names, insert = hours.c.keys(), database.insert(hours)
    sums = {name: hours.c[name] + insert.excluded[name] for name in names[-3:]}
    connection.execute(
        insert.on_conflict_do_update(index_elements=names[:-3], set_=sums),
        [dict(zip(names, (*key, *amounts), strict=True)) for key, amounts in changes.items()],
    )
    if lowered := {key[0] for key, amounts in changes.items() if amounts[0] < 0}:
        connection.execute(delete(hours).where(hours.c.hour.in_(lowered), hours.c.seen <= 0))


def _parts_of_hour(row: Mapping[Any, Any]) -> Iterator[tuple[tuple[Any, ...], tuple[float, ...]]]:
    place = (row["started_at"] // HOUR, row["environment"])
    yield (*place, "", "", "", ""), (1, row["weight"], row["routine"])
    if row["failure_type"]:
        yield (*place, *(row[name] for name in FAILURE_KIND)), (1, row["failure_weight"], 0)
