"""A report as CSV: a row for each group, or for each measure of a comparison."""

import csv
from collections.abc import Iterator
from typing import IO, Any

from tracekeep.analysis.tally import Figures
from tracekeep.cli.options import printable


def write_csv(report: Figures, out: IO[str], notes: IO[str]) -> None:
    """A missing figure is an empty cell."""
    comparison = report.get("comparison")
    if comparison:
        rows = [{"measure": name, **each} for name, each in comparison["measures"].items()]
    elif "groups" in report:
        rows = [{**group["group"], **group, "group": {}} for group in report["groups"]]
    else:
        others = ("format", "coverage", "notes", "findings")
        rows = [{key: value for key, value in report.items() if key not in others}]
    flat = [dict(_cells("", row)) for row in rows]
    headers = list(dict.fromkeys(key for row in flat for key in row))
    writer = csv.writer(out)
    writer.writerow(map(_as_text, headers))
    writer.writerows([_as_text(row.get(header)) for header in headers] for row in flat)
    for note in (*report["notes"], *(comparison["warnings"] if comparison else ())):
        print(printable(note), file=notes)


def _cells(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _cells(f"{path}.{key}" if path else key, inner)
    elif path.endswith("_interval") or path.startswith("tokens_interval."):
        stem = "".join(path.rsplit("_interval", 1))
        yield from zip((f"{stem}_low", f"{stem}_high"), value or (None, None), strict=True)
    else:
        yield path, value


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text
