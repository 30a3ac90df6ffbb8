import asyncio
import contextlib
from urllib.error import HTTPError, URLError

import pytest
from sqlalchemy import text

from support.core import digest
from tracekeep.agent import Policy, RepeatedWriteError, failure_of, resume, run, should_retry
from tracekeep.processors import TracekeepError
from tracekeep.store.errors import StoreError, TicketStatusError


def raising(error, *receipts):
    def body(write):
        for receipt in receipts:
            write.receipt(receipt)
        raise error

    return body


def status(code):
    return HTTPError("", code, "", {}, None)


def timing_out_in_a_step(write):
    with write.run.step("request", kind="tool"):
        raise TimeoutError


def refused_after_a_timeout(_write):
    try:
        raise TimeoutError
    except TimeoutError:
        raise status(429) from None


@pytest.mark.parametrize(
    ("body", "outcome", "next_action"),
    [
        (lambda w: (w.receipt("ok"), w.read_back(500, expected=500)), "confirmed", None),
        (lambda w: w.read_back({"amount": 500}), "confirmed", None),
        (lambda w: w.read_back(501, expected=lambda found: found > 500), "confirmed", None),
        (lambda w: (w.receipt("ok"), w.read_back(200, expected=500)), "mismatch", "handoff"),
        (lambda w: w.receipt("ok"), "unverified", None),
        (lambda w: None, "unverified", None),
        (lambda w: w.refused(), "failed", "repair"),
        (lambda w: w.fail(TimeoutError()), "unknown", "handoff"),
        (timing_out_in_a_step, "unknown", "handoff"),
        (raising(TimeoutError()), "unknown", "handoff"),
        (raising(status(504)), "unknown", "handoff"),
        (raising(status(500)), "unknown", "handoff"),
        (raising(status(408)), "unknown", "handoff"),
        (raising(ConnectionResetError()), "unknown", "handoff"),
        (raising(KeyError("in the answer")), "unknown", "handoff"),
        (raising(asyncio.CancelledError()), "unknown", None),
        (raising(status(429)), "failed", "retry"),
        (raising(PermissionError()), "failed", "handoff"),
        (raising(URLError(ConnectionRefusedError())), "failed", "retry"),
        (raising(status(429), "ok"), "unverified", "handoff"),
        # The call came back with no body, so it is the read-back that was refused.
        (raising(status(429), None), "unknown", "handoff"),
        (refused_after_a_timeout, "unknown", "handoff"),
        (raising(ExceptionGroup("", [status(429), TimeoutError()])), "unknown", "handoff"),
    ],
)
def test_the_outcome_says_only_what_is_known(make_app, store, body, outcome, next_action):
    app = make_app(rate=0)
    with (
        run("r") as task,
        contextlib.suppress(Exception, asyncio.CancelledError),
        task.write("set_it", target="a/1", parameters={"amount": 500}) as write,
    ):
        body(write)
    said = app.said("set_it")
    assert (said["write.outcome"], said.get("failure.next_action")) == (outcome, next_action)
    assert store.writes.list()[0].outcome == store.audit.list()[0].details["outcome"] == outcome


def test_the_intent_is_audited_before_the_write_runs(app, store):
    with run("r") as task, task.write("set_it", target="a/1", parameters=[5], risk="high") as write:
        (intent,) = store.audit.list()
        assert store.writes.list()[0].outcome == intent.details["outcome"] == "unknown"
        write.receipt({"id": 7})
        write.read_back([5])
    said, ended = app.said("set_it"), store.audit.list()[0]
    assert (intent.action, ended.action) == ("write.intent", "write.outcome")
    assert intent.subject == ended.subject == write.write_id
    assert intent.trace_id == f"{app.span('r').context.trace_id:032x}"
    assert said["write.target"] == intent.details["target"] == digest("a/1")
    assert said["write.parameters_digest"] == intent.details["parameters"] == digest([5])
    assert said["write.receipt"] == ended.details["receipt"] == digest({"id": 7})
    assert (said["write.risk"], said["write.read_back"]) == ("high", digest([5]))


def test_without_a_stored_intent_the_write_does_not_run(app, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRACEKEEP_HOME", str(tmp_path / "file"))
    with run("r") as task, pytest.raises(StoreError, match="cannot create"), task.write("set_it"):
        pytest.fail("the write ran")
    assert app.said("set_it")["write.outcome"] == "failed"


def test_an_outcome_that_cannot_be_stored_stays_unknown_and_raises_nothing(store, caplog):
    with run("r") as task, task.write("set_it") as write:
        write.receipt("ok")
        with store.database.writing() as connection:
            connection.execute(text("DROP TABLE tracekeep_audit_head"))
    assert store.writes.list()[0].outcome == "unknown"
    assert "stays unknown" in caplog.text


@pytest.mark.parametrize(("idempotent", "action"), [(False, "handoff"), (True, "retry")])
def test_no_policy_retries_a_write_in_doubt_unless_it_is_idempotent(idempotent, action):
    with (
        run("r", policy=Policy(actions={"timeout": "retry"})) as task,
        pytest.raises(TimeoutError) as raised,
        task.write("set_it", idempotent=idempotent),
    ):
        raise TimeoutError
    assert failure_of(raised.value).next_action == action


@pytest.mark.parametrize(
    ("body", "idempotent", "is_retried"),
    [
        (lambda w: w.receipt("ok"), False, False),
        (lambda w: w.receipt("ok"), True, True),
        (lambda w: w.refused(), False, True),
    ],
)
def test_a_step_that_wrote_is_not_retried_for_a_later_fault(body, idempotent, is_retried):
    def refund_and_confirm(task):
        with task.step("refund_and_confirm"):
            with task.write("refund", idempotent=idempotent) as write:
                body(write)
            try:
                with task.step("look_up", kind="tool"):
                    raise status(503)
            except HTTPError as error:
                advice.append(should_retry(error))
                raise

    advice = []
    with run("r") as task, pytest.raises(HTTPError) as raised:
        refund_and_confirm(task)
    assert [*advice, should_retry(raised.value)] == [True, is_retried]


def test_repeating_a_write_in_doubt_is_never_silent(store, caplog):
    with run("r") as task:
        with pytest.raises(TimeoutError), task.write("set_it", target=1) as first:
            raise TimeoutError
        with task.write("set_it", target=1):
            pass
    assert store.audit.list(action="write.intent")[0].details["repeats"] == first.write_id
    assert f"outcome is unknown ({first.write_id})" in caplog.text


def test_a_restarted_job_does_not_repeat_its_write_until_a_person_settles_it(store):
    def job(target="order/1", **options):
        with (
            run("refund", id="job-1") as task,
            task.write("pay", target=target, **options) as write,
        ):
            return write.write_id

    first = job()
    with pytest.raises(RepeatedWriteError, match=first) as raised:
        job()
    assert (raised.value.earlier.target, failure_of(raised.value).next_action) == (
        "order/1",
        "handoff",
    )
    job("order/2")
    store.writes.settle(first, happened=False, by="ops", reason="not in the ledger")
    second = job()
    job(idempotent=True)
    assert store.audit.list(action="write.intent")[0].details["repeats"] == second
    assert len(store.audit.list(action="write.repeat_refused")) == 1
    with pytest.raises(TracekeepError, match="not in doubt"):
        store.writes.settle(first, happened=True, by="ops", reason="again")


def pay_in_an_inner_run():
    with run("sub_agent") as inner, inner.write("pay", target="order/1") as write:
        write.receipt("ok")


def test_a_restarted_job_does_not_repeat_the_write_of_a_run_inside_it():
    with run("refund", id="job-1"):
        pay_in_an_inner_run()
    with run("refund", id="job-1"), pytest.raises(RepeatedWriteError):
        pay_in_an_inner_run()


def test_a_ticket_covers_the_writes_of_a_run_inside_the_resumed_one(store, caplog):
    with run("refund") as task:
        ticket = task.hand_off("NEEDS_APPROVAL")
    store.handoffs.decide(ticket.id, "approve", by="ops")
    with resume(ticket.token):
        pay_in_an_inner_run()
        assert [write.name for write in store.handoffs.get(ticket.id).writes] == ["pay"]
        store.handoffs.release(ticket.id, by="ops")
        with pytest.raises(TicketStatusError, match="may not write"):
            pay_in_an_inner_run()
    assert "no longer holds" in caplog.text
    with resume(ticket.token), pytest.raises(RepeatedWriteError):
        pay_in_an_inner_run()


def test_async_writes_and_their_timeouts(app, store):
    async def main():
        async with run("r") as task:
            async with task.write("quick") as write:
                write.read_back(1, expected=1)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as limit, task.write("slow"):
                    limit.reschedule(0)
                    await asyncio.sleep(60)

    asyncio.run(main())
    outcomes = [(each.name, each.outcome, bool(each.ended_at)) for each in store.writes.list()]
    assert outcomes == [("slow", "unknown", True), ("quick", "confirmed", True)]
    assert app.span("slow").parent.span_id == app.span("r").context.span_id
