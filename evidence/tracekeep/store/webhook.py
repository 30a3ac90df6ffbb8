"""Announces new tickets, in the form of Standard Webhooks. A message holds ids, never content."""

import base64
import binascii
import hmac
import threading
import time
from typing import Final

import msgspec
import urllib3
from opentelemetry import context

from tracekeep.processors.config.evidence import Handoffs
from tracekeep.processors.notices import warn, warn_of_fault
from tracekeep.store.audit import Audit
from tracekeep.store.records import TicketRecord

MAX_IN_FLIGHT: Final = 32

_ATTEMPT_SECONDS: Final = 3.0
_PAUSES: Final = (0.0, 0.25, 1.0)
_SENT_FIELDS: Final = ("id", "state", "run_id", "trace_id", "expires_at")

_slots: Final = threading.BoundedSemaphore(MAX_IN_FLIGHT)


def announce(settings: Handoffs, ticket: TicketRecord, audit: Audit) -> None:
    """Returns at once and never raises. A process that exits waits for the last attempt."""
    if settings.webhook is None:
        return
    url = settings.webhook.get_secret_value()
    secret = settings.webhook_secret.get_secret_value() if settings.webhook_secret else None

    def record(fault: str | None) -> None:
        if fault:
            warn("%s did not take a ticket's announcement: %s", "the webhook", fault)
        action = "handoff.not_announced" if fault else "handoff.announced"
        try:
            audit.record(action, ticket.id, "tracekeep", run_id=ticket.run_id, cause=fault)
        except Exception as error:
            warn_of_fault("auditing an announcement", error)

    def deliver() -> None:
        # The address may be a secret, which an instrumentor would put on a span.
        token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        try:
            record(_post(url, secret, ticket))
        finally:
            context.detach(token)
            _slots.release()

    if not _slots.acquire(blocking=False):
        record(f"{MAX_IN_FLIGHT} announcements are under way already")
        return
    try:
        threading.Thread(target=deliver, name="tracekeep webhook", daemon=False).start()
    except RuntimeError:  # no thread can start while the interpreter shuts down
        deliver()


def _post(url: str, secret: str | None, ticket: TicketRecord) -> str | None:
    """Returns what went wrong, if anything."""
    data = {name: getattr(ticket, name) for name in _SENT_FIELDS}
    body = msgspec.json.encode(
        {"type": "handoff.opened", "timestamp": ticket.created_at, "data": data}
    )
    fault = None
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            with urllib3.PoolManager(retries=False, timeout=_ATTEMPT_SECONDS) as pool:
                headers = _headers(ticket.id, body, secret)
                answer = pool.request("POST", url, body, headers=headers, preload_content=False)
                answer.close()
        except Exception as error:
            fault = type(error).__name__
            continue
        fault = None if answer.status < 300 else f"HTTP {answer.status}"
        if answer.status < 500 and answer.status not in (408, 429):
            break
    return fault


def _headers(message_id: str, body: bytes, secret: str | None) -> dict[str, str]:
    now = str(int(time.time()))
    headers = {"content-type": "application/json", "webhook-id": message_id}
    headers["webhook-timestamp"] = now
    if secret:
        signature = hmac.digest(
            _secret_bytes(secret), f"{message_id}.{now}.".encode() + body, "sha256"
        )
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    return headers


def _secret_bytes(secret: str) -> bytes:
    if secret.startswith("whsec_"):
        try:
            return base64.b64decode(secret.removeprefix("whsec_") + "==")
        except binascii.Error:
            return secret.encode()
    return secret.encode()
