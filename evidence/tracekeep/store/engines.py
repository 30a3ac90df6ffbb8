"""All that differs between SQLite and PostgreSQL when connecting."""

import contextlib
import os
import sqlite3
import time
import weakref
from pathlib import Path
from typing import Any, Final

from sqlalchemy import URL, Engine, QueuePool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from tracekeep.processors.config import Config
from tracekeep.processors.errors import ConfigError
from tracekeep.processors.keys import data_directory, explicit_key
from tracekeep.processors.threads import wait_until
from tracekeep.store.errors import StoreError

LOCK_WAIT_SECONDS: Final = 30
CONNECT_SECONDS: Final = 10

_engines: Final[weakref.WeakSet[Engine]] = weakref.WeakSet()


def engine_for(config: Config) -> Engine:
    if config.store.url is None:
        engine = _sqlite(data_directory() / "tracekeep.db")
    else:
        try:
            url = make_url(config.store.url.get_secret_value())
        except (ArgumentError, ValueError):
            raise ConfigError("store.url is not a valid database URL") from None
        is_file = url.drivername == "sqlite"
        engine = _sqlite(Path(url.database or "")) if is_file else _postgresql(url, config)
    _engines.add(engine)
    return engine


def _postgresql(url: URL, config: Config) -> Engine:
    if explicit_key(config) is None:
        raise ConfigError(
            "PostgreSQL needs a key that all hosts share: set TRACEKEEP_KEY or key.file"
        )
    url = url.set(
        drivername="postgresql+psycopg",
        query={"connect_timeout": str(CONNECT_SECONDS), **url.query},
    )
    try:
        # A stricter level would hide, from a transaction, what the lock's last holder wrote.
        return create_engine(
            url, hide_parameters=True, pool_pre_ping=True, isolation_level="READ COMMITTED"
        )
    except ImportError:
        raise StoreError(
            'PostgreSQL needs psycopg; install with: pip install ".[postgres]"'
        ) from None


def _sqlite(file: Path) -> Engine:
    file = file.expanduser().absolute()
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite gives its side files the same mode. Never reopened: a close drops our locks.
        with contextlib.suppress(FileExistsError):
            os.close(os.open(file, os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        raise StoreError(
            f"cannot create {file} ({error.strerror}); set TRACEKEEP_HOME to a writable folder"
        ) from None
    engine = create_engine(
        URL.create("sqlite", database=str(file)),
        hide_parameters=True,
        max_overflow=-1,
        # Without an isolation level, the driver leaves BEGIN to us.
        connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": None},
    )
    event.listen(engine, "connect", _prepare_sqlite)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    def has_write_ahead_log() -> bool:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            return False  # this statement does not wait for a lock by itself
        return True

    wait_until(has_write_ahead_log, time.monotonic() + LOCK_WAIT_SECONDS)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")


def _before_fork() -> None:
    """A child that inherits an open SQLite file believes that it holds the parent's locks."""
    deadline = time.monotonic() + 1
    for engine in list(_engines):
        if engine.name == "sqlite" and isinstance(pool := engine.pool, QueuePool):
            wait_until(lambda: not pool.checkedout(), deadline)
            engine.dispose()


def _in_child() -> None:
    for engine in list(_engines):
        engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
