"""Options and output that the commands share."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.table import Table

ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config", "-c", help="The YAML config. By default, the one in TRACEKEEP_CONFIG."
    ),
]


def printable(value: object) -> str:
    """Text from a trace must not steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "\ufffd", str(value))


def table(title: str, headers: Iterable[str], rows: Iterable[Iterable[object]]) -> "Table":
    """Cells are plain text, never markup. A header that starts with `>` is aligned right."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    made = Table(
        title=Text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False
    )
    for header in headers:
        justify = header.startswith(">")
        made.add_column(
            header.removeprefix(">"), justify="right" if justify else "left", overflow="fold"
        )
    for row in rows:
        made.add_row(*(Text(f"{cell:,}" if type(cell) is int else printable(cell)) for cell in row))
    return made
