"""`tracekeep report`."""

import json
import sys
from typing import Annotated

import typer

from tracekeep.analysis.comparison import Comparison
from tracekeep.analysis.report import build_report
from tracekeep.analysis.selection import DIMENSIONS
from tracekeep.cli.options import ConfigFile
from tracekeep.cli.report_csv import write_csv
from tracekeep.cli.report_tables import print_tables
from tracekeep.cli.sources import Files, Since, Until, Where, opened, plain_console, selection_of
from tracekeep.processors.config import load_config
from tracekeep.processors.errors import TracekeepError


def command(
    files: Files = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help=f"Group by one or more of: {', '.join(DIMENSIONS)}."),
    ] = None,
    compare: Annotated[
        tuple[str, str] | None, typer.Option(metavar="OLD NEW", help="Compare two versions.")
    ] = None,
    compare_by: Annotated[
        str, typer.Option(metavar="LABEL", help="The label whose values are compared.")
    ] = "version",
    where: Where = None,
    since: Since = None,
    until: Until = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    config: ConfigFile = None,
) -> None:
    """Volume, failures, latency, tokens, cost and scores, weighted by sampling; and findings."""
    if as_json and as_csv:
        raise TracekeepError("choose either --json or --csv")
    if as_csv and by and compare:
        raise TracekeepError("CSV holds one table: choose either --by or --compare")
    settings, selection = load_config(config), selection_of(where, since, until)
    comparison = Comparison(compare_by, *compare) if compare else None
    with opened(files, settings) as source:
        report = build_report(
            source.summaries(selection),
            sampling=settings.sampling,
            selection=selection,
            by=[name.strip() for given in by or () for name in given.split(",")],
            comparison=comparison,
        )
        if as_json:
            typer.echo(json.dumps(report, indent=2, allow_nan=False))
        elif as_csv:
            write_csv(report, sys.stdout, sys.stderr)
        else:
            print_tables(report, plain_console())
