"""A report as terminal tables."""

from collections.abc import Callable, Iterator
from typing import Final

from rich.console import Console

from tracekeep.analysis.tally import Figures
from tracekeep.analysis.wording import MISSING, duration, money, percent, score, whole
from tracekeep.cli.options import printable, table

Format = Callable[[float | None], str]

_GROUPS_SHOWN: Final = 200
_SCORES_SHOWN: Final = 3
_UNKNOWN: Final = "can't be estimated"
_MEASURES: Final[dict[str, tuple[str, Format]]] = {
    "failure_rate": ("Failure rate", percent),
    "failure_rate_at_equal_mix": ("Failure rate at an equal mix", percent),
    "latency": ("Mean latency", duration),
    "input_tokens_per_trace": ("Input tokens a trace", whole),
    "output_tokens_per_trace": ("Output tokens a trace", whole),
    "cost_per_trace": ("Cost a trace", money),
}


def print_tables(report: Figures, console: Console) -> None:
    if not report["traces"]:
        console.print("No traces.")
        return
    coverage = report["coverage"]
    title = f"{report['traces']:,} traces, {coverage['first']} to {coverage['last']}"
    console.print(title, style="bold", soft_wrap=True)
    rules = ", ".join(f"{rule} {count:,}" for rule, count in coverage["traces_by_rule"].items())
    console.print(printable(f"Kept by rule: {rules}."), soft_wrap=True)
    if coverage["sampled_by_session"]:
        console.print("Sampling went by session, and so do the intervals.")
    console.print()
    console.print(table("Totals", ("", ">Estimate", ">95% interval", ">Seen"), _totals(report)))
    if report.get("groups"):
        _print_groups(report["groups"], console)
    if comparison := report.get("comparison"):
        _print_comparison(comparison, console)
    if counts := report["finding_counts"]:
        examples = {each["kind"]: each["trace_id"] for each in reversed(report["findings"])}
        rows = [(kind, count, examples.get(kind, "")) for kind, count in counts.items()]
        console.print(table("Findings", ("Kind", ">Seen", "For example"), rows))
    for note in (*report["notes"], *(comparison["warnings"] if comparison else ())):
        console.print(printable(note), style="yellow", soft_wrap=True)


def _interval(bounds: list[float | None] | None, shown: Format) -> str:
    if bounds is None:
        return ""
    low, high = ("?" if bound is None else shown(bound) for bound in bounds)
    return "" if low == high != "?" else f"{low} to {high}"


def _pair(figures: Figures, name: str, shown: Format, missing: str) -> tuple[str, str]:
    value = figures[name]
    return missing if value is None else shown(value), _interval(figures[f"{name}_interval"], shown)


def _tokens(figures: Figures) -> Figures:
    intervals = {f"{side}_interval": each for side, each in figures["tokens_interval"].items()}
    return {**figures["tokens"], **intervals}


def _totals(report: Figures) -> Iterator[tuple[object, ...]]:
    missing, seen = _UNKNOWN if report["estimated_traces"] is None else MISSING, report["seen"]
    yield "Traces", *_pair(report, "estimated_traces", whole, missing), report["traces"]
    yield "Failed traces", *_pair(report, "failures", whole, missing), seen["failures"]
    yield "Failure rate", *_pair(report, "failure_rate", percent, missing), ""
    for name, each in report["failures_by_type"].items():
        yield f"  {name}", *_pair(each, "rate", percent, missing), each["seen"]
    for name in ("mean", "p50", "p95", "p99"):
        yield f"Latency, {name}", *_pair(report["latency"], name, duration, missing), ""
    for side in ("input", "output"):
        estimate = _pair(_tokens(report), side, whole, missing)
        yield f"Tokens, {side}", *estimate, whole(seen[f"{side}_tokens"])
    yield "Estimated cost", *_pair(report, "cost", money, missing), money(seen["cost"])
    for name, each in report["scores"].items():
        yield f"Score, {name}", *_pair(each, "mean", score, missing), each["seen"]


def _print_groups(groups: list[Figures], console: Console) -> None:
    """In two tables, so that each fits a narrow terminal."""
    names = list(groups[0]["group"])
    unit = "calls" if "calls" in groups[0] else "traces"
    scores = sorted({name for group in groups for name in group["scores"]})[:_SCORES_SHOWN]
    has_tokens = "tool" not in names

    def volume(group: Figures) -> Iterator[object]:
        yield from (group[unit], whole(group[f"estimated_{unit}"]))
        yield from _pair(group, "failure_rate", percent, MISSING)

    def effort(group: Figures) -> Iterator[object]:
        yield from (duration(group["latency"][name]) for name in ("p50", "p95"))
        if has_tokens:
            tokens = group["tokens"]
            yield MISSING if tokens["input"] is None else tokens["input"] + tokens["output"]
            yield money(group["cost"])
        yield from (score(group["scores"].get(name, {}).get("mean")) for name in scores)

    cut = f" ({_GROUPS_SHOWN} of {len(groups):,}; --csv has all)" if groups[_GROUPS_SHOWN:] else ""
    spending = ["Tokens", "Cost"] if has_tokens else []
    for title, headers, cells in (
        (
            f"By {' and '.join(names)}{cut}",
            ["Seen", unit.capitalize(), "Failed", "95% interval"],
            volume,
        ),
        ("", ["p50", "p95", *spending, *map(printable, scores)], effort),
    ):
        rows = [
            (*(value or "(none)" for value in group["group"].values()), *cells(group))
            for group in groups[:_GROUPS_SHOWN]
        ]
        labels = [name.replace("_", " ").capitalize() for name in names]
        console.print(table(title, [*labels, *(f">{header}" for header in headers)], rows))


def _print_comparison(comparison: Figures, console: Console) -> None:
    def cells(measure: Figures, shown: Format) -> tuple[str, ...]:
        values = (shown(measure["baseline"]), shown(measure["candidate"]))
        return *values, *_pair(measure, "difference", shown, MISSING), measure["change"] or ""

    old, new = printable(comparison["baseline"]), printable(comparison["candidate"])
    headers = (f">{old}", f">{new}", ">Difference", ">95% interval", "Change")
    rows = [("Traces seen", *comparison["traces"].values())]
    for name, measure in comparison["measures"].items():
        title, shown = _MEASURES.get(name, (name.replace("score:", "Score, ", 1), score))
        rows.append((title, *cells(measure, shown)))
    console.print(table(f"{new} against {old}", ("", *headers), rows))
    if len(comparison["scenarios"]) > 1:
        rows = [
            (
                each["scenario"] or "(none)",
                " / ".join(f"{share:.0%}" for share in each["share"].values()),
                *cells(each["failure_rate"], percent),
            )
            for each in comparison["scenarios"][:_GROUPS_SHOWN]
        ]
        console.print(table("Failure rate by scenario", ("Scenario", ">Mix", *headers), rows))
