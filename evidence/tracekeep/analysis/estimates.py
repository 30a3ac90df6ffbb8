"""Horvitz-Thompson estimates with 95% intervals, from a stream, in constant memory.

Whatever one draw of the sampler keeps or drops together is one unit: a trace, or a session.
Only sessions take memory, as one can go on at any time.
"""

import math
from collections.abc import Sequence
from operator import add, mul
from typing import Final

from msgspec import Struct

from tracekeep.analysis.intervals import Estimate, Z, scored
from tracekeep.analysis.latency import Latencies

_FOLD_EVERY: Final = 100


class Share(Struct, array_like=True, gc=False):
    """The part of a unit that was kept at one weight. Column 0 is what ratios divide by."""

    weight: float
    row: list[float]
    # Its latencies; see `latency.bucket_of`.
    buckets: list[int]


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
        self.latencies = Latencies()
        self._sampling = _Moments(width)
        self._chance = _Moments(width)
        self._unfolded: dict[float, list[Share]] = {}
        self._sessions: dict[int, dict[float, Share]] = {}

    def add(self, shares: Sequence[Share], draw: int | None) -> None:
        if draw is not None:
            self._add_to_session(self._sessions.setdefault(draw, {}), shares)
        elif len(shares) != 1:
            self._add_mixed(shares)
        elif (waiting := self._unfolded.get(shares[0].weight)) and len(waiting) < _FOLD_EVERY:
            waiting.append(shares[0])
        else:
            # Units wait to be added up by columns, which is several times faster.
            if waiting or len(self._unfolded) >= _FOLD_EVERY:
                self._fold_all()
            self._unfolded[shares[0].weight] = [shares[0]]

    def finish(self) -> None:
        while self._sessions:
            self.add(list(self._sessions.popitem()[1].values()), None)
        self._fold_all()

    def total(self, column: int, heaviest: float = 1.0) -> Estimate:
        """If none of its units was thinned, sampling at `heaviest` may yet have hidden some."""
        typical = self.seen[column] / self.units if self.units else 0.0
        variance = self._sampling.variance[column]
        return scored(self.totals[column], self.seen[column], variance, (heaviest - 1) * typical)

    def rate(self, column: int, heaviest: float = 1.0, *, chance: bool = False) -> Estimate | None:
        """For a column that counts some of what column 0 counts."""
        if not self.totals[0]:
            return None
        moments = self._chance if chance else self._sampling
        hits, sure_hits = self.totals[column], 0.0 if chance else self.seen[column]
        misses = max(0.0, self.totals[0] - hits)
        sure_misses = 0.0 if chance else min(misses, max(0.0, self.seen[0] - self.seen[column]))
        hit = scored(hits, sure_hits, moments.variance[column], float(chance))
        # Where only kept runs are seen, sampling may have hidden many others that went well.
        doubt = heaviest if chance and self.heaviest == 1 else 1
        variance = doubt * moments.of_residual(column, 1)
        miss = scored(misses, sure_misses, variance, heaviest - 1 + chance)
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

    def _add_to_session(self, session: dict[float, Share], shares: Sequence[Share]) -> None:
        for share in shares:
            if earlier := session.get(share.weight):
                earlier.row = list(map(add, earlier.row, share.row))
                earlier.buckets += share.buckets
            else:
                session[share.weight] = Share(share.weight, share.row, share.buckets.copy())

    def _fold_all(self) -> None:
        while self._unfolded:
            weight, shares = self._unfolded.popitem()
            self.units += len(shares)
            self.heaviest = max(self.heaviest, weight)
            self.latencies.add(weight, [share.buckets for share in shares])
            columns = list(zip(*[share.row for share in shares], strict=True))
            for n, column in enumerate(columns):
                if any(column):
                    amount, square = sum(column), sum(map(mul, column, column))
                    cross = sum(map(mul, column, columns[0]))
                    self.seen[n] += amount
                    self.totals[n] += weight * amount
                    self._sampling.add(n, weight * (weight - 1), square, cross)
                    self._chance.add(n, weight * weight, square, cross)

    def _add_mixed(self, shares: Sequence[Share]) -> None:
        """One draw decides all parts, so two are kept together with the rarer one's chance."""
        self.units += 1
        for share in shares:
            weight = share.weight
            self.heaviest = max(self.heaviest, weight)
            self.latencies.add(weight, [share.buckets])
            for n, amount in enumerate(share.row):
                self.seen[n] += amount
                self.totals[n] += weight * amount
                for other in shares if amount else ():
                    square, cross = amount * other.row[n], amount * other.row[0]
                    both = weight * other.weight
                    self._sampling.add(n, both - max(weight, other.weight), square, cross)
                    self._chance.add(n, both, square, cross)
