"""A run's ids: on its spans, in baggage to other services, and in a reference for later."""

import re
from collections.abc import Callable
from typing import Any, Final
from urllib.parse import parse_qsl, urlencode

from opentelemetry import baggage, trace
from opentelemetry.context import Context

from tracekeep.conventions import attributes as keys
from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.redaction.digest import is_digest
from tracekeep.store.records import RunIds
from tracekeep.store.values import is_id

SESSION: Final = "session.id"
USER: Final = "user.id"
ENVIRONMENT: Final = "deployment.environment.name"
VERSIONS: Final = {
    "model": keys.VERSION_MODEL,
    "prompt": keys.VERSION_PROMPT,
    "data": keys.VERSION_DATA,
    "dependencies": keys.VERSION_DEPENDENCIES,
}
LABELS: Final = {"scenario": keys.SCENARIO, "environment": ENVIRONMENT, **VERSIONS}

_REFERENCE: Final = re.compile(
    r"tkref1/([0-9a-f]{32})/([0-9a-f]{16})/([0-9a-f]{2})/([^/]+)/([^/]*)/([^/?]*)(?:\?(.*))?"
)


def stamp_of(ids: RunIds) -> dict[str, str]:
    """What each span of the run carries, and the baggage too."""
    named = {keys.RUN_ID: ids.run, SESSION: ids.session, USER: ids.user}
    return {key: value for key, value in named.items() if value}


def safe_session(session: object, digest: Callable[[Any], str]) -> str | None:
    """Baggage goes to every service called, so a session that is no plain id is digested."""
    if session is None or session == "":
        return None
    return str(session) if is_id(str(session)) else digest(str(session))


def safe_user(user: object, digest: Callable[[Any], str]) -> str | None:
    if user is None or user == "":
        return None
    return str(user) if is_digest(user) else digest(str(user))


def from_baggage(context: Context) -> tuple[str | None, object, object]:
    """The run, session and user that a caller sent."""
    sent = baggage.get_all(context)
    run_id = str(sent.get(keys.RUN_ID, ""))
    return run_id if is_id(run_id) else None, sent.get(SESSION), sent.get(USER)


def with_baggage(stamp: dict[str, str], context: Context) -> Context:
    for key, value in stamp.items():
        context = baggage.set_baggage(key, value, context)
    return context


def reference_to(span: trace.SpanContext, ids: RunIds, labels: dict[str, str]) -> str:
    query = urlencode(
        {name: labels[key] for name, key in LABELS.items() if key in labels}, errors="replace"
    )
    place = f"{span.trace_id:032x}/{span.span_id:016x}/{span.trace_flags:02x}"
    return f"tkref1/{place}/{ids.run}/{ids.session or ''}/{ids.user or ''}{query and '?'}{query}"


def read_reference(reference: object) -> tuple[trace.SpanContext, RunIds, dict[str, str]]:
    match = _REFERENCE.fullmatch(reference) if isinstance(reference, str) else None
    if not match or not all(is_id(part) for part in match.groups()[:-1] if part):
        raise TracekeepError("expected a run's `reference`, which begins with tkref1/")
    trace_id, span_id, flags, run_id, session, user, query = match.groups()
    span = trace.SpanContext(
        int(trace_id, 16), int(span_id, 16), True, trace.TraceFlags(int(flags, 16))
    )
    labels = {LABELS[name]: value for name, value in parse_qsl(query or "") if name in LABELS}
    return span, RunIds(run_id, None, session or None, user if is_digest(user) else None), labels
