"""Estimates with 95% intervals, and arithmetic on them."""

import math
from collections.abc import Sequence
from typing import Final, NamedTuple

Z: Final = 1.959964


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def minus(self, other: "Estimate") -> "Estimate":
        return combine([(1, self), (-1, other)])


def combine(terms: Sequence[tuple[float, Estimate]]) -> Estimate:
    """A weighted sum of independent estimates, with its interval recovered from theirs."""
    value = sum(factor * each.value for factor, each in terms)
    reaches = [
        sorted((factor * (each.low - each.value), factor * (each.high - each.value)))
        for factor, each in terms
    ]
    below, above = (math.hypot(*side) for side in zip(*reaches, strict=True))
    return Estimate(value, value - below, value + above)


def scored(total: float, sure: float, variance: float, otherwise: float) -> Estimate:
    """A score interval: the variance is taken to grow with the part that was not seen.

    `otherwise` is the variance for each unit of that part, when the sample holds none of it.
    """
    unseen = total - sure
    has_sample = unseen > 1e-9 * total and variance > 0
    spread = Z * Z * (variance / unseen if has_sample else otherwise)
    unseen = unseen if has_sample else 0.0
    above = spread / 2 + math.sqrt(spread * unseen + spread * spread / 4)
    below = unseen * above / (unseen + above) if unseen else 0.0
    return Estimate(total, total - below, total + above)
