"""`tracekeep audit`, and what the commands on the store share."""

import json
from collections.abc import Collection, Iterable
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

import msgspec
import typer

from tracekeep.cli.options import ConfigFile, printable
from tracekeep.conventions.enums import WriteOutcome
from tracekeep.processors.errors import TracekeepError
from tracekeep.store import Store
from tracekeep.store.records import WriteRecord
from tracekeep.store.values import system_user

command = typer.Typer(no_args_is_help=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
By = Annotated[str | None, typer.Option(help="Who acts. By default, the operating system's user.")]
Reason = Annotated[str, typer.Option(help="Why, for the audit trail.")]
Limit = Annotated[int, typer.Option(min=1, max=10**6, help="The most to list.")]


class Settled(StrEnum):
    CONFIRMED = "confirmed"
    FAILED = "failed"


@command.command("list")
def list_entries(
    subject: Annotated[str | None, typer.Option(help="A ticket, a write or a digest.")] = None,
    run: Annotated[str | None, typer.Option(help="A run's id.")] = None,
    trace: Annotated[str | None, typer.Option(help="A trace's id.")] = None,
    action: Annotated[str | None, typer.Option(help="Such as write or handoff.decided.")] = None,
    actor: Annotated[str | None, typer.Option(help="Who acted.")] = None,
    limit: Limit = 100,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """List the latest entries, in order."""
    with Store(config) as store:
        entries = store.audit.list(
            subject=subject, run_id=run, trace_id=trace, action=action, actor=actor, limit=limit
        )[::-1]
    if as_json:
        print_json(entries)
        return
    for entry in entries:
        details = {"by": entry.actor or "(unreadable)", **entry.details}
        print_item(
            (entry.number, local_time(entry.at), entry.action, entry.subject),
            "  ".join(f"{name}={value}" for name, value in details.items()),
        )
    if not entries:
        typer.echo("No entries.")


@command.command()
def verify(
    anchor: Annotated[
        str | None, typer.Option(help="From an earlier check: the trail must still hold it.")
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Check that no entry was changed, removed or added without the key."""
    with Store(config) as store:
        found = store.audit.verify(anchor)
    if found.problem:
        raise TracekeepError(f"the audit trail is broken: {found.problem}")
    typer.echo(f"The audit trail in {store.database.location} is whole: {found.entries:,} entries.")
    if found.anchor:
        typer.echo(f"Anchor, to keep elsewhere: {found.anchor}")


@command.command()
def writes(
    outcome: Annotated[list[WriteOutcome] | None, typer.Option(help="Only these.")] = None,
    run: Annotated[str | None, typer.Option(help="A run's id.")] = None,
    limit: Limit = 100,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """List writes with their outcomes, newest first."""
    with Store(config) as store:
        found = store.writes.list(outcomes=outcome or (), run_id=run, limit=limit)
    if as_json:
        print_json(found)
    elif found:
        print_writes(found)
    else:
        typer.echo("No writes.")


@command.command()
def settle(
    write_id: Annotated[str, typer.Argument(metavar="ID", help="From `tracekeep audit writes`.")],
    outcome: Annotated[Settled, typer.Argument(help="What you found.")],
    reason: Reason,
    by: By = None,
    config: ConfigFile = None,
) -> None:
    """Record what became of a write that is in doubt. One that failed may run again."""
    with Store(config) as store:
        happened = outcome is Settled.CONFIRMED
        store.writes.settle(write_id, happened=happened, by=by or system_user(), reason=reason)
    typer.echo(f"{write_id}: {outcome}")


def print_writes(records: Iterable[WriteRecord]) -> None:
    for write in records:
        outcome = write.outcome if write.ended_at else f"{write.outcome}, not ended"
        what = " ".join(str(part) for part in (write.name, write.target) if part is not None)
        heading = (write.id, local_time(write.started_at), outcome)
        print_item(
            heading, f"{what or '(erased, or encrypted with another key)'}, risk {write.risk}"
        )


def print_item(heading: Iterable[object], text: str) -> None:
    """Two lines. A table this wide would fold its ids, which are there to be copied."""
    typer.secho(printable("  ".join(map(str, heading))), bold=True)
    typer.echo(f"    {printable(text)}")


def local_time(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S")


def print_json(records: Any, leave_out: Collection[str] = ()) -> None:
    """In ASCII, so that no text can steer a terminal."""
    plain = msgspec.to_builtins(records)
    if leave_out:
        plain = [{name: each[name] for name in each if name not in leave_out} for each in plain]
    typer.echo(json.dumps(plain, indent=2))
