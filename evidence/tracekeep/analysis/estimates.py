"""Horvitz-Thompson estimates with 95% intervals, from a stream, in constant memory.

Whatever one draw of the sampler keeps or drops together is one unit: a trace, or a session.
Only sessions take memory, as one can go on at any time.
"""

import math
from collections.abc import Sequence
from operator import add, mul
from typing import Final, NamedTuple

from msgspec import Struct

Z: Final = 1.959964

_FOLD_EVERY: Final = 256


class Share(Struct, array_like=True, gc=False):
    """The part of a unit that was kept at one weight. Column 0 is what ratios divide by."""

    weight: float
    row: list[float]
    # Its latencies; see `latency.bucket_of`.
    buckets: list[int]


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


class _Moments:
    """For each column: its variance, and its covariance with column 0."""

    def __init__(self, width: int) -> None:
        self.variance = [0.0] * width
        self.covariance = [0.0] * width

    def add(self, column: int, factor: float, square: float, cross: float) -> None:
        self.variance[column] += factor * square
        self.covariance[column] += factor * cross

    def of_residual(self, column: int, ratio: float) -> float:
        """The variance of the column less `ratio` times column 0."""
        cross, base = self.covariance[column], self.variance[0]
        return max(0.0, self.variance[column] - 2 * ratio * cross + ratio * ratio * base)


class Sums:
    """Add units, call `finish`, then ask.

    An interval covers sampling error, so it has no width where everything was kept. With `chance`,
    it also covers how the runs themselves vary, as a comparison needs.
    """

    def __init__(self, width: int) -> None:
        self.seen = [0.0] * width
        self.totals = [0.0] * width
        self.heaviest = 1.0
        self.units = 0
        self._sampling = _Moments(width)
        self._chance = _Moments(width)
        self._rows: dict[float, list[list[float]]] = {}
        self._sessions: dict[int, dict[float, list[float]]] = {}

    def add(self, shares: Sequence[Share], draw: int | None) -> None:
        if draw is not None:
            session = self._sessions.setdefault(draw, {})
            for share in shares:
                earlier = session.get(share.weight)
                session[share.weight] = list(map(add, earlier, share.row)) if earlier else share.row
        elif len(shares) == 1:
            self._add_plain(shares[0].weight, shares[0].row)
        else:
            self._add_mixed({share.weight: share.row for share in shares})

    def finish(self) -> None:
        sessions, self._sessions = self._sessions, {}
        for session in sessions.values():
            if len(session) == 1:
                self._add_plain(*session.popitem())
            else:
                self._add_mixed(session)
        for weight in list(self._rows):
            self._fold(weight)

    def total(self, column: int, heaviest: float = 1.0) -> Estimate:
        """If none of its units was thinned, sampling at `heaviest` may yet have hidden some."""
        typical = self.seen[column] / self.units if self.units else 0.0
        variance = self._sampling.variance[column]
        return _scored(self.totals[column], self.seen[column], variance, (heaviest - 1) * typical)

    def rate(self, column: int, heaviest: float = 1.0, *, chance: bool = False) -> Estimate | None:
        """For a column that counts some of what column 0 counts."""
        if not self.totals[0]:
            return None
        moments = self._chance if chance else self._sampling
        hits, sure_hits = self.totals[column], 0.0 if chance else self.seen[column]
        misses = max(0.0, self.totals[0] - hits)
        sure_misses = 0.0 if chance else min(misses, max(0.0, self.seen[0] - self.seen[column]))
        hit = _scored(hits, sure_hits, moments.variance[column], float(chance))
        miss = _scored(misses, sure_misses, moments.of_residual(column, 1), heaviest - 1 + chance)
        if not hits or not misses:
            low, high = hit.low / (hit.low + miss.high), hit.high / (hit.high + miss.low)
            return Estimate(hits / (hits + misses), low, high)
        odds = Estimate(*map(math.log, hit)).minus(Estimate(*map(math.log, miss)))
        low, high = (1 / (1 + math.exp(-bound)) for bound in odds[1:])
        value = hits / (hits + misses)
        return Estimate(value, min(low, value), max(high, value))

    def mean(self, column: int, *, chance: bool = False) -> Estimate | None:
        if not self.totals[0]:
            return None
        moments = self._chance if chance else self._sampling
        value = self.totals[column] / self.totals[0]
        error = math.sqrt(moments.of_residual(column, value)) / self.totals[0]
        # Few units understate the spread; this is close to Student's t, with Bessel's correction.
        units = self.totals[0] ** 2 / self._chance.variance[0]
        if (chance or self.heaviest > 1) and units < 1.5:
            return Estimate(value, -math.inf, math.inf)
        reach = error * Z * (1 + 1.8 / max(0.4, units - 1.6))
        return Estimate(value, value - reach, value + reach)

    def _add_plain(self, weight: float, row: list[float]) -> None:
        rows = self._rows.get(weight)
        if rows is None:
            # A target rate can give every trace a weight of its own.
            for other in list(self._rows) if len(self._rows) >= _FOLD_EVERY else ():
                self._fold(other)
            rows = self._rows[weight] = []
        rows.append(row)
        if len(rows) >= _FOLD_EVERY:
            self._fold(weight)

    def _fold(self, weight: float) -> None:
        rows = self._rows.pop(weight)
        self.units += len(rows)
        self.heaviest = max(self.heaviest, weight)
        columns = list(zip(*rows, strict=True))
        for n, column in enumerate(columns):
            if any(column):
                amount = sum(column)
                square, cross = sum(map(mul, column, column)), sum(map(mul, column, columns[0]))
                self.seen[n] += amount
                self.totals[n] += weight * amount
                self._sampling.add(n, weight * (weight - 1), square, cross)
                self._chance.add(n, weight * weight, square, cross)

    def _add_mixed(self, rows: dict[float, list[float]]) -> None:
        """One draw decides all parts, so two are kept together with the rarer one's chance."""
        self.units += 1
        for weight, row in rows.items():
            self.heaviest = max(self.heaviest, weight)
            for n, amount in enumerate(row):
                self.seen[n] += amount
                self.totals[n] += weight * amount
                for other_weight, other in rows.items() if amount else ():
                    both, square, cross = (
                        weight * other_weight,
                        amount * other[n],
                        amount * other[0],
                    )
                    self._sampling.add(n, both - max(weight, other_weight), square, cross)
                    self._chance.add(n, both, square, cross)


def _scored(total: float, sure: float, variance: float, otherwise: float) -> Estimate:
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
