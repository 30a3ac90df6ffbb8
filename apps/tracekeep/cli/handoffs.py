"""`tracekeep handoffs`."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import typer
from rich.console import Console

from tracekeep.analysis import wording
from tracekeep.cli.audit import AsJson, By, Limit, local_time, print_item, print_json, print_writes
from tracekeep.cli.options import ConfigFile, printable, table
from tracekeep.conventions.enums import HandoffDecision
from tracekeep.processors.errors import TracekeepError
from tracekeep.store import Store
from tracekeep.store.records import OPEN, Amounts, TicketRecord, TicketStatus
from tracekeep.store.values import system_user

command = typer.Typer(no_args_is_help=True)

TicketId = Annotated[str, typer.Argument(metavar="ID", help="From `tracekeep handoffs list`.")]
Note = Annotated[str | None, typer.Option("--note", "--reason", help="For the audit trail.")]


@command.command("list")
def list_tickets(
    as_json: AsJson = False,
    every: Annotated[bool, typer.Option("--all", help="Ended tickets too, newest first.")] = False,
    status: Annotated[list[TicketStatus] | None, typer.Option(help="Only these.")] = None,
    limit: Limit = 1000,
    config: ConfigFile = None,
) -> None:
    """List the open tickets, oldest first."""
    with Store(config) as store:
        statuses = status or (tuple(TicketStatus) if every else OPEN)
        found = store.handoffs.list(statuses, newest_first=every, limit=limit + 1)
    tickets = found[:limit]
    if as_json:
        print_json(tickets, leave_out=("evidence", "writes"))
    else:
        for each in tickets:
            heading = (each.id, f"{each.status:<7}", local_time(each.changed_at), each.state)
            print_item(heading, _brief(each))
        if not tickets:
            typer.echo("No tickets.")
    if len(found) > limit:
        typer.echo(f"tracekeep: there are more than these {limit:,}; raise --limit", err=True)


@command.command()
def show(ticket_id: TicketId, as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Show a ticket with its evidence."""
    with Store(config) as store:
        ticket = store.handoffs.get(ticket_id)
    if as_json:
        print_json(ticket)
        return
    for label, value in _facts(ticket):
        if value not in (None, ""):
            typer.echo(f"{label:<12}{printable(value)}")
    if ticket.evidence and ticket.evidence.steps:
        rows = [
            (
                s.id,
                s.name,
                s.state or "",
                s.failure_reason or s.outcome or "",
                f"{s.seconds:.3f}",
            )
            for s in ticket.evidence.steps
        ]
        headers = ("Id", "Step", "State", "Outcome", ">Seconds")
        Console().print("", table("Last steps", headers, rows))
    if ticket.writes:
        typer.echo("Writes")
        print_writes(ticket.writes)


@command.command()
def approve(
    ticket_id: TicketId, by: By = None, note: Note = None, config: ConfigFile = None
) -> None:
    """Let the run go ahead."""
    _decide(config, ticket_id, HandoffDecision.APPROVE, by, note=note)


@command.command()
def reject(
    ticket_id: TicketId, by: By = None, note: Note = None, config: ConfigFile = None
) -> None:
    """Refuse what the run asked for."""
    _decide(config, ticket_id, HandoffDecision.REJECT, by, note=note)


@command.command()
def supply(
    ticket_id: TicketId,
    parameters: Annotated[
        list[str], typer.Argument(help="NAME=TEXT, or NAME:=JSON for numbers and the like.")
    ],
    by: By = None,
    note: Note = None,
    config: ConfigFile = None,
) -> None:
    """Give the run parameters to go on with."""
    given = dict(map(_parameter, parameters))
    _decide(config, ticket_id, HandoffDecision.SUPPLY, by, note=note, parameters=given)


@command.command()
def switch_tool(
    ticket_id: TicketId, tool: str, by: By = None, note: Note = None, config: ConfigFile = None
) -> None:
    """Have the run go on with another tool."""
    _decide(config, ticket_id, HandoffDecision.SWITCH_TOOL, by, note=note, tool=tool)


@command.command()
def rollback(
    ticket_id: TicketId,
    checkpoint: Annotated[str | None, typer.Argument(help="By default, the latest.")] = None,
    by: By = None,
    note: Note = None,
    config: ConfigFile = None,
) -> None:
    """Return the run to a checkpoint."""
    _decide(config, ticket_id, HandoffDecision.ROLLBACK, by, note=note, checkpoint=checkpoint)


@command.command()
def abort(ticket_id: TicketId, by: By = None, note: Note = None, config: ConfigFile = None) -> None:
    """Have the run end."""
    _decide(config, ticket_id, HandoffDecision.ABORT, by, note=note)


@command.command()
def release(
    ticket_id: TicketId, by: By = None, note: Note = None, config: ConfigFile = None
) -> None:
    """Let a ticket whose resumer died or failed be resumed again."""
    with Store(config) as store:
        store.handoffs.release(ticket_id, by=by or system_user(), note=note)
        writes = store.handoffs.get(ticket_id).writes or []
    typer.echo(f"{ticket_id}: released; its token works again")
    if begun := [write for write in writes if write.ticket_id == ticket_id]:
        typer.echo("It began these writes. Only those that failed can run again.")
        print_writes(begun)


@command.command()
def reissue(
    ticket_id: TicketId, by: By = None, note: Note = None, config: ConfigFile = None
) -> None:
    """Print a new resume token. The old one stops working."""
    with Store(config) as store:
        typer.echo(store.handoffs.reissue(ticket_id, by=by or system_user(), note=note))


@command.command()
def close(ticket_id: TicketId, by: By = None, note: Note = None, config: ConfigFile = None) -> None:
    """Take a ticket that no process will resume off the queue."""
    with Store(config) as store:
        store.handoffs.close(ticket_id, by=by or system_user(), note=note)
    typer.echo(f"{ticket_id}: closed")


def _decide(config: ConfigFile, ticket_id: str, action: str, by: str | None, **more: Any) -> None:
    with Store(config) as store:
        decision = store.handoffs.decide(ticket_id, action, by=by or system_user(), **more)
    typer.echo(printable(f"{ticket_id}: {decision.action}, by {decision.by}"))


def _parameter(given: str) -> tuple[str, Any]:
    name, equals, value = given.partition("=")
    if not equals or not name.removesuffix(":"):
        raise TracekeepError("write each parameter as NAME=TEXT or NAME:=JSON")
    try:
        return (name[:-1], json.loads(value)) if name.endswith(":") else (name, value)
    except (ValueError, RecursionError):
        raise TracekeepError(f"the value of {printable(name[:-1])} is not valid JSON") from None


def _brief(ticket: TicketRecord) -> str:
    if ticket.reason is None:
        return "(erased, or encrypted with another key)"
    reason = ticket.reason if len(ticket.reason) <= 200 else ticket.reason[:199] + "…"
    return f"{ticket.run_name}: {reason}"


def _facts(ticket: TicketRecord) -> Iterator[tuple[str, object]]:
    yield "Ticket", f"{ticket.id}, {ticket.status} since {local_time(ticket.changed_at)}"
    yield "Needs", ticket.state
    yield "Reason", ticket.reason
    yield "Run", f"{ticket.run_name or ''} {ticket.run_id}".strip()
    yield "Trace", ticket.trace_id
    yield "Expires", ticket.expires_at and local_time(ticket.expires_at)
    if failure := ticket.failure:
        yield (
            "Failure",
            f"{failure.type} {failure.reason} in {failure.step}, {failure.recoverability}",
        )
        yield "Evidence", failure.evidence
        yield "Message", failure.message
    if evidence := ticket.evidence:
        yield "State", evidence.state
        yield "Spent", _amounts(evidence.spent)
        yield "Left", _amounts(evidence.remaining)
        yield (
            "Snapshot",
            None
            if evidence.snapshot is None
            else json.dumps(evidence.snapshot, ensure_ascii=False),
        )
        yield "Checkpoints", ", ".join(each.name for each in evidence.checkpoints)
    if decision := ticket.decision:
        chosen = decision.tool or decision.checkpoint or decision.parameters or ""
        yield "Decision", f"{decision.action} {chosen}".strip() + f", by {decision.by}"
        yield "Note", decision.note
    yield "Resumer", ticket.claimed_by


def _amounts(amounts: Amounts) -> str:
    given = zip(
        ("time", "tokens", "tool_calls", "cost"), msgspec.structs.astuple(amounts), strict=True
    )
    return ", ".join(wording.amount(name, amount) for name, amount in given if amount is not None)
