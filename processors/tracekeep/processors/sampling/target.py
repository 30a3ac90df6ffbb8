"""Turns a target of traces a second into a rate for each value of the rule's keys."""

from collections import Counter
from collections.abc import Hashable
from typing import Final

WINDOW_SECONDS: Final = 5.0
MAX_GROUPS: Final = 1000


class TargetRate:
    """A rate depends only on the traces that came before, so weights stay true."""

    def __init__(self, per_second: float) -> None:
        # A slow target needs a window long enough to hold some traces.
        self._window = max(WINDOW_SECONDS, 5 / per_second)
        self._budget = per_second * self._window
        self._share = self._budget
        self._window_end = float("-inf")
        self._previous: Counter[Hashable] = Counter()
        self._current: Counter[Hashable] = Counter()
        self._spent = 0.0

    def rate(self, group: Hashable, now: float) -> float:
        if now >= self._window_end:
            self._previous = self._current if now < self._window_end + self._window else Counter()
            self._current, self._spent = Counter(), 0.0
            self._share = _fair_share(self._budget, sorted(self._previous.values()))
            self._window_end = now + self._window
        if group not in self._current and len(self._current) >= MAX_GROUPS:
            group = None
        self._current[group] += 1
        seen, expected = self._current[group], self._previous[group]
        rate = self._share / max(seen, expected)
        if self._spent > self._budget and seen > expected:
            # A burst or a crowd of new values has used up the window's budget.
            rate *= (self._budget / self._spent) ** 4 / len(self._current)
        rate = min(1.0, rate)
        self._spent += rate
        return rate


def _fair_share(budget: float, counts: list[int]) -> float:
    """What each group may keep, when those that need less leave the rest to the others."""
    left = budget
    for served, count in enumerate(counts):
        share = left / (len(counts) - served)
        if count > share:
            return share
        left -= count
    return budget
