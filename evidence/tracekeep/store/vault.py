"""Originals of kept traces: deposited encrypted, revealed with a reason, expired and erased."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple

from msgspec.structs import asdict
from sqlalchemy import Connection, Table, case, delete, exists, func, select, update

from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.redaction.digest import WITHHELD, Digester, is_digest
from tracekeep.store.audit import Audit
from tracekeep.store.database import Database
from tracekeep.store.errors import NotFoundError, UnreadableError
from tracekeep.store.keyring import Keyring
from tracekeep.store.tables import erasures, originals, owners, uses
from tracekeep.store.values import required_text
from tracekeep.store.vault_keys import reading_keys
from tracekeep.store.vault_parcels import MUST_KEEP, Deposit

# Without it, an original could be removed as unused while a new use of it is being added.
LOCK: Final = "vault"

_PAGE: Final = 500


class Removed(NamedTuple):
    """`traces` lost at least one original; `originals` are gone, as no other trace uses them."""

    traces: int
    originals: int


class Contents(NamedTuple):
    traces: int
    originals: int
    bytes: int


def pages_of(values: Iterable[str]) -> Iterator[list[str]]:
    """Databases limit how many values one statement takes."""
    remaining = iter(sorted(values))
    while page := list(itertools.islice(remaining, _PAGE)):
        yield page


class Vault:
    def __init__(self, database: Database, keyring: Keyring, audit: Audit) -> None:
        self._database = database
        self._keyring = keyring
        self._audit = audit

    def reveal(self, digest: str, *, by: str, reason: str, key_files: Sequence[Path] = ()) -> bytes:
        """The original, once the audit trail has the entry. Refusals are audited too.

        The reading key comes from `key_files` or else the config, or `TRACEKEEP_READING_KEY`.
        """
        required_text(reason, "the reason")
        if not is_digest(digest) or digest == WITHHELD:
            raise TracekeepError("expected a whole digest, such as tk1:5be1c0de:0f3a...6284:57")
        try:
            original, traces = self._read(digest, key_files)
        except TracekeepError as error:
            self._audit.record("vault.refused", digest, by, reason=reason, cause=str(error))
            raise
        only = traces[0] if len(traces) == 1 else None
        self._audit.record("vault.revealed", digest, by, reason=reason, trace_id=only)
        return original

    def holds(self, digests: Iterable[str]) -> set[str]:
        """Those of `digests` that can be revealed. This needs no reading key and is not audited."""
        live = select(uses.c.digest).where(uses.c.expires_at > time.time_ns()).distinct()
        with self._database.reading() as connection:
            return {
                digest
                for page in pages_of(filter(is_digest, digests))
                for digest in connection.scalars(live.where(uses.c.digest.in_(page)))
            }

    def contents(self) -> Contents:
        sizes = select(func.count(), func.coalesce(func.sum(func.length(originals.c.sealed)), 0))
        with self._database.reading() as connection:
            traces = connection.scalar(select(func.count(uses.c.trace_id.distinct())))
            count, size = connection.execute(sizes).one()
        return Contents(traces or 0, count, size)

    def deposit(self, deposits: Sequence[Deposit]) -> None:
        """Repeating a deposit changes nothing."""
        fresh = self._database.insert(originals)
        # After a change of reading key, content that comes again moves to the new one.
        store_once = fresh.on_conflict_do_update(
            index_elements=[originals.c.digest],
            set_={"recipient": fresh.excluded.recipient, "sealed": fresh.excluded.sealed},
            where=originals.c.recipient != fresh.excluded.recipient,
        )
        with self._database.writing(LOCK) as connection:
            for deposit in deposits:
                rows = [
                    {"digest": digest, "recipient": deposit.recipient, "sealed": sealed}
                    for digest, sealed in deposit.originals.items()
                ]
                if rows:
                    connection.execute(store_once, rows)
                self._keep_longest(connection, uses, deposit.uses)
                self._keep_longest(connection, owners, deposit.owners)
            traces = {entry.trace_id for each in deposits for entry in each.uses}
            traces |= {entry.trace_id for each in deposits for entry in each.owners}
            _lengthen_routine_uses(connection, traces)
            remove_traces(connection, _erased_among(connection, traces))

    def purge(self, pages: int | None = None) -> Removed:
        """Removes what has expired. Whoever fills the vault does this now and then."""
        traces: set[str] = set()
        gone, now = 0, time.time_ns()
        for _ in itertools.islice(itertools.count(), pages):
            with self._database.writing(LOCK) as connection:
                due = select(uses.c.trace_id).where(uses.c.expires_at <= now).limit(_PAGE)
                page = sorted(set(connection.scalars(due)))
                gone += _remove_uses(
                    connection, uses.c.trace_id.in_(page), uses.c.expires_at <= now
                )
                if not page:
                    connection.execute(delete(owners).where(owners.c.expires_at <= now))
                    break
            traces.update(page)
        return Removed(len(traces), gone)

    def _read(self, digest: str, key_files: Sequence[Path]) -> tuple[bytes, Sequence[str]]:
        keys = reading_keys(key_files or self._database.config.vault.reading_key_files)
        if not keys:
            raise UnreadableError(
                "revealing needs the vault's reading key: name its file with --key-file or in "
                "vault.reading_key_files, or set TRACEKEEP_READING_KEY"
            )
        live = (uses.c.digest == digest, uses.c.expires_at > time.time_ns())
        with self._database.reading() as connection:
            traces = connection.scalars(select(uses.c.trace_id).where(*live).limit(2)).all()
            row = connection.execute(select(originals).where(originals.c.digest == digest)).first()
        if row is None or not traces:
            raise NotFoundError(
                "the vault has no such original: it was never stored, has expired or was erased"
            )
        key = next((key for key in keys if key.public.id == row.recipient), None)
        if key is None:
            raise UnreadableError("this original is encrypted for another reading key")
        original = key.unseal(digest, row.sealed)
        # Anyone with the public key can encrypt, so only the digest vouches for the content.
        made_with = self._keyring.keys.get(digest.split(":")[1])
        if made_with and Digester(made_with).digest_bytes(original) != digest:
            raise UnreadableError("the stored original does not match its digest")
        return original, traces

    def _keep_longest(self, connection: Connection, table: Table, entries: Sequence[Any]) -> None:
        fresh = self._database.insert(table)
        new, old = fresh.excluded, table.c
        changes = {
            "expires_at": case(
                (new.expires_at > old.expires_at, new.expires_at), else_=old.expires_at
            )
        }
        if "started_at" in old:
            earlier = new.started_at < old.started_at
            changes["started_at"] = case((earlier, new.started_at), else_=old.started_at)
        if entries:
            statement = fresh.on_conflict_do_update(index_elements=table.primary_key, set_=changes)
            connection.execute(statement, [asdict(entry) for entry in entries])


def remove_traces(connection: Connection, trace_ids: Iterable[str]) -> Removed:
    """The caller holds the vault's lock."""
    traces = gone = 0
    for page in pages_of(trace_ids):
        of_page = uses.c.trace_id.in_(page)
        traces += (
            connection.scalar(select(func.count(uses.c.trace_id.distinct())).where(of_page)) or 0
        )
        gone += _remove_uses(connection, of_page)
    return Removed(traces, gone)


def _remove_uses(connection: Connection, *which: Any) -> int:
    digests = set(connection.scalars(select(uses.c.digest).where(*which)))
    connection.execute(delete(uses).where(*which))
    unused = delete(originals).where(~exists().where(uses.c.digest == originals.c.digest))
    return sum(
        connection.execute(unused.where(originals.c.digest.in_(page))).rowcount
        for page in pages_of(digests)
    )


def _lengthen_routine_uses(connection: Connection, trace_ids: Iterable[str]) -> None:
    until = (
        select(owners.c.expires_at)
        .where(owners.c.owner == MUST_KEEP, owners.c.trace_id == uses.c.trace_id)
        .scalar_subquery()
    )
    too_short = update(uses).where(uses.c.is_routine, uses.c.expires_at < until)
    for page in pages_of(trace_ids):
        connection.execute(too_short.where(uses.c.trace_id.in_(page)).values(expires_at=until))


def _erased_among(connection: Connection, trace_ids: Iterable[str]) -> set[str]:
    """Traces that were erased by id, or began before their session or user was."""
    by_owner = select(owners.c.trace_id).where(
        erasures.c.owner == owners.c.owner, erasures.c.at >= owners.c.started_at
    )
    erased: set[str] = set()
    for page in pages_of(trace_ids):
        erased.update(connection.scalars(by_owner.where(owners.c.trace_id.in_(page))))
        by_id = select(erasures.c.owner).where(erasures.c.owner.in_([f"trace:{id}" for id in page]))
        erased.update(owner.removeprefix("trace:") for owner in connection.scalars(by_id))
    return erased
