"""Parcels that wait for one destination."""

from collections import deque
from collections.abc import Callable
from typing import Protocol

from tracekeep.processors.delivery.sender import MAX_BATCH_BYTES, Parcel
from tracekeep.processors.threads import new_reentrant_lock


class Queue(Protocol):
    """The destination's thread takes a batch, and calls `done` before it takes the next."""

    @property
    def bytes(self) -> int:
        """Waiting, or taken and not yet done."""

    def take(self) -> list[Parcel]: ...

    def done(self, *, put_back: bool = False) -> None: ...


class MemoryQueue:
    """Must-keep parcels leave first and are given up last."""

    def __init__(self, limit: int, on_overflow: Callable[[Parcel], None]) -> None:
        self.bytes = 0
        self.limit = limit
        self._on_overflow = on_overflow
        self._lock = new_reentrant_lock()
        self._must_keep: deque[Parcel] = deque()
        self._routine: deque[Parcel] = deque()
        self._taken: list[Parcel] = []

    def put(self, parcel: Parcel) -> None:
        evicted = []
        with self._lock:
            self._line(parcel).append(parcel)
            self.bytes += parcel.size
            while self.bytes > self.limit and (self._routine or len(self._must_keep) > 1):
                oldest = (self._routine or self._must_keep).popleft()
                self.bytes -= oldest.size
                evicted.append(oldest)
        for oldest in evicted:
            self._on_overflow(oldest)

    def take(self) -> list[Parcel]:
        batch: list[Parcel] = []
        # What is in flight cannot be evicted, so routine parcels may fill only a part of the room.
        room = min(MAX_BATCH_BYTES, self.limit // 4)
        with self._lock:
            for line in (self._must_keep, self._routine):
                while line and (not batch or line[0].size <= room):
                    room -= line[0].size
                    batch.append(line.popleft())
        self._taken = batch
        return batch

    def done(self, *, put_back: bool = False) -> None:
        with self._lock:
            for parcel in reversed(self._taken):
                if put_back:
                    self._line(parcel).appendleft(parcel)
                else:
                    self.bytes -= parcel.size
        self._taken = []

    def remaining(self) -> list[Parcel]:
        with self._lock:
            return [*self._taken, *self._must_keep, *self._routine]

    def _line(self, parcel: Parcel) -> deque[Parcel]:
        return self._must_keep if parcel.must_keep else self._routine
