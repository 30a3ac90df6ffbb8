"""A bounded cache whose hits cost one dictionary look-up, for work done once per key."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


def _length_of_text(key: object) -> int:
    return len(key) if isinstance(key, (str, bytes)) else 0


class Memo(dict[K, V]):
    def __init__(
        self,
        compute: Callable[[K], V],
        limit: int = 4096,
        longest_key: int = 512,
        length_of: Callable[[K], int] = _length_of_text,
    ) -> None:
        self._compute = compute
        self._limit = limit
        self._longest_key = longest_key
        self._length_of = length_of

    def __missing__(self, key: K) -> V:
        value = self._compute(key)
        if self._length_of(key) <= self._longest_key:
            if len(self) >= self._limit:
                self.clear()
            self[key] = value
        return value


def memo_by_keys(compute: Callable[[tuple[Any, ...]], V]) -> Memo[tuple[Any, ...], V]:
    """For work done once per set of attribute keys. A key takes about 50 bytes beside its text."""
    return Memo(compute, 1024, 2**14, lambda keys: sum(map(len, keys)) + 50 * len(keys))
