"""Totals, groups, findings and a comparison over a stream of runs, as JSON-ready data."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Final

from tracekeep.analysis.comparison import Comparison
from tracekeep.analysis.coverage import Coverage
from tracekeep.analysis.selection import CALL_DIMENSIONS, Selection, reader_of
from tracekeep.analysis.summary import Summary
from tracekeep.analysis.tally import Figures, Tally
from tracekeep.processors.config.sampling import Sampling
from tracekeep.processors.errors import TracekeepError

REPORT_VERSION: Final = 1
MAX_GROUPS: Final = 20_000
MAX_FINDINGS_LISTED: Final = 10_000


class _Groups:
    """By model or tool, the unit is a call, and a run can be in several groups."""

    def __init__(self, by: Sequence[str]) -> None:
        of_calls = [name for name in by if name in CALL_DIMENSIONS]
        if len(of_calls) > 1 or len(set(by)) < len(by):
            raise TracekeepError("group by each thing once, and by either model or tool")
        self._by = by
        self._calls = of_calls[0] if of_calls else None
        self._of_runs = [name for name in by if name not in CALL_DIMENSIONS]
        self._readers = [reader_of(name) for name in self._of_runs]
        self._tallies: dict[tuple[str | None, ...], Tally] = {}

    def add(self, run: Summary) -> None:
        key = tuple([read(run) for read in self._readers])
        if self._calls is None:
            (self._tallies.get(key) or self._new(key)).add(run, run.shares, run.scores)
            return
        for name, shares in run.calls(self._calls).items():
            named = (*key, name)
            (self._tallies.get(named) or self._new(named)).add(run, shares, {})

    def figures(self, heaviest: float, *, lacks_a_class: bool) -> list[Figures]:
        groups = []
        for key, tally in self._tallies.items():
            tally.finish()
            values = dict(zip([*self._of_runs, self._calls], key, strict=False))
            unit = "calls" if self._calls else "traces"
            figures = tally.figures(unit, heaviest, lacks_a_class=lacks_a_class)
            groups.append({"group": {name: values[name] for name in self._by}, **figures})
        return sorted(groups, key=lambda g: [(v is None, v) for v in g["group"].values()])

    def _new(self, key: tuple[str | None, ...]) -> Tally:
        if len(self._tallies) >= MAX_GROUPS:
            raise TracekeepError(f"more than {MAX_GROUPS:,} groups; group by less, or narrow it")
        tally = self._tallies[key] = Tally(counts_tokens=self._calls != "tool")
        return tally


def build_report(
    runs: Iterable[Summary],
    *,
    sampling: Sampling | None = None,
    selection: Selection | None = None,
    by: Sequence[str] = (),
    comparison: Comparison | None = None,
) -> Figures:
    """`sampling` tells whether a class was dropped altogether, which traces alone may not."""
    selection = selection or Selection()
    whole, coverage, groups = Tally(), Coverage(sampling or Sampling()), _Groups(by)
    findings: list[Figures] = []
    counts: Counter[str] = Counter()
    for run in runs:
        if not selection.has_time(run):
            continue
        is_thinned = coverage.notice(run)
        if selection.labels and not selection.has_labels(run):
            continue
        coverage.add(run, is_thinned)
        whole.add(run, run.shares, run.scores)
        if by:
            groups.add(run)
        if comparison:
            comparison.add(run)
        for finding in run.findings:
            counts[finding.kind] += 1
            if len(findings) < MAX_FINDINGS_LISTED:
                findings.append({
                    "kind": finding.kind.value,
                    "trace_id": run.trace_id.hex(),
                    "span_id": finding.span_id.hex(),
                    "detail": finding.detail,
                })  # fmt: skip
    whole.finish()
    heaviest, lacks_a_class = coverage.heaviest, coverage.missing_class() is not None
    report = {
        "format": REPORT_VERSION,
        **whole.figures("traces", heaviest, lacks_a_class=lacks_a_class),
        "coverage": coverage.figures(),
        "notes": coverage.notes(whole),
        "finding_counts": {str(kind): count for kind, count in counts.most_common()},
        "findings": findings,
    }
    if counts.total() > len(findings):
        report["notes"].append(f"Of {counts.total():,} findings, {len(findings):,} are listed.")
    if by:
        report["groups"] = groups.figures(heaviest, lacks_a_class=lacks_a_class)
    if comparison:
        report["comparison"] = comparison.figures(heaviest, lacks_a_class=lacks_a_class)
    return report
