"""Turns redacted spans' originals into encrypted parcels, which may wait on disk."""

import math
from collections.abc import Iterator, Sequence
from typing import Final

import msgspec

from tracekeep.conventions import attributes as keys
from tracekeep.processors.config import Config
from tracekeep.processors.config.sampling import Builtin
from tracekeep.processors.delivery.sender import MAX_BATCH_BYTES, Parcel
from tracekeep.processors.keys import lasting_key
from tracekeep.processors.model import Span
from tracekeep.processors.notices import warn
from tracekeep.processors.redaction.digest import Digester
from tracekeep.store.vault_keys import PublicKey

MAX_ORIGINAL_BYTES: Final = MAX_BATCH_BYTES - 4096
# Spans that left as routine may turn out to belong to a failure, and should then stay as long.
MUST_KEEP: Final = "must-keep"

_FORMAT: Final = b"tracekeep vault 1\n"
_ENTRY_BYTES: Final = 256  # no less than one use or owner, or the framing of an original
_CACHE_BYTES: Final = 4 * 2**20
_KEEPING_RULES: Final = tuple(Builtin)
_RECEIPT_KEYS: Final = (
    keys.WRITE_TARGET,
    keys.WRITE_PARAMETERS_DIGEST,
    keys.WRITE_RECEIPT,
    keys.WRITE_READ_BACK,
)


class Use(msgspec.Struct, array_like=True):
    digest: str
    trace_id: str
    expires_at: int
    is_routine: bool


class Owner(msgspec.Struct, array_like=True):
    owner: str
    trace_id: str
    started_at: int
    expires_at: int


class Deposit(msgspec.Struct):
    recipient: str
    originals: dict[str, bytes] = {}
    uses: list[Use] = []
    owners: list[Owner] = []


def read_deposit(body: bytes) -> Deposit | None:
    """None for a damaged parcel, or one in a format that we don't know."""
    try:
        is_ours = body.startswith(_FORMAT)
        return msgspec.msgpack.decode(body[len(_FORMAT) :], type=Deposit) if is_ours else None
    except msgspec.DecodeError:
        return None


class Packer:
    def __init__(self, config: Config) -> None:
        assert config.vault.public_key is not None
        self._public = PublicKey(config.vault.public_key)
        self._retention = config.vault.retention
        self._digest = Digester(lasting_key(config)).digest
        # System prompts and earlier turns come again and again.
        self._sealed: dict[str, bytes] = {}
        self._sealed_bytes = 0

    def parcels(self, spans: Sequence[Span], now: int) -> Iterator[Parcel]:
        deposit, size, count = Deposit(self._public.id), _ENTRY_BYTES, 0
        since: dict[tuple[str, str], int] = {}
        for span in spans:
            for entry, original in self._entries(span, now):
                if isinstance(entry, Owner):  # most spans of a trace name the same ones
                    if since.get((entry.owner, entry.trace_id), math.inf) <= entry.started_at:
                        continue
                    since[entry.owner, entry.trace_id] = entry.started_at
                if size + len(original) + 2 * _ENTRY_BYTES > MAX_BATCH_BYTES:
                    yield _parcel(deposit, count)
                    deposit, size, count = Deposit(self._public.id), _ENTRY_BYTES, 0
                size += _ENTRY_BYTES
                if isinstance(entry, Owner):
                    deposit.owners.append(entry)
                    continue
                deposit.uses.append(entry)
                if entry.digest not in deposit.originals:
                    deposit.originals[entry.digest] = self._seal(entry.digest, original)
                    size += len(original) + _ENTRY_BYTES
            count += 1
        if deposit.uses or deposit.owners:
            yield _parcel(deposit, count)

    def _entries(self, span: Span, now: int) -> Iterator[tuple[Use | Owner, bytes]]:
        attributes, trace_id, retention = span.attributes, span.trace_id.hex(), self._retention
        is_must_keep = attributes.get(keys.SAMPLING_RULE) in _KEEPING_RULES
        usual = retention.must_keep if is_must_keep else retention.routine
        # The trace's other spans may stay longer, and must still be found to be erased.
        owned_for = max(retention.routine, retention.must_keep, retention.receipts)
        for kind in ("session", "user"):
            if (value := attributes.get(f"{kind}.id")) not in (None, ""):
                owner = f"{kind}:{self._digest(value)}"
                yield Owner(owner, trace_id, span.start, now + int(owned_for * 1e9)), b""
        if is_must_keep:
            yield Owner(MUST_KEEP, trace_id, span.start, now + int(usual * 1e9)), b""
        receipts = [attributes.get(key) for key in _RECEIPT_KEYS]
        for digest, original in (span.originals or {}).items():
            is_receipt = digest in receipts
            seconds = retention.receipts if is_receipt else usual
            if len(original) > MAX_ORIGINAL_BYTES:
                warn(
                    "an original of over %s is not kept in the vault",
                    f"{MAX_ORIGINAL_BYTES:,} bytes",
                )
            elif seconds:
                yield (
                    Use(
                        digest, trace_id, now + int(seconds * 1e9), not (is_receipt or is_must_keep)
                    ),
                    original,
                )

    def _seal(self, digest: str, original: bytes) -> bytes:
        sealed = self._sealed.get(digest)
        if sealed is None:
            if self._sealed_bytes > _CACHE_BYTES:
                self._sealed, self._sealed_bytes = {}, 0
            sealed = self._sealed[digest] = self._public.seal(digest, original)
            self._sealed_bytes += len(sealed) + _ENTRY_BYTES
        return sealed


def _parcel(deposit: Deposit, spans: int) -> Parcel:
    body = _FORMAT + msgspec.msgpack.encode(deposit)
    return Parcel(body, len(body), spans)
