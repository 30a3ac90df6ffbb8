"""Items in order of time. A request brings many at one time, so those share an entry."""

import heapq
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Timetable(Generic[T]):
    def __init__(self) -> None:
        self._times: list[float] = []
        self._items: dict[float, list[T]] = {}

    def add(self, time: float, item: T) -> None:
        if time in self._items:
            self._items[time].append(item)
        else:
            self._items[time] = [item]
            heapq.heappush(self._times, time)

    def take_until(self, latest: float) -> Iterator[tuple[float, list[T]]]:
        """Earliest first, those that are added meanwhile included."""
        while self._times and self._times[0] <= latest:
            time = heapq.heappop(self._times)
            yield time, self._items.pop(time)
