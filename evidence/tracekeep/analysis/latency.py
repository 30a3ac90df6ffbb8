"""Weighted percentiles, from a histogram whose buckets are 1% wide."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Final

from tracekeep.analysis.intervals import Estimate, Z

_PER_E: Final = 1 / math.log(1.01)
_NO_TIME: Final = -10_000


def bucket_of(seconds: float) -> int:
    return round(math.log(seconds) * _PER_E) if seconds > 0 else _NO_TIME


def _seconds(bucket: int) -> float:
    return 0.0 if bucket == _NO_TIME else float(f"{math.exp(bucket / _PER_E):.4g}")


class Latencies:
    """Values that one draw kept together count as moving together, which errs towards wide."""

    def __init__(self) -> None:
        self._weights: dict[int, float] = defaultdict(float)
        self._variances: dict[int, float] = defaultdict(float)

    def add(self, weight: float, units: Iterable[list[int]]) -> None:
        """Each unit is the buckets that one draw kept at this weight."""
        weights, variances = self._weights, self._variances
        for buckets in units:
            variance = weight * (weight - 1) * len(buckets)
            for bucket in buckets:
                weights[bucket] += weight
                variances[bucket] += variance

    def percentile(self, share: float) -> Estimate | None:
        """With Woodruff's interval: that of the share below the value, read back as values."""
        if not self._weights:
            return None
        ordered = sorted(self._weights.items())
        total = sum(self._weights.values())

        def at(wanted: float) -> int:
            reached = 0.0
            for bucket, weight in ordered:
                reached += weight
                if reached >= wanted * total * (1 - 1e-12):
                    return bucket
            return ordered[-1][0]

        middle = at(share)
        variance = sum(
            amount * ((bucket <= middle) - share) ** 2 for bucket, amount in self._variances.items()
        )
        reach = Z * math.sqrt(variance) / total
        high = _seconds(at(share + reach)) if share + reach <= 1 else math.inf
        return Estimate(_seconds(middle), _seconds(at(share - reach)), high)
