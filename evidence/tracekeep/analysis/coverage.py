"""What a report's figures rest on, and what they leave out."""

from collections import Counter
from typing import Final

from tracekeep.analysis import summary as columns
from tracekeep.analysis.selection import iso_time
from tracekeep.analysis.summary import Summary, Weights
from tracekeep.analysis.tally import MAX_SCORE_NAMES, Figures, Tally
from tracekeep.processors.config.sampling import NON_LLM, ROUTINE, Builtin, Sampling

_MAX_NAMES: Final = 100
_FEW_SAMPLED: Final = 30
_NOT_ROUTINE: Final = frozenset({*Builtin, NON_LLM})


def stands_for_routine(run: Summary, is_thinned: bool) -> bool:
    return run.rule in (None, ROUTINE) or (is_thinned and run.rule not in _NOT_ROUTINE)


def missing_class(sampling: Sampling, *, has_only_keeps: bool) -> str | None:
    """Why a class of sampled traces has nothing to stand for it."""
    if dropped := [rule.name for rule in sampling.rules if rule.rate == 0]:
        return f"the rule '{dropped[0]}' drops every trace that it matches"
    is_reached = all(rule.when is not None for rule in sampling.rules)
    rates = [rule.rate for rule in sampling.rules] + [sampling.routine_rate] * is_reached
    if is_reached and sampling.routine_rate == 0:
        return "routine traces are dropped altogether"
    if has_only_keeps and set(rates) != {1}:
        return "there are only traces that a rule kept, and no routine ones"
    return None


class Coverage:
    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        self.heaviest = 1.0
        self._saw_a_keep = self._saw_routine = False
        self._kinds: Counter[tuple[str | None, Weights, bool, bool, bool]] = Counter()
        self._unpriced: set[str] = set()
        self._first, self._last = 2**64, 0

    def notice(self, run: Summary) -> bool:
        """For every run of the period, selected or not. Returns whether it was thinned."""
        is_thinned = False
        for share in run.shares:
            if share.weight > 1:
                is_thinned = True
                self.heaviest = max(self.heaviest, share.weight)
        if stands_for_routine(run, is_thinned):
            self._saw_routine = True
        elif run.rule != NON_LLM:
            self._saw_a_keep = True
        return is_thinned

    def add(self, run: Summary, is_thinned: bool) -> None:
        rule = run.rule if len(self._kinds) < 100 * _MAX_NAMES else "(others)"
        self._kinds[rule, run.weights, run.is_whole, is_thinned, run.draw is not None] += 1
        if run.unpriced and len(self._unpriced) < _MAX_NAMES:
            self._unpriced.update(run.unpriced)
        if run.start < self._first:
            self._first = run.start
        if run.start > self._last:
            self._last = run.start

    def missing_class(self) -> str | None:
        if not any(rule for rule, *_ in self._kinds):
            return None
        has_only_keeps = self._saw_a_keep and not self._saw_routine
        return missing_class(self._sampling, has_only_keeps=has_only_keeps)

    def figures(self) -> Figures:
        by_rule: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for (rule, weights, is_whole, is_thinned, by_session), count in self._kinds.items():
            by_rule[rule or "(not sampled)"] += count
            counts["sampled_traces"] += count * is_thinned
            counts["sampled_by_session"] += count * (is_thinned and by_session)
            counts["partial_traces"] += count * (not is_whole)
            counts["traces_without_weight"] += count * (weights is not Weights.KNOWN)
        names = ("sampled_traces", "sampled_by_session", "partial_traces", "traces_without_weight")
        return {
            "first": iso_time(self._first // 10**9) if by_rule else None,
            "last": iso_time(self._last // 10**9) if by_rule else None,
            "confidence": 0.95,
            "traces_by_rule": dict(by_rule.most_common()),
            **{name: counts[name] for name in names},
            "unpriced_models": sorted(self._unpriced),
        }

    def notes(self, whole: Tally) -> list[str]:
        figures, seen, notes = self.figures(), whole.sums.seen, []
        unweighted = f"{figures['traces_without_weight']:,} of {whole.traces:,} traces"
        if whole.has_unknown_weights:
            notes.append(
                f"Totals and rates can't be estimated: {unweighted} have no sampling weight "
                "(ot=th in the tracestate), though traces here were sampled."
            )
        elif cause := self.missing_class():
            notes.append(f"Totals and rates can't be estimated, only failures counted: {cause}.")
        elif figures["traces_without_weight"]:
            notes.append(
                f"{unweighted} carry no sampling weight, and each counts as one. "
                "If something sampled them earlier, the figures describe only what is here."
            )
        elif 0 < figures["sampled_traces"] < _FEW_SAMPLED:
            notes.append(
                f"Only {figures['sampled_traces']} traces stand for the routine traffic, "
                "so the intervals are rough."
            )
        if figures["partial_traces"]:
            notes.append(f"{figures['partial_traces']:,} of the traces lack some of their spans.")
        if seen[columns.SILENT]:
            notes.append(f"Tokens leave out {seen[columns.SILENT]:,.0f} calls that reported none.")
        if self._unpriced:
            models = ", ".join(figures["unpriced_models"])
            notes.append(f"Cost leaves out the models without a price: {models}.")
        if whole.has_unlisted_scores:
            notes.append(f"Only the first {MAX_SCORE_NAMES} names of scores are reported.")
        return notes
