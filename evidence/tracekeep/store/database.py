"""Opens the database, SQLite or PostgreSQL, and keeps its schema up to date."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from sqlalchemy import Connection, Table, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError, OperationalError, SQLAlchemyError

from tracekeep.processors.config import ConfigSource, load_config
from tracekeep.store import migrations
from tracekeep.store.engines import LOCK_WAIT_SECONDS, engine_for
from tracekeep.store.errors import StoreError


class Database:
    """Safe to share between threads, and to use after a fork.

    Every fault comes out as a `StoreError`, which quotes no statement and no value.
    """

    def __init__(self, config: ConfigSource = None) -> None:
        self.config = load_config(config)
        self.engine = engine_for(self.config)
        self.is_sqlite = self.engine.name == "sqlite"
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    @property
    def location(self) -> str:
        """Where the database is, without credentials."""
        url = self.engine.url
        return str(url.database) if self.is_sqlite else f"{url.host or ''}/{url.database or ''}"

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._translating_faults(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self, *locks: str) -> Iterator[Connection]:
        """One transaction. Those that name the same lock run one at a time; on SQLite, all do."""
        with self._translating_faults(), self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif locks:
                # A frozen holder must not stop every other host for good.
                connection.exec_driver_sql(
                    f"SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'; "
                    f"SET LOCAL idle_in_transaction_session_timeout = '{LOCK_WAIT_SECONDS // 2}s'"
                )
                for lock in sorted(locks):
                    number = zlib.crc32(f"tracekeep {lock}".encode())
                    connection.execute(select(func.pg_advisory_xact_lock(number)))
            yield connection

    def insert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def scrub(self) -> None:
        """After an erasure: SQLite's log still holds the old pages."""
        if self.is_sqlite:
            with self.reading() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _migrate(self) -> None:
        with self.reading() as connection:
            if self._is_up_to_date(connection):
                return
        with self.writing("schema") as connection:
            if not self._is_up_to_date(connection):  # another process may have been first
                migrations.upgrade(connection)

    def _is_up_to_date(self, connection: Connection) -> bool:
        known, current = migrations.known_revisions(), migrations.current_revision(connection)
        if current is not None and current not in known:
            raise StoreError(
                f"the database {self.location} has schema {current!r}, and this tracekeep knows "
                f"only up to {known[-1]!r}; upgrade tracekeep"
            )
        return current == known[-1]

    @contextmanager
    def _translating_faults(self) -> Iterator[None]:
        try:
            yield
        except SQLAlchemyError as error:
            origin = error.orig if isinstance(error, DBAPIError) else error
            # PostgreSQL quotes values in its other errors.
            is_safe = isinstance(error, OperationalError) or (
                self.is_sqlite and isinstance(error, DBAPIError)
            )
            cause = str(origin).partition("\n")[0] if is_safe else type(origin).__name__
            raise StoreError(f"cannot use the database {self.location}: {cause}") from None
