"""The disk outbox: redacted parcels until each destination has them, and the keep verdicts.

It is an SQLite database in WAL mode, which recovers from a torn last write by itself.
"""

import os
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, NamedTuple

from tracekeep.processors.delivery.sender import MAX_BATCH_BYTES, Parcel
from tracekeep.processors.errors import TracekeepError

FORMAT_VERSION: Final = 1
STORED_VERDICTS: Final = 50_000

_SCHEMA: Final = f"""
BEGIN;
CREATE TABLE parcels (
    id INTEGER PRIMARY KEY AUTOINCREMENT, destination TEXT NOT NULL, signal TEXT NOT NULL,
    must_keep INTEGER NOT NULL, count INTEGER NOT NULL, size INTEGER NOT NULL, body BLOB NOT NULL
);
CREATE INDEX parcels_in_order ON parcels (destination, signal, must_keep DESC, id, size);
CREATE TABLE verdicts (
    id INTEGER PRIMARY KEY, trace_id BLOB NOT NULL, rule TEXT NOT NULL, randomness INTEGER NOT NULL,
    by_session INTEGER NOT NULL, classes INTEGER NOT NULL, partial TEXT
);
CREATE TABLE destinations (name TEXT PRIMARY KEY);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_PRAGMAS: Final = (
    "locking_mode=EXCLUSIVE",
    "journal_mode=WAL",
    f"journal_size_limit={2**23}",
    "secure_delete=OFF",  # nothing here is plaintext, and zeroing would double the writes
)
_BATCH_PARCELS: Final = 500


class Lane(NamedTuple):
    destination: str
    signal: str


class StoredVerdict(NamedTuple):
    trace_id: bytes
    rule: str
    randomness: int
    by_session: bool
    classes: int
    partial: str | None


class OutboxError(TracekeepError):
    pass


class Outbox:
    """Any thread may use it. One process at a time can have it open."""

    def __init__(
        self, directory: Path, limit: int, on_loss: Callable[[Lane, Parcel], None]
    ) -> None:
        self.limit = limit
        self.bytes: Counter[Lane] = Counter()
        self.must_keep_bytes = 0
        self._on_loss = on_loss
        self._lock = threading.RLock()
        # Delivered, but a full disk has not yet let us delete them.
        self._finished: set[int] = set()
        self._in_flight: set[int] = set()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = directory / "outbox.sqlite"
        # Held to the end, as closing any descriptor of a file drops the process's locks on it.
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            self._db = sqlite3.connect(
                path, timeout=1, isolation_level=None, check_same_thread=False
            )
            self._open(path)
        except sqlite3.Error as error:
            in_use = error.sqlite_errorname == "SQLITE_BUSY"
            cause = "another gateway has it; set gateway.outbox.directory" if in_use else error
            raise OutboxError(f"cannot open the outbox {path}: {cause}") from None

    def _open(self, path: Path) -> None:
        for pragma in _PRAGMAS:
            self._db.execute(f"PRAGMA {pragma}")
        [version] = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise OutboxError(f"the outbox {path} has format {version}; upgrade tracekeep")
        self._db.executescript(_SCHEMA if version == 0 else "BEGIN EXCLUSIVE; COMMIT")
        self._recount()

    def _recount(self) -> None:
        rows = self._db.execute(
            "SELECT destination, signal, sum(size), sum(size * must_keep) "
            "FROM parcels GROUP BY 1, 2"
        ).fetchall()
        self.bytes = Counter({Lane(name, signal): size for name, signal, size, _ in rows})
        self.must_keep_bytes = sum(row[3] for row in rows)

    @property
    def is_full(self) -> bool:
        """Of must-keep parcels, which are never given up."""
        return self.must_keep_bytes >= self.limit

    def readdress(self, configured: Sequence[str], own: Iterable[str]) -> list[str]:
        """If one exporter has replaced others, it inherits what they were owed.

        Returns the destinations that are still owed something and are no longer configured.
        """
        with self._lock:
            known = {name for (name,) in self._db.execute("SELECT name FROM destinations")}
            gone = {lane.destination for lane in self.bytes} - {*configured, *own}
            new = set(configured) - known
            if not new and known == set(configured):
                return sorted(gone)
            with self._transaction(durable=True):
                if len(new) == 1:
                    moves = [(*new, name) for name in gone]
                    self._db.executemany(
                        "UPDATE parcels SET destination = ? WHERE destination = ?", moves
                    )
                    gone = set()
                self._db.execute("DELETE FROM destinations")
                self._db.executemany(
                    "INSERT INTO destinations VALUES (?)", [(n,) for n in set(configured)]
                )
            self._recount()
            return sorted(gone)

    def verdicts(self) -> list[StoredVerdict]:
        with self._lock:
            return [
                StoredVerdict(*row[1:])
                for row in self._db.execute("SELECT * FROM verdicts ORDER BY id")
            ]

    def save(
        self, parcels: Sequence[tuple[Lane, Parcel]], verdicts: Sequence[StoredVerdict]
    ) -> None:
        """All or nothing. If any of it is must-keep, it is on the disk when this returns."""
        durable = bool(verdicts) or any(parcel.must_keep for _, parcel in parcels)
        rows = [(*lane, each.must_keep, each.count, each.size, each.body) for lane, each in parcels]
        with self._lock:
            with self._transaction(durable=durable):
                self._db.executemany("INSERT INTO parcels VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)
                if verdicts:
                    self._db.executemany(
                        "INSERT INTO verdicts VALUES (NULL, ?, ?, ?, ?, ?, ?)", verdicts
                    )
                    self._db.execute(
                        "DELETE FROM verdicts WHERE id <= last_insert_rowid() - ?",
                        (STORED_VERDICTS,),
                    )
            for lane, parcel in parcels:
                self._account(lane, parcel, 1)

    def evict(self, wanted: int) -> bool:
        """Gives up the oldest routine parcels to free so many bytes. False if there were none."""
        with self._lock:
            victims: list[tuple[int, Lane, Parcel]] = []
            query = "SELECT id, destination, signal, count, size FROM parcels WHERE NOT must_keep"
            cursor = self._db.execute(query)
            for parcel_id, destination, signal, count, size in cursor:
                if wanted <= 0 or len(victims) == _BATCH_PARCELS:
                    break
                if parcel_id not in self._in_flight and parcel_id not in self._finished:
                    victims.append(
                        (parcel_id, Lane(destination, signal), Parcel(None, size, count))
                    )
                    wanted -= size
            cursor.close()
            if not victims and not self._finished:
                return False
            self._delete([parcel_id for parcel_id, _, _ in victims])
            for _, lane, parcel in victims:
                self._account(lane, parcel, -1)
                self._on_loss(lane, parcel)
            return bool(victims)

    def take(self, lane: Lane) -> dict[int, Parcel]:
        """The next batch by id, must-keep parcels first."""
        batch: dict[int, Parcel] = {}
        with self._lock:
            waiting = self._db.execute(
                "SELECT id, size FROM parcels WHERE destination = ? AND signal = ? "
                "ORDER BY must_keep DESC, id LIMIT ?",
                (*lane, _BATCH_PARCELS + len(self._finished)),
            ).fetchall()
            room = MAX_BATCH_BYTES
            for parcel_id, size in (row for row in waiting if row[0] not in self._finished):
                room -= size
                if batch and room < 0:
                    break
                query = "SELECT body, size, count, must_keep FROM parcels WHERE id = ?"
                body, _, count, must_keep = self._db.execute(query, (parcel_id,)).fetchone()
                batch[parcel_id] = Parcel(body, size, count, bool(must_keep))
            self._in_flight |= batch.keys()
        return batch

    def done(self, lane: Lane, batch: dict[int, Parcel], *, put_back: bool) -> None:
        with self._lock:
            self._in_flight -= batch.keys()
            if not put_back:
                self._finished |= batch.keys()
                for parcel in batch.values():
                    self._account(lane, parcel, -1)
                self._delete([])

    def close(self) -> None:
        with self._lock:
            self._db.close()
            os.close(self._descriptor)

    def _account(self, lane: Lane, parcel: Parcel, sign: int) -> None:
        self.bytes[lane] += sign * parcel.size
        self.must_keep_bytes += sign * parcel.size * parcel.must_keep

    def _delete(self, ids: list[int]) -> None:
        """Not made durable: after a power cut, a parcel may be sent again."""
        with self._transaction(durable=False):
            self._db.executemany(
                "DELETE FROM parcels WHERE id = ?", [(i,) for i in (*ids, *self._finished)]
            )
        self._finished.clear()

    def _reserve(self) -> None:
        """Gives the main file room for all that is in the log.

        Otherwise the log could fill the disk, and then be neither emptied nor deleted from.
        """
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        [needed] = self._db.execute(query).fetchone()
        size = os.fstat(self._descriptor).st_size
        if needed > size and hasattr(os, "posix_fallocate"):
            os.posix_fallocate(self._descriptor, size, needed - size)

    @contextmanager
    def _transaction(self, *, durable: bool) -> Iterator[None]:
        try:
            self._db.execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
            self._db.execute("BEGIN")
            with self._db:
                yield
                self._reserve()
        except (sqlite3.Error, OSError) as error:
            # On a full disk, this lets the next write reuse the log's space.
            with suppress(sqlite3.Error):
                self._db.execute("PRAGMA wal_checkpoint(RESTART)")
            raise OutboxError(f"cannot write to the outbox: {error}") from None


class OutboxQueue:
    """One lane of the outbox, as a courier's queue."""

    def __init__(self, outbox: Outbox, lane: Lane) -> None:
        self._outbox = outbox
        self._lane = lane
        self._taken: dict[int, Parcel] = {}

    @property
    def bytes(self) -> int:
        return self._outbox.bytes[self._lane]

    def take(self) -> list[Parcel]:
        self._taken = self._outbox.take(self._lane) if self.bytes else {}
        return list(self._taken.values())

    def done(self, *, put_back: bool = False) -> None:
        with suppress(OutboxError):  # the next deletion takes these along
            self._outbox.done(self._lane, self._taken, put_back=put_back)
        self._taken = {}
