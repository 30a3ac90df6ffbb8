import base64
import contextlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import text

from support.core import CANARY
from tracekeep.agent import resume, run
from tracekeep.processors import TracekeepError
from tracekeep.store import Store
from tracekeep.store.errors import NotFoundError, TicketStatusError, UnreadableError

shared_fixtures = settings(
    max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def paused(reason="why", **options):
    with run("r") as task:
        return task.hand_off("NEEDS_APPROVAL", reason, **options)


@given(snapshot=json_values, reason=st.text(st.characters()))
@shared_fixtures
def test_any_snapshot_reason_and_parameters_come_back_as_given(store, snapshot, reason):
    ticket = paused(reason, snapshot=snapshot)
    store.handoffs.decide(ticket.id, "supply", by="ops", parameters={"value": snapshot})
    with resume(ticket.token) as task:
        assert (task.snapshot, task.ticket.reason) == (snapshot, reason)
        assert task.decision.parameters == {"value": snapshot}


ALLOWED = {
    ("waiting", "decide"): "decided",
    ("decided", "claim"): "claimed",
    ("claimed", "finish"): "done",
    ("claimed", "fail"): "failed",
    ("claimed", "release"): "decided",
    ("failed", "release"): "decided",
    **{(status, "close"): "closed" for status in ("waiting", "decided", "claimed", "failed")},
    **{(status, "reissue"): status for status in ("waiting", "decided", "claimed", "failed")},
}


@given(
    st.lists(
        st.sampled_from(["decide", "claim"] * 3 + sorted({move for _, move in ALLOWED})),
        min_size=6,
        max_size=12,
    )
)
@shared_fixtures
def test_a_ticket_makes_only_allowed_moves_and_each_is_audited(store, moves):
    queue, ticket = store.handoffs, paused()
    status, token, claim, made = "waiting", ticket.token, "none", 0
    for move in moves:
        is_allowed = (status, move) in ALLOWED
        with contextlib.nullcontext() if is_allowed else pytest.raises(TicketStatusError):
            if move == "decide":
                queue.decide(ticket.id, "approve", by="ops")
            elif move == "claim":
                _, claim = queue.claim(token)
            elif move in ("finish", "fail"):
                queue.finish(ticket.id, claim, by="r", raised=move == "fail")
            else:
                token = getattr(queue, move)(ticket.id, by="ops") or token
        status, made = ALLOWED.get((status, move), status), made + is_allowed
        assert queue.get(ticket.id).status == status
    assert len(store.audit.list(subject=ticket.id)) == made + 1


def test_a_reissued_token_replaces_the_lost_one(store):
    ticket = paused()
    store.handoffs.decide(ticket.id, "approve", by="ops")
    token = store.handoffs.reissue(ticket.id, by="lead", note="lost")
    with pytest.raises(NotFoundError):
        resume(ticket.token)
    assert resume(token).ticket.id == ticket.id
    (entry,) = store.audit.list(actor="lead")
    assert (entry.action, entry.details) == ("handoff.reissued", {"note": "lost"})


def test_tickets_expire_by_the_config_unless_told_otherwise(configure, store):
    configure(handoffs={"expire_after": "1e-6s"})
    stale, fresh = paused(), paused(expire_after="1h")
    with pytest.raises(TicketStatusError, match="has expired"):
        store.handoffs.decide(stale.id, "approve", by="ops")
    assert [each.id for each in store.handoffs.list()] == [fresh.id]
    assert store.handoffs.counts(["waiting", "expired"]) == {"waiting": 1, "expired": 1}
    assert store.audit.list(subject=stale.id)[0].action == "handoff.expired"


def test_lists_come_in_pages_and_in_order(store):
    ids = [paused().id for _ in range(4)]
    store.handoffs.close(ids[1], by="ops")
    assert [each.id for each in store.handoffs.list(limit=2, offset=1)] == ids[2:]
    listed = store.handoffs.list(["waiting", "closed"], newest_first=True)
    assert [each.id for each in listed] == ids[::-1]


@pytest.mark.parametrize(
    ("action", "options", "cause"),
    [
        ("maybe", {}, "one of approve, reject"),
        ("approve", {"by": " "}, "who acts must be some text"),
        ("approve", {"tool": "t"}, "only switch_tool"),
        ("approve", {"note": "x" * 5000}, "the limit is 4,096"),
        ("supply", {}, "at least one parameter"),
        ("supply", {"parameters": {"a": "x" * 70_000}}, "the limit is 65,536"),
        ("switch_tool", {}, "the tool to switch to"),
        ("rollback", {}, "has no checkpoint"),
    ],
)
def test_a_bad_decision_changes_nothing(action, options, cause):
    ticket = paused()
    with Store() as store:
        with pytest.raises(TracekeepError, match=cause):
            store.handoffs.decide(ticket.id, action, **{"by": "ops", **options})
        assert ticket.decision() is None


@pytest.mark.parametrize("odd", ["\x00", "' OR 1=1 --", "\ud800", "tkr1_secret"])
def test_odd_ids_find_nothing_and_are_not_echoed(store, odd):
    with pytest.raises(NotFoundError, match="no ticket with that id"):
        store.handoffs.get(odd)
    assert store.audit.list(subject=odd, action=odd) == []


def test_editing_a_row_cannot_approve_or_swap_a_ticket(store):
    mine, theirs = paused(), paused()
    store.handoffs.decide(theirs.id, "approve", by="ops")
    copied = "(SELECT sealed_summary FROM tracekeep_tickets WHERE id = :theirs)"
    for change in ("status = 'decided'", f"sealed_summary = {copied}"):
        with store.database.writing() as connection:
            statement = text(f"UPDATE tracekeep_tickets SET {change} WHERE id = :mine")
            connection.execute(statement, {"mine": mine.id, "theirs": theirs.id})
        with pytest.raises(TicketStatusError):
            resume(mine.token)


def test_a_retired_key_still_reads_and_a_strange_one_is_named(configure, monkeypatch, tmp_path):
    ticket = paused(snapshot=[1])
    (tmp_path / "old").write_text("a-key-for-tests-0123456789abcdefghij")
    monkeypatch.setenv("TRACEKEEP_KEY", "another-key-0123456789abcdefghijklmn")
    with Store() as store:
        assert [(each.id, each.reason) for each in store.handoffs.list()] == [(ticket.id, None)]
        with pytest.raises(UnreadableError, match="retired_files"):
            store.handoffs.decide(ticket.id, "approve", by="ops")
        assert "retired_files" in store.audit.verify().problem
    configure(key={"retired_files": str(tmp_path / "old")})
    with Store() as store:
        store.handoffs.decide(ticket.id, "approve", by="ops")
        assert resume(ticket.token).snapshot == [1]
        assert store.audit.verify().problem is None


@contextlib.contextmanager
def webhook(*statuses):
    received, answers = [], iter(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(next(answers))
            self.send_header("location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            """Quiet."""

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{CANARY}", received
        for thread in threading.enumerate():
            if thread.name == "tracekeep webhook":
                thread.join()
        server.shutdown()


def test_a_webhook_announces_a_ticket_signed_and_without_content(configure, store):
    with webhook(503, 204) as (url, received):
        secret = "whsec_" + base64.b64encode(b"sixteen byte key").decode()
        configure(handoffs={"webhook": url, "webhook_secret": secret})
        ticket = paused(CANARY, snapshot=CANARY)
    _, (headers, body) = received
    assert json.loads(body)["data"]["id"] == headers["webhook-id"] == ticket.id
    assert CANARY not in body.decode() + str(headers)
    assert ticket.token not in body.decode()
    signed = f"{ticket.id}.{headers['webhook-timestamp']}.".encode() + body
    signature = base64.b64encode(hmac.digest(b"sixteen byte key", signed, "sha256"))
    assert headers["webhook-signature"] == f"v1,{signature.decode()}"
    assert store.audit.list()[0].action == "handoff.announced"


def test_a_failing_webhook_is_audited_and_no_redirect_is_followed(configure, store, caplog):
    with webhook(307) as (url, received):
        configure(handoffs={"webhook": url})
        ticket = paused()
    assert (len(received), store.audit.list()[0].details) == (1, {"cause": "HTTP 307"})
    assert [each.id for each in store.handoffs.list()] == [ticket.id]
    assert "HTTP 307" in caplog.text
    assert CANARY not in caplog.text
