"""Assembles the Flask application."""

import json
import time
from datetime import UTC, datetime
from typing import Any, Final

from flask import Flask, Response, render_template
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException

from tracekeep.analysis import wording
from tracekeep.console import audit, failures, handoffs, runs
from tracekeep.console.address import Address
from tracekeep.console.guard import Guard
from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.notices import warn_of_fault
from tracekeep.store import Store
from tracekeep.store.errors import NotFoundError, StoreError
from tracekeep.store.records import TicketStatus
from tracekeep.store.trace_search import TraceSearch

MAX_FORM_BYTES: Final = 2**18

_MAX_SHOWN_CHARACTERS: Final = 20_000
_LINE_CHARACTERS: Final = 100


class _Page(Response):
    def set_data(self, value: bytes | str) -> None:
        """A lone surrogate in someone's text must not fail the whole page."""
        super().set_data(value.encode(errors="replace") if isinstance(value, str) else value)


def create_app(store: Store, address: Address) -> Flask:
    app = Flask(__name__)
    app.response_class = _Page
    app.config.update(MAX_CONTENT_LENGTH=MAX_FORM_BYTES, PROVIDE_AUTOMATIC_OPTIONS=False)
    app.extensions |= {"store": store, "search": TraceSearch(store.database)}
    Guard(store, address).install(app)
    for pages in (runs, failures, handoffs, audit):
        app.register_blueprint(pages.blueprint)
    app.register_error_handler(Exception, _error_page)

    def waiting() -> int:
        return store.handoffs.counts([TicketStatus.WAITING])[TicketStatus.WAITING]

    jinja = app.jinja_env
    jinja.undefined, jinja.trim_blocks, jinja.lstrip_blocks = StrictUndefined, True, True
    jinja.globals |= {"wording": wording, "waiting": waiting, "settings": store.database.config}
    jinja.filters |= {"clock": _clock, "ago": _ago, "pretty": _pretty}
    jinja.filters |= {
        name: getattr(wording, name) for name in ("duration", "money", "whole", "percent")
    }
    return app


def _error_page(error: Exception) -> tuple[str, int]:
    if isinstance(error, HTTPException):
        status, message = error.code or 500, error.description
    elif isinstance(error, TracekeepError):
        status = (
            404
            if isinstance(error, NotFoundError)
            else 503
            if isinstance(error, StoreError)
            else 400
        )
        message = wording.sentence(str(error))
    else:
        # The usual log of a traceback would quote the message, which can hold content.
        warn_of_fault("a console page", error)
        status, message = 500, "The page failed. The console's log says where."
    page = "login.html" if status == 401 else "error.html"
    return render_template(page, status=status, message=message), status


def _seconds(moment: datetime | int) -> float:
    return moment / 1e9 if isinstance(moment, int) else moment.timestamp()


def _clock(moment: datetime | int) -> str:
    return datetime.fromtimestamp(_seconds(moment), UTC).strftime("%Y-%m-%d %H:%M:%S")


def _ago(moment: datetime | int) -> str:
    seconds = time.time() - _seconds(moment)
    for length, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if abs(seconds) >= length:
            amount = f"{abs(seconds) // length:.0f} {unit}"
            return f"{amount} ago" if seconds > 0 else f"in {amount}"
    return "just now" if seconds > -1 else "in under a minute"


def _as_json(value: Any, indent: str = "") -> str:
    """Indented only where it has to be: a short value, or a list of scalars, stays on its line."""
    whole, inner = json.dumps(value, ensure_ascii=False, default=str), f"{indent}  "
    if len(whole) <= _LINE_CHARACTERS:
        return whole
    if len(whole) > _MAX_SHOWN_CHARACTERS:  # too large to encode again at every level
        return json.dumps(value, indent=2, ensure_ascii=False, default=str)
    if isinstance(value, dict):
        ends, parts = "{}", [f"{_as_json(k)}: {_as_json(v, inner)}" for k, v in value.items()]
    elif isinstance(value, list | tuple) and any(isinstance(v, dict | list | tuple) for v in value):
        ends, parts = "[]", [_as_json(each, inner) for each in value]
    else:
        return whole
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(parts) + f"\n{indent}{ends[1]}"


def _pretty(value: Any) -> str:
    text = value if isinstance(value, str) else _as_json(value)
    hidden = len(text) - _MAX_SHOWN_CHARACTERS
    return (
        f"{text[:_MAX_SHOWN_CHARACTERS]}\n… and {hidden:,} more characters" if hidden > 0 else text
    )
