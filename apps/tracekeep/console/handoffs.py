"""The handoff queue, a ticket, and the decisions on it."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any, Final

from flask import Blueprint, abort, g, redirect, render_template, request, url_for
from werkzeug import Response

from tracekeep.analysis.wording import sentence
from tracekeep.console.context import PAGE_SIZE, number_argument, store
from tracekeep.processors.errors import TracekeepError
from tracekeep.store.errors import NotFoundError, StoreError, TicketStatusError
from tracekeep.store.records import OPEN, TicketStatus

_VIEWS: Final[dict[str, list[TicketStatus]]] = {
    "waiting": [TicketStatus.WAITING],
    "resuming": [status for status in OPEN if status is not TicketStatus.WAITING],
    "closed": [status for status in TicketStatus if status not in OPEN],
}
# After a decision, the page reloads itself for this long, to show the agent going on.
_WATCHED: Final = timedelta(seconds=30)

blueprint: Final = Blueprint("handoffs", __name__)


@blueprint.get("/handoffs")
def queue() -> str:
    view, page = request.args.get("view", "waiting"), max(1, number_argument("page", 1, 10**6))
    if view not in _VIEWS:
        abort(400, f"The view must be one of {', '.join(_VIEWS)}.")
    handoffs = store().handoffs
    found = handoffs.list(
        _VIEWS[view],
        newest_first=view == "closed",
        limit=PAGE_SIZE + 1,
        offset=(page - 1) * PAGE_SIZE,
    )
    counts = handoffs.counts()
    return render_template(
        "queue.html",
        tickets=found[:PAGE_SIZE],
        has_more=len(found) > PAGE_SIZE,
        page=page,
        view=view,
        views={name: sum(counts.get(each, 0) for each in _VIEWS[name]) for name in _VIEWS},
    )


@blueprint.get("/handoffs/<ticket_id>")
def ticket(ticket_id: str, problem: str | None = None) -> str:
    record = store().handoffs.get(ticket_id)
    is_moving = record.status in (TicketStatus.DECIDED, TicketStatus.CLAIMED)
    return render_template(
        "ticket.html",
        ticket=record,
        history=store().audit.list(run_id=record.run_id, limit=PAGE_SIZE)[::-1],
        problem=problem,
        is_watched=is_moving and not problem and datetime.now(UTC) - record.changed_at < _WATCHED,
    )


@blueprint.post("/handoffs/<ticket_id>")
def act(ticket_id: str) -> Response | tuple[str, int]:
    if not g.user.can_decide:
        abort(403, "You can view tickets, but not decide them.")
    handoffs, form = store().handoffs, request.form
    action, common = form.get("action", ""), {"by": g.user.name, "note": form.get("note")}
    try:
        if action == "release":
            handoffs.release(ticket_id, **common)
        elif action == "close":
            handoffs.close(ticket_id, **common)
        else:
            handoffs.decide(ticket_id, action, **common, **_particulars(action))
    except (NotFoundError, StoreError):
        raise
    except TracekeepError as error:
        status = 409 if isinstance(error, TicketStatusError) else 400
        return ticket(ticket_id, sentence(str(error))), status
    return redirect(url_for(".ticket", ticket_id=ticket_id), 303)


def _particulars(action: str) -> dict[str, Any]:
    """One form holds the fields of every decision; each takes only its own."""
    form = request.form
    if action == "switch_tool":
        return {"tool": form.get("tool", "").strip()}
    if action == "rollback":
        return {"checkpoint": form.get("checkpoint") or None}
    if action != "supply":
        return {}
    try:
        return {"parameters": json.loads(form.get("parameters", ""))}
    except (ValueError, RecursionError):
        raise TracekeepError('write the parameters as JSON, as in {"limit": 500}') from None
