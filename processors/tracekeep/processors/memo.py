"""A bounded cache whose hits cost one dictionary look-up, for work done once per key."""

from collections.abc import Callable, Hashable
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Memo(dict[K, V]):
    def __init__(
        self, compute: Callable[[K], V], limit: int = 4096, longest_key: int = 512
    ) -> None:
        self._compute = compute
        self._limit = limit
        self._longest_key = longest_key

    def __missing__(self, key: K) -> V:
        value = self._compute(key)
        if not isinstance(key, (str, bytes)) or len(key) <= self._longest_key:
            if len(self) >= self._limit:
                self.clear()
            self[key] = value
        return value
