"""The audit trail."""

from typing import Final

from flask import Blueprint, render_template

from tracekeep.console.context import PAGE_SIZE, number_argument, store, text_arguments

blueprint: Final = Blueprint("audit", __name__)


@blueprint.get("/audit")
def trail() -> str:
    filters = text_arguments("action", "actor", "subject", "trace_id")
    before = number_argument("before", 0) or None
    found = store().audit.list(**filters, before=before, limit=PAGE_SIZE + 1)
    return render_template(
        "audit.html", entries=found[:PAGE_SIZE], has_more=len(found) > PAGE_SIZE, filters=filters
    )
