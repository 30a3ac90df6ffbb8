"""Where `show`, `report` and `export` get their runs: OTLP files, or else the store."""

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Protocol

import typer
from rich.console import Console

from tracekeep.analysis.files import FileReader
from tracekeep.analysis.run import Run
from tracekeep.analysis.selection import Selection, parse_time
from tracekeep.analysis.summary import Summary, summarise
from tracekeep.cli.inputs import Inputs
from tracekeep.processors.config import Config
from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.model import Span

Files = Annotated[
    list[Path] | None,
    typer.Argument(help="OTLP files, raw or processed. Without any, the store is read."),
]
Since = Annotated[
    str | None, typer.Option(help="From this time on: 24h, 7d or an ISO time in UTC.")
]
Until = Annotated[str | None, typer.Option(help="Up to this time.")]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="LABEL=VALUE", help="Only runs with this label, as in scenario=refund."),
]


class Source(Protocol):
    def summaries(self, selection: Selection) -> Iterator[Summary]:
        """At least the runs of the selection's period."""

    def runs(self, prefixes: Sequence[str]) -> Iterator[tuple[Run, list[Span]]]:
        """Those whose trace ids begin with one of these, which are equally long."""


class _FileSource:
    def __init__(self, inputs: Inputs, config: Config) -> None:
        self._inputs = inputs
        self._reader = FileReader(config)
        self._findings = config.findings

    def summaries(self, selection: Selection) -> Iterator[Summary]:
        has_runs = False
        for run in self._reader.runs(self._inputs):
            has_runs = True
            yield summarise(run, self._findings)
        if self._inputs.errors and not has_runs:
            raise typer.Exit(1)

    def runs(self, prefixes: Sequence[str]) -> Iterator[tuple[Run, list[Span]]]:
        wanted, length = set(prefixes), len(prefixes[0]) if prefixes else 0
        yield from self._reader.chosen(self._inputs, lambda id_: id_.hex()[:length] in wanted)


@contextmanager
def opened(files: list[Path] | None, config: Config) -> Iterator[Source]:
    """What could be read is used; bad records, each reported, then end the command with 1."""
    collect_garbage_seldom()
    if files:
        inputs = Inputs(files)
        yield _FileSource(inputs, config)
        if inputs.errors:
            raise typer.Exit(1)
        return
    # Imported here, as files can be read without the `store` extra.
    from tracekeep.store.database import Database
    from tracekeep.store.traces import TraceStore

    with Database(config) as database:
        store = TraceStore(database)
        store.tidy()
        yield store


def selection_of(where: list[str] | None, since: str | None, until: str | None) -> Selection:
    labels = {}
    for condition in where or ():
        name, equals, value = condition.partition("=")
        if not equals or name in labels:
            raise TracekeepError("give each label once, as in --where scenario=refund")
        labels[name] = value
    return Selection(
        labels, parse_time(since) if since else None, parse_time(until) if until else None
    )


def collect_garbage_seldom() -> None:
    """Reading makes many short-lived objects and no cycles. Only for a process that is ours."""
    gc.freeze()
    gc.set_threshold(100_000)


def plain_console() -> Console:
    """Takes no text for markup. Into a pipe or a file, tables get the width that they need."""
    width = None if sys.stdout.isatty() or "COLUMNS" in os.environ else 200
    return Console(markup=False, highlight=False, emoji=False, width=width)
