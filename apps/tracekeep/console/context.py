"""What the pages share within a request."""

from typing import Final

from flask import abort, current_app, request

from tracekeep.store import Store
from tracekeep.store.trace_search import TraceSearch

PAGE_SIZE: Final = 50


def store() -> Store:
    opened: Store = current_app.extensions["store"]
    return opened


def search() -> TraceSearch:
    opened: TraceSearch = current_app.extensions["search"]
    return opened


def number_argument(name: str, default: int, highest: int = 2**63 - 1) -> int:
    given = request.args.get(name)
    if given is None:
        return default
    if not (given.isascii() and given.isdecimal() and len(given) < 20 and int(given) <= highest):
        abort(400, f"'{name}' must be a whole number, up to {highest:,}.")
    return int(given)


def text_arguments(*names: str) -> dict[str, str]:
    """Those that are given and not empty."""
    return {name: value for name in names if (value := request.args.get(name, "").strip())}
