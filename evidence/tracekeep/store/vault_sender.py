"""The destination that fills the vault, from the processor or the gateway."""

import time
from collections.abc import Sequence
from typing import Final

from tracekeep.processors.config import Config
from tracekeep.processors.delivery.sender import Parcel, TryAgainError
from tracekeep.processors.model import Span
from tracekeep.processors.notices import warn
from tracekeep.store.errors import StoreError, needing_extra

with needing_extra("the vault needs"):
    from tracekeep.store.engines import engine_for
    from tracekeep.store.store import Store
    from tracekeep.store.vault_parcels import Packer, read_deposit

_PURGE_SECONDS: Final = 600


class VaultSender:
    def __init__(self, config: Config) -> None:
        engine_for(config).dispose()  # a mistake is refused now; a server that is down is not
        self._config = config
        self._packer = Packer(config)
        self._store: Store | None = None
        self._purge_at = 0.0

    def pack(self, records: Sequence[Span]) -> list[Parcel]:
        return list(self._packer.parcels(records, time.time_ns()))

    def split(self, parcel: Parcel) -> list[Parcel]:
        return []

    def send(self, parcels: Sequence[Parcel]) -> int:
        deposits = [read_deposit(parcel.body) for parcel in parcels]
        try:
            store = self._store = self._store or Store(self._config)
            store.vault.deposit([deposit for deposit in deposits if deposit])
        except StoreError as error:
            raise TryAgainError(str(error)) from None
        self._purge_now_and_then(store)
        pairs = zip(parcels, deposits, strict=True)
        return sum(parcel.count for parcel, deposit in pairs if deposit is None)

    def after_fork(self) -> None:
        """The database looks after its own connections."""

    def close(self) -> None:
        if self._store is not None:
            self._store.close()

    def _purge_now_and_then(self, store: Store) -> None:
        if time.monotonic() >= self._purge_at:
            try:
                # One page at a time, so that new originals don't wait behind a backlog.
                if not store.vault.purge(pages=1).traces:
                    self._purge_at = time.monotonic() + _PURGE_SECONDS
            except StoreError as error:
                warn("%s; expired originals stay for now", str(error))
