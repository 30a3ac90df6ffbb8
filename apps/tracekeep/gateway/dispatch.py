"""Takes what the engine releases to the outbox, and from there to each destination."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Final

from tracekeep.exporters.outbox import Lane, Outbox, OutboxError, OutboxQueue, StoredVerdict
from tracekeep.processors.config import Config
from tracekeep.processors.config.exporters import Signal
from tracekeep.processors.delivery.courier import Courier
from tracekeep.processors.delivery.destinations import configured_routes
from tracekeep.processors.delivery.sender import Parcel, SendError
from tracekeep.processors.keys import data_directory
from tracekeep.processors.notices import logger, warn, warn_of_fault
from tracekeep.processors.totals import Totals

SIGNALS: Final[tuple[Signal, ...]] = ("traces", "logs", "metrics")


class Dispatch:
    def __init__(self, config: Config, totals: Totals) -> None:
        self._totals = totals
        routes = {
            Lane(route.name, signal): route
            for signal in SIGNALS
            for route in configured_routes(config, signal)
        }
        settings = config.gateway.outbox
        self.outbox = Outbox(
            settings.directory or data_directory() / "outbox", settings.size, self._count_loss
        )
        labels = [exporter.label for exporter in config.exporters]
        for name in self.outbox.readdress(labels, own=("store", "vault")):
            logger.warning("the outbox holds data for %s; name an exporter so to deliver it", name)
        self._couriers = {
            lane: Courier(
                *lane, route.sender, OutboxQueue(self.outbox, lane), totals, outlasts_denial=True
            )
            for lane, route in routes.items()
        }
        self._saving = threading.Lock()
        self._parcels: list[tuple[Lane, Parcel]] = []
        self._verdicts: list[StoredVerdict] = []
        self._is_stuck = False

    @property
    def has_room(self) -> bool:
        return not self._is_stuck and not self.outbox.is_full

    def add_records(self, signal: Signal, records: Sequence[Any], *, must_keep: bool) -> None:
        packed: dict[Any, list[Parcel]] = {}  # destinations that take OTLP share the encoding
        for lane, courier in self._couriers.items():
            if records and lane.signal == signal:
                pack = type(courier.sender).pack
                try:
                    packed[pack] = packed.get(pack) or courier.sender.pack(records)
                except Exception as error:
                    warn_of_fault(f"encoding for {courier.name}", error)
                    courier.count_loss(Parcel(None, 0, len(records), must_keep), "unencodable")
                self._add(lane, packed.get(pack, []), must_keep)

    def add_parcels(self, signal: Signal, parcels: list[Parcel]) -> None:
        for lane in self._couriers:
            if lane.signal == signal:
                self._add(lane, parcels, False)

    def add_verdicts(self, verdicts: list[StoredVerdict]) -> None:
        self._verdicts += verdicts

    def save(self) -> bool:
        """True once everything must-keep that was added before this call is on the disk."""
        with self._saving:
            # Other threads may append meanwhile, and what they add stays for their own call.
            parcels, verdicts = self._parcels[:], self._verdicts[:]
            if not parcels and not verdicts:
                return True
            unsaved = self._write(parcels, verdicts)
            self._parcels[: len(parcels)] = unsaved or []
            if unsaved is None:
                del self._verdicts[: len(verdicts)]
            self._is_stuck = unsaved is not None
        for lane in {lane for lane, _ in parcels}:
            self._couriers[lane].wake()
        return unsaved is None

    def close(self, deadline: float) -> None:
        """What cannot be delivered in time stays in the outbox for the next start."""
        self.save()
        for courier in self._couriers.values():
            courier.hurry()
        for courier in self._couriers.values():
            courier.drain(deadline)
            courier.stop()
        for lane, parcel in [] if self.save() else self._parcels:
            try:
                self._couriers[lane].sender.send([parcel])
            except SendError:
                self._couriers[lane].count_loss(parcel, "disk_full")
        self.outbox.close()

    def _add(self, lane: Lane, parcels: list[Parcel], must_keep: bool) -> None:
        for parcel in parcels:
            parcel.must_keep = must_keep
            self._parcels.append((lane, parcel))

    def _write(
        self, parcels: list[tuple[Lane, Parcel]], verdicts: list[StoredVerdict]
    ) -> list[tuple[Lane, Parcel]] | None:
        """None if it worked, and otherwise the must-keep parcels, to be tried again."""
        outbox, size = self.outbox, sum(parcel.size for _, parcel in parcels)
        for _ in range(2):  # a failed write empties the log, which may be all that it needs
            with suppress(OutboxError):
                outbox.save(parcels, verdicts)
                while (excess := outbox.bytes.total() - outbox.limit) > 0 and self._evict(excess):
                    pass
                return None
        vital = [(lane, parcel) for lane, parcel in parcels if parcel.must_keep]
        for lane, parcel in parcels:
            if not parcel.must_keep:
                self._count_loss(lane, parcel, "disk_full")
        self._evict(max(size, 2**20))
        try:
            outbox.save(vital, verdicts)
        except OutboxError as error:
            warn("%s; senders are told to retry", str(error))
            return vital
        return None

    def _evict(self, size: int) -> bool:
        with suppress(OutboxError):
            return self.outbox.evict(size)
        return False

    def _count_loss(self, lane: Lane, parcel: Parcel, cause: str = "outbox_full") -> None:
        self._totals.lost(*lane, cause, parcel.must_keep, parcel.count)
        warn("%s: gave up routine %s (%s)", lane.destination, lane.signal, cause)
