"""Limits on a run, and what has been spent against them."""

import math
import time
from dataclasses import dataclass, fields
from typing import Final

from tracekeep.conventions import attributes as keys
from tracekeep.processors.errors import TracekeepError
from tracekeep.store.records import Amounts

REMAINING_KEYS: Final = {
    "seconds": keys.BUDGET_TIME_REMAINING,
    "tokens": keys.BUDGET_TOKENS_REMAINING,
    "tool_calls": keys.BUDGET_TOOL_CALLS_REMAINING,
    "cost": keys.BUDGET_COST_REMAINING,
}


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The most that a run may spend. Tokens are input and output together; cost is in dollars."""

    seconds: float | None = None
    tokens: int | None = None
    tool_calls: int | None = None
    cost: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            limit = getattr(self, field.name)
            if limit is not None and not (isinstance(limit, int | float) and 0 <= limit < math.inf):
                raise TracekeepError(f"a budget's {field.name} must be a number, 0 or more")

    def limits(self) -> dict[str, float]:
        kinds = {"seconds": float, "tokens": int, "tool_calls": int, "cost": float}
        given = {name: getattr(self, name) for name in kinds}
        return {name: kinds[name](limit) for name, limit in given.items() if limit is not None}


class Spending:
    """Of a step or a run, with all that ran inside it."""

    __slots__ = ("cost", "started", "tokens", "tool_calls")

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.tokens = self.tool_calls = 0
        self.cost = 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started


class Account:
    """A run's limits. `earlier` is what it spent before it was paused."""

    def __init__(self, budget: Budget | None, spending: Spending, earlier: Amounts) -> None:
        self.limits = budget.limits() if budget else {}
        self._spending = spending
        self._earlier = earlier
        self.available = [
            (name, limit - (getattr(earlier, name) or 0), spending)
            for name, limit in self.limits.items()
        ]

    def spent(self, *, is_priced: bool) -> Amounts:
        now, earlier = self._spending, self._earlier
        cost = now.cost + (earlier.cost or 0)
        return Amounts(
            now.seconds + (earlier.seconds or 0),
            now.tokens + (earlier.tokens or 0),
            now.tool_calls + (earlier.tool_calls or 0),
            cost if cost or is_priced else None,
        )


def remaining(available: list[tuple[str, float, Spending]]) -> dict[str, float]:
    """For each kind of limit, the least that a run or a run around it has left."""
    left: dict[str, float] = {}
    for name, limit, spending in available:
        amount = limit - getattr(spending, name)
        if name not in left or amount < left[name]:
            left[name] = amount
    return left
