"""`tracekeep reveal`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tracekeep.cli.audit import By, Reason
from tracekeep.cli.options import ConfigFile, printable
from tracekeep.store import Store
from tracekeep.store.values import system_user


def command(
    digest: Annotated[str, typer.Argument(help="As it stands on a span: tk1:...")],
    reason: Reason,
    key_file: Annotated[
        list[Path] | None,
        typer.Option(help="The reading key. By default, the config's or TRACEKEEP_READING_KEY."),
    ] = None,
    by: By = None,
    config: ConfigFile = None,
) -> None:
    """Read an original from the vault. This is audited. A pipe or a file gets the exact bytes."""
    with Store(config) as store:
        original = store.vault.reveal(
            digest.strip(), by=by or system_user(), reason=reason, key_files=key_file or ()
        )
    if sys.stdout.isatty():
        lines = original.decode(errors="replace").expandtabs().splitlines()
        typer.echo("\n".join(map(printable, lines)))
    else:
        sys.stdout.buffer.write(original)
