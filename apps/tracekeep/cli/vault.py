"""`tracekeep vault`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from tracekeep.cli.audit import By, Reason
from tracekeep.cli.options import ConfigFile
from tracekeep.store import Store
from tracekeep.store.values import system_user
from tracekeep.store.vault_keys import ReadingKey

command = typer.Typer(no_args_is_help=True)


@command.command()
def init(key_file: Annotated[Path, typer.Argument(help="Where to write the reading key.")]) -> None:
    """Make a reading key, and print the YAML that switches the vault on."""
    key = ReadingKey.create(key_file)
    typer.echo(f"vault:\n  public_key: {key.public.text}")
    typer.echo(
        f"Add that to the config of the hosts that write, and keep {key_file} away from them. "
        "Without that file, nothing in the vault can be read.",
        err=True,
    )


@command.command()
def status(config: ConfigFile = None) -> None:
    """Show whether the vault is on, and how much it holds."""
    with Store(config) as store:
        held, database = store.vault.contents(), store.database
    typer.echo(
        f"The vault is {'on' if database.config.vault.enabled else 'off'} in this config. "
        f"{database.location} holds {held.originals:,} originals ({decimal(held.bytes)}) "
        f"of {held.traces:,} traces."
    )


@command.command()
def erase(
    reason: Reason,
    trace: Annotated[str | None, typer.Option(help="A trace's id.")] = None,
    session: Annotated[str | None, typer.Option(help="A session's id.")] = None,
    user: Annotated[str | None, typer.Option(help="A user's id, or its digest.")] = None,
    by: By = None,
    config: ConfigFile = None,
) -> None:
    """Erase the originals, ticket content and write targets of a trace, a session or a user."""
    with Store(config) as store:
        erased = store.erase(
            trace=trace, session=session, user=user, by=by or system_user(), reason=reason
        )
    typer.echo(
        f"Erased {erased.originals:,} originals of {erased.traces:,} traces, and the content of "
        f"{erased.tickets:,} tickets and {erased.writes:,} writes."
    )


@command.command()
def purge(config: ConfigFile = None) -> None:
    """Remove what has expired. A process that fills the vault does this by itself."""
    with Store(config) as store:
        removed = store.vault.purge()
        store.database.scrub()
    typer.echo(f"Removed {removed.originals:,} expired originals of {removed.traces:,} traces.")
