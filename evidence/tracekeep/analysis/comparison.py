"""Two versions side by side. Here an interval also covers how runs vary by chance."""

from collections.abc import Callable
from functools import partial
from typing import Final

from tracekeep.analysis import summary as columns
from tracekeep.analysis.estimates import Share, Sums
from tracekeep.analysis.intervals import Estimate, combine
from tracekeep.analysis.selection import check_label
from tracekeep.analysis.summary import Summary
from tracekeep.analysis.tally import Figures, Tally, put
from tracekeep.processors.errors import TracekeepError

# The mixes differ when this much of one version's traffic would have to change scenario.
MIX_TOLERANCE: Final = 0.1

_MAX_SCENARIOS: Final = 1000
_MEANS: Final = {
    "latency": columns.SECONDS,
    "input_tokens_per_trace": columns.INPUT,
    "output_tokens_per_trace": columns.OUTPUT,
    "cost_per_trace": columns.COST,
}


class Comparison:
    def __init__(self, label: str, baseline: str, candidate: str) -> None:
        check_label(label)
        if baseline == candidate:
            raise TracekeepError(f"both sides of the comparison are {baseline!r}")
        self._label = label
        self._sides = {baseline: Tally(), candidate: Tally()}
        self._scenarios: dict[str | None, dict[str, Sums]] = {}
        self._others: set[str] = set()

    def add(self, run: Summary) -> None:
        value = run.labels.get(self._label)
        if value not in self._sides:
            if value and len(self._others) < 10:
                self._others.add(value)
            return
        self._sides[value].add(run, run.shares, run.scores)
        scenario = run.labels.get("scenario")
        if scenario not in self._scenarios:
            if len(self._scenarios) >= _MAX_SCENARIOS:
                raise TracekeepError(f"a comparison takes at most {_MAX_SCENARIOS:,} scenarios")
            self._scenarios[scenario] = {side: Sums(2) for side in self._sides}
        counts = [Share(share.weight, share.row[:2], []) for share in run.shares]
        self._scenarios[scenario][value].add(counts, run.draw)

    def figures(self, heaviest: float, *, lacks_a_class: bool) -> Figures:
        for value, tally in self._sides.items():
            if not tally.traces:
                present = sorted(self._others | {v for v, t in self._sides.items() if t.traces})
                found = f"; found {', '.join(present)}" if present else ""
                raise TracekeepError(f"no trace has the {self._label} {value!r}{found}")
            tally.finish()
        for sides in self._scenarios.values():
            for sums in sides.values():
                sums.finish()
        baseline, candidate = self._sides.values()
        is_known = not (
            lacks_a_class or baseline.has_unknown_weights or candidate.has_unknown_weights
        )
        measures: Figures = {}

        def compare(name: str, measure: Callable[[Tally], Estimate | None]) -> None:
            pair = (measure(baseline), measure(candidate)) if is_known else (None, None)
            measures[name] = _contrast(*pair)

        compare("failure_rate", lambda t: _failure_rate(t.sums, heaviest))
        for name, column in _MEANS.items():
            compare(name, partial(_mean, column))
        for name in sorted({*baseline.scores, *candidate.scores}):
            compare(f"score:{name}", partial(_score, name))
        figures: Figures = {
            "by": self._label,
            **dict(zip(("baseline", "candidate"), self._sides, strict=True)),
            "traces": {"baseline": baseline.traces, "candidate": candidate.traces},
            "measures": measures,
            "scenarios": [],
            "mix_difference": None,
            "warnings": [],
        }
        if is_known and baseline.sums.totals[0] and candidate.sums.totals[0]:
            self._compare_mixes(figures, heaviest)
        else:
            figures["warnings"].append("The difference can't be estimated from these traces.")
        return figures

    def _compare_mixes(self, figures: Figures, heaviest: float) -> None:
        totals = [tally.sums.totals[0] for tally in self._sides.values()]
        common: list[tuple[float, Estimate, Estimate]] = []
        distance = 0.0
        for scenario, sides in sorted(self._scenarios.items(), key=lambda item: item[0] or ""):
            counts = [sums.totals[0] for sums in sides.values()]
            before, after = (count / total for count, total in zip(counts, totals, strict=True))
            distance += abs(after - before) / 2
            old, new = (_failure_rate(sums, heaviest) for sums in sides.values())
            figures["scenarios"].append({
                "scenario": scenario,
                "share": {"baseline": before, "candidate": after},
                "failure_rate": _contrast(old, new),
            })  # fmt: skip
            if old and new:
                common.append((sum(counts), old, new))
        figures["mix_difference"] = distance
        if distance < MIX_TOLERANCE:
            return
        warning = (
            f"The mix of scenarios differs by {distance:.0%}, which alone can move the overall "
            "figures. "
        )
        if common:
            pooled = sum(count for count, _, _ in common)
            figures["measures"]["failure_rate_at_equal_mix"] = _contrast(
                combine([(count / pooled, old) for count, old, _ in common]),
                combine([(count / pooled, new) for count, _, new in common]),
            )
        advice = "Compare scenario by scenario." if common else "The two have none in common."
        figures["warnings"].append(warning + advice)


def _failure_rate(sums: Sums, heaviest: float) -> Estimate | None:
    return sums.rate(columns.FAILED, heaviest, chance=True)


def _mean(column: int, tally: Tally) -> Estimate | None:
    """A cost that leaves out some calls would make its side look cheaper."""
    is_unpriced = column == columns.COST and tally.sums.seen[columns.UNPRICED]
    if is_unpriced or (column != columns.SECONDS and not tally.has_tokens):
        return None
    return tally.sums.mean(column, chance=True)


def _score(name: str, tally: Tally) -> Estimate | None:
    return tally.scores[name].mean(1, chance=True) if name in tally.scores else None


def _contrast(baseline: Estimate | None, candidate: Estimate | None) -> Figures:
    difference = candidate.minus(baseline) if baseline and candidate else None
    figures: Figures = {}
    put(figures, "baseline", baseline)
    put(figures, "candidate", candidate)
    put(figures, "difference", difference)
    figures["change"] = None
    if difference:
        # Equal values can differ in their last digits, as their sums were rounded differently.
        noise = 1e-9 * abs(baseline.value if baseline else 0)
        is_higher, is_lower = difference.low > noise, difference.high < -noise
        figures["change"] = "higher" if is_higher else "lower" if is_lower else "unclear"
    return figures
