"""The figures of one group of runs, or of calls."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Final

from tracekeep.analysis import summary as columns
from tracekeep.analysis.estimates import Share, Sums
from tracekeep.analysis.intervals import Estimate
from tracekeep.analysis.summary import Summary, Weights

MAX_SCORE_NAMES: Final = 100

Figures = dict[str, Any]


def put(figures: Figures, name: str, estimate: Estimate | None) -> None:
    """A plain number, and its interval under a key of its own. What is missing is None."""
    figures[name] = estimate and estimate.value
    figures[f"{name}_interval"] = estimate and [
        bound if math.isfinite(bound) else None for bound in estimate[1:]
    ]


class Tally:
    def __init__(self, *, counts_tokens: bool = True) -> None:
        self._counts_tokens = counts_tokens
        self.traces = 0
        self.sums = Sums(columns.WIDTH)
        self.scores: dict[str, Sums] = {}
        self.has_unlisted_scores = False
        self._doubts: set[Weights] = set()

    def add(
        self, run: Summary, shares: Sequence[Share], scores: Mapping[str, Sequence[Share]]
    ) -> None:
        self.traces += 1
        self.sums.add(shares, run.draw)
        if run.weights is not Weights.KNOWN:
            self._doubts.add(run.weights)
        for name, scored in scores.items():
            if name not in self.scores:
                if len(self.scores) >= MAX_SCORE_NAMES:
                    self.has_unlisted_scores = True
                    continue
                self.scores[name] = Sums(2)
            self.scores[name].add(scored, run.draw)

    def finish(self) -> None:
        for sums in (self.sums, *self.scores.values()):
            sums.finish()

    @property
    def has_unknown_weights(self) -> bool:
        """An unmarked trace can stand for itself, but not among traces that were sampled."""
        return Weights.LOST in self._doubts or (bool(self._doubts) and self.sums.heaviest > 1)

    @property
    def has_tokens(self) -> bool:
        seen = self.sums.seen
        is_reported = seen[columns.INPUT] or seen[columns.OUTPUT] or not seen[columns.SILENT]
        return self._counts_tokens and bool(is_reported)

    @property
    def has_cost(self) -> bool:
        seen = self.sums.seen
        return self.has_tokens and bool(seen[columns.COST] or not seen[columns.UNPRICED])

    def figures(self, unit: str, heaviest: float, *, lacks_a_class: bool) -> Figures:
        """`unit` is what the shares count: traces or calls."""
        sums, is_weighed = self.sums, not self.has_unknown_weights
        is_known = is_weighed and not lacks_a_class

        def total(column: int, is_there: bool = True) -> Estimate | None:
            return sums.total(column, heaviest) if is_known and is_there else None

        def rate(column: int) -> Estimate | None:
            return sums.rate(column, heaviest) if is_known else None

        def typical(estimate: Estimate | None) -> Estimate | None:
            """If sampling drew nothing from this group, nothing says what it dropped was like."""
            if estimate and heaviest > 1 and sums.heaviest == 1:
                estimate = estimate._replace(low=-math.inf, high=math.inf)
            return estimate if is_known else None

        figures: Figures = {"traces": self.traces}
        if unit != "traces":
            figures[unit] = int(sums.seen[columns.COUNT])
        put(figures, f"estimated_{unit}", total(columns.COUNT))
        put(figures, "failures", sums.total(columns.FAILED) if is_weighed else None)
        put(figures, "failure_rate", rate(columns.FAILED))
        by_type = figures["failures_by_type"] = {}
        for failure_type, column in columns.FAILED_BY_TYPE.items():
            if sums.seen[column]:
                of_type = by_type[failure_type.value] = {"seen": int(sums.seen[column])}
                put(of_type, "failures", sums.total(column) if is_weighed else None)
                put(of_type, "rate", rate(column))
        latency = figures["latency"] = {}
        put(latency, "mean", typical(_not_negative(sums.mean(columns.SECONDS))))
        for name, share in (("p50", 0.5), ("p95", 0.95), ("p99", 0.99)):
            put(latency, name, typical(sums.latencies.percentile(share)))
        figures["tokens"], figures["tokens_interval"] = {}, {}
        for name, column in (("input", columns.INPUT), ("output", columns.OUTPUT)):
            tokens = total(column, self.has_tokens)
            figures["tokens"][name] = tokens and round(tokens.value)
            figures["tokens_interval"][name] = tokens and [round(tokens.low), round(tokens.high)]
        put(figures, "cost", total(columns.COST, self.has_cost))
        figures["scores"] = {}
        for name, scored in sorted(self.scores.items()):
            score = figures["scores"][name] = {"seen": int(scored.seen[0])}
            put(score, "mean", typical(scored.mean(1)))
        figures["seen"] = {
            "failures": int(sums.seen[columns.FAILED]),
            "input_tokens": int(sums.seen[columns.INPUT]) if self.has_tokens else None,
            "output_tokens": int(sums.seen[columns.OUTPUT]) if self.has_tokens else None,
            "cost": sums.seen[columns.COST] if self.has_cost else None,
            "unpriced_tokens": int(sums.seen[columns.UNPRICED]),
            "model_calls_without_usage": int(sums.seen[columns.SILENT]),
        }
        return figures


def _not_negative(estimate: Estimate | None) -> Estimate | None:
    return estimate and estimate._replace(low=max(0.0, estimate.low))
