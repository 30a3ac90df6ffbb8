"""The destination that stores kept spans, from the processor or the gateway."""

import time
from collections.abc import Sequence
from typing import Final

from tracekeep.exporters.framing import MalformedError
from tracekeep.exporters.protobuf import read_request, write_requests
from tracekeep.processors.config import Config
from tracekeep.processors.delivery.sender import Parcel, TryAgainError
from tracekeep.processors.model import Span
from tracekeep.processors.notices import warn
from tracekeep.store.errors import StoreError, needing_extra

with needing_extra("storing traces needs"):
    from tracekeep.store.database import Database
    from tracekeep.store.engines import engine_for
    from tracekeep.store.traces import TraceStore

_TIDY_SECONDS: Final = 60


class TraceSender:
    def __init__(self, config: Config) -> None:
        # A wrong URL is refused here. A server that is down only delays the first delivery.
        engine_for(config).dispose()
        self._config = config
        self._database: Database | None = None
        self._tidy_at = 0.0

    def pack(self, records: Sequence[Span]) -> list[Parcel]:
        return write_requests(records)

    def split(self, parcel: Parcel) -> list[Parcel]:
        """The store finds nothing too large."""
        return []

    def send(self, parcels: Sequence[Parcel]) -> int:
        spans: list[Span] = []
        unreadable = 0
        for parcel in parcels:
            try:
                spans += read_request("traces", parcel.body)
            except MalformedError:
                unreadable += parcel.count
        try:
            self._database = self._database or Database(self._config)
            store = TraceStore(self._database)
            store.add(spans)
        except StoreError as error:
            raise TryAgainError(str(error)) from None
        try:
            # A few pages at a time, so that new spans don't wait for a long clean-up.
            if time.monotonic() >= self._tidy_at and store.tidy(_TIDY_SECONDS, pages=10):
                self._tidy_at = time.monotonic() + _TIDY_SECONDS
        except StoreError as error:
            warn("%s; expired traces stay for now", str(error))
        return unreadable

    def after_fork(self) -> None:
        """The database forgets its own connections."""

    def close(self) -> None:
        if self._database:
            self._database.close()
