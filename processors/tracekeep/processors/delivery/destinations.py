"""Fans records out to several destinations, so that a dead one holds up no other."""

import time
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from tracekeep.processors.config import Config
from tracekeep.processors.config.exporters import Exporter, Signal
from tracekeep.processors.delivery.courier import Courier
from tracekeep.processors.delivery.queue import MemoryQueue
from tracekeep.processors.delivery.sender import Parcel, Sender
from tracekeep.processors.notices import warn_of_fault
from tracekeep.processors.plug_ins import plug_in
from tracekeep.processors.threads import start_thread, wait_until
from tracekeep.processors.totals import Totals

_SENDER_CLOSING_SECONDS: Final = 2.0


class Route(NamedTuple):
    name: str
    sender: Sender


def route_to(exporter: Exporter, signal: Signal) -> Route:
    return Route(
        exporter.label, plug_in("senders", "file" if exporter.file else "otlp")(exporter, signal)
    )


def configured_routes(config: Config, signal: Signal) -> list[Route]:
    routes = [route_to(each, signal) for each in config.exporters if signal in each.signals]
    for name, wanted in (("store", config.store.traces), ("vault", config.vault.enabled)):
        if wanted and signal == "traces":
            routes.append(Route(name, plug_in("senders", name)(config)))
    return routes


class Destinations:
    def __init__(self, signal: Signal, queue_bytes: int, totals: Totals) -> None:
        self._signal = signal
        self._queue_bytes = queue_bytes
        self._totals = totals
        self._lanes: list[tuple[MemoryQueue, Courier]] = []
        self._losses_at_last_flush = 0

    @property
    def routes(self) -> list[Route]:
        return [Route(courier.name, courier.sender) for _, courier in self._lanes]

    def add(self, route: Route) -> None:
        def overflowed(parcel: Parcel) -> None:
            courier.count_loss(parcel, "queue_full")

        taken = [courier.name for _, courier in self._lanes]
        name = f"{route.name}-{len(taken) + 1}" if route.name in taken else route.name
        queue = MemoryQueue(self._queue_bytes, overflowed)
        courier = Courier(name, self._signal, route.sender, queue, self._totals)
        self._lanes = [*self._lanes, (queue, courier)]

    def put(self, records: Sequence[Any], *, must_keep: bool) -> None:
        for queue, courier in self._lanes if records else ():
            try:
                parcels = courier.sender.pack(records)
            except Exception as error:
                warn_of_fault(f"encoding for {courier.name}", error)
                courier.count_loss(Parcel(None, 0, len(records), must_keep), "unencodable")
                continue
            for parcel in parcels:
                parcel.must_keep = must_keep
                queue.put(parcel)
            courier.wake()

    def wait_for_room(self, deadline: float) -> bool:
        """For a caller that would rather wait than lose anything."""
        return wait_until(lambda: all(q.bytes <= q.limit // 2 for q, _ in self._lanes), deadline)

    def flush(self, deadline: float) -> bool:
        """Whether everything put since the last flush has been delivered."""
        marks = [
            (queue, {id(parcel): parcel for parcel in queue.remaining()})
            for queue, _ in self._lanes
        ]

        def delivered() -> bool:
            return not any(
                id(parcel) in due for queue, due in marks for parcel in queue.remaining()
            )

        for _, courier in self._lanes:
            courier.send_now()
        in_time = wait_until(delivered, deadline)
        losses = sum(courier.losses for _, courier in self._lanes)
        earlier, self._losses_at_last_flush = self._losses_at_last_flush, losses
        return in_time and losses == earlier

    def close(self, deadline: float, *, close_senders: bool = True) -> None:
        for _, courier in self._lanes:
            courier.hurry()
        for queue, courier in self._lanes:
            courier.drain(deadline)
            courier.stop()
            for parcel in queue.remaining():
                courier.count_loss(parcel, "shutdown")
        for route in self.routes if close_senders else ():
            _close_within(route, min(deadline, time.monotonic() + _SENDER_CLOSING_SECONDS))

    def abandon(self) -> None:
        """In a forked child: what is queued is the parent's to send."""
        for _, courier in self._lanes:
            courier.stop()
            courier.sender.after_fork()


def _close_within(route: Route, deadline: float) -> None:
    """Someone else's exporter may hang on closing, which must not hold up the host's exit."""
    closed = []

    def close() -> None:
        try:
            route.sender.close()
        except Exception as error:
            warn_of_fault(f"closing {route.name}", error)
        closed.append(True)

    try:
        start_thread(close)
    except RuntimeError:  # no thread can start while the interpreter shuts down
        close()
    wait_until(lambda: bool(closed), deadline)
