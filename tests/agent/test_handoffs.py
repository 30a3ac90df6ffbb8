import asyncio
import json
import threading
import time

import pytest

from support.commands import python, tracekeep
from support.core import CHAT, digest
from tracekeep.agent import (
    Budget,
    BudgetExceededError,
    InvalidTransitionError,
    TicketStatusError,
    resume,
    resume_async,
    run,
)
from tracekeep.processors import TracekeepError
from tracekeep.store.values import system_user


def paused(**options):
    with run("r", **options) as task:
        return task.hand_off("NEEDS_APPROVAL", reason="why")


def test_another_process_resumes_with_no_tracer_provider():
    token = python("""
        from tracekeep.agent import Budget, run
        with run("diagnose_account", session="s-1", budget=Budget(tool_calls=5)) as task:
            with task.step("query_metrics", kind="tool", state="TOOL_RUNNING", input="q") as step:
                step.output([1])
            ticket = task.hand_off("NEEDS_APPROVAL", reason="live budget", snapshot={"account": 42})
        print(ticket.token)
    """).stdout
    (listed,) = json.loads(tracekeep("handoffs", "list", "--json").stdout)
    assert tracekeep("handoffs", "approve", listed["id"]).returncode == 0
    resumed = python(
        """
        import sys
        from tracekeep.agent import resume
        with resume(sys.argv[1]) as task:
            if task.decision.action == "approve":
                target = f"account/{task.snapshot['account']}"
                with task.write("update_budget", target=target) as write:
                    write.receipt({"ok": True})
                    write.read_back(500, expected=500)
        print(task.decision.by, write.write_outcome, task.remaining.tool_calls)
        """,
        token,
    )
    assert (resumed.stdout, resumed.stderr) == (f"{system_user()} confirmed 3\n", "")
    trail = json.loads(tracekeep("audit", "list", "--json").stdout)
    assert [entry["action"] for entry in trail] == [
        *("handoff.opened", "handoff.decided", "handoff.claimed"),
        *("write.intent", "write.outcome", "handoff.finished"),
    ]


def test_a_ticket_holds_the_evidence(app, store):
    with run("r", budget=Budget(tool_calls=9)) as task:
        task.checkpoint("start", {"page": 0})
        for number in range(6):
            with task.step(f"look{number}", kind="tool", state="LOOKING", input=number) as look:
                look.output([number])
        app.tracer.start_span("chat", attributes=CHAT | {"gen_ai.usage.input_tokens": 7}).end()
        with pytest.raises(PermissionError), task.step("denied", kind="tool"):
            raise PermissionError("not yours")
        ticket = task.hand_off("security_review", "refused", snapshot={"page": 6})
    held = store.handoffs.get(ticket.id)
    evidence = held.evidence
    assert (held.state, held.reason, held.failure) == (
        "SECURITY_REVIEW",
        "refused",
        task.last_failure,
    )
    assert held.failure.message == "not yours"
    assert [each.name for each in evidence.steps] == ["look3", "look4", "look5", "chat", "denied"]
    assert evidence.steps[0].output_digest == app.said("look3")["step.output_digest"]
    assert (evidence.spent.tool_calls, evidence.remaining.tool_calls) == (7, 2)
    assert (evidence.spent.tokens, evidence.snapshot, evidence.state) == (7, {"page": 6}, "LOOKING")
    assert [(each.name, each.snapshot) for each in evidence.checkpoints] == [("start", {"page": 0})]
    said = app.said("hand_off")
    assert (said["handoff.id"], said["handoff.reason"]) == (ticket.id, digest("refused"))


def test_the_resumed_run_is_linked_kept_and_carries_on(make_app, store):
    app = make_app(rate=0)
    options = {"session": "s", "user": "u", "scenario": "drop", "states": {"A": "B"}}
    with run("r", budget=Budget(tool_calls=2), **options) as first:
        with first.step("one", kind="tool", state="B"):
            pass
        ticket = first.hand_off("NEEDS_APPROVAL")
    store.handoffs.decide(ticket.id, "approve", by="ops")
    with resume(ticket.token) as second, second.step("two", kind="tool"):
        pass
    before, after = app.spans("r")
    said = app.said("r")
    assert after.context.trace_id != before.context.trace_id
    assert after.links[0].context.span_id == before.context.span_id
    assert (said["run.id"], said["session.id"], said["user.id"]) == (first.id, "s", digest("u"))
    assert (said["scenario"], said["sampling.rule"]) == ("drop", "handoff")
    assert (said["handoff.decision"], said["handoff.decided_by"]) == ("approve", digest("ops"))
    assert (app.said("two")["step.index"], app.said("two")["budget.tool_calls.remaining"]) == (2, 0)
    with pytest.raises(BudgetExceededError), second.step("three", kind="tool"):
        pass
    with pytest.raises(InvalidTransitionError), second.step("back", state="A"):
        pass


def test_a_spent_budget_can_be_handed_off_and_raised(store):
    with run("r", budget=Budget(tool_calls=1)) as task:
        with task.step("one", kind="tool"), pytest.raises(BudgetExceededError):
            task.step("two", kind="tool").__enter__()
        ticket = task.hand_off("NEEDS_OPERATOR")
    store.handoffs.decide(ticket.id, "approve", by="ops")
    with resume(ticket.token, budget=Budget(tool_calls=5)) as task:
        assert (task.ticket.failure.type, task.remaining.tool_calls) == ("BUDGET", 4)


def test_a_rollback_restores_the_checkpoint(store):
    with run("r") as task:
        for state in ("A", "B"):
            with task.step("s", state=state):
                task.checkpoint(state.lower(), {"at": state})
        ticket = task.hand_off("NEEDS_OPERATOR", snapshot={"at": "end"})
    with pytest.raises(TracekeepError, match="only these checkpoints: a, b"):
        store.handoffs.decide(ticket.id, "rollback", by="ops", checkpoint="c")
    store.handoffs.decide(ticket.id, "rollback", by="ops", checkpoint="a")
    with resume(ticket.token) as task:
        assert (task.snapshot, task.state, task.decision.checkpoint) == ({"at": "A"}, "A", "a")


def test_a_token_is_useless_before_a_decision_and_after_its_use(store):
    ticket = paused()
    with pytest.raises(TicketStatusError, match="still waits"):
        resume(ticket.token)
    store.handoffs.decide(ticket.id, "reject", by="ops")
    with pytest.raises(TracekeepError, match="no ticket has this token"):
        resume(ticket.id)
    with resume(ticket.token), pytest.raises(TicketStatusError, match="claimed it already"):
        resume(ticket.token)
    with pytest.raises(TicketStatusError, match="is done"):
        resume(ticket.token)


def test_a_resumer_that_raises_leaves_the_ticket_to_an_operator(store):
    ticket = paused()
    store.handoffs.decide(ticket.id, "approve", by="ops")
    with pytest.raises(KeyError), resume(ticket.token):
        raise KeyError
    assert [each.status for each in store.handoffs.list()] == ["failed"]
    store.handoffs.release(ticket.id, by="ops")
    with resume(ticket.token):
        pass
    assert store.handoffs.list() == []


def test_a_resumer_that_was_taken_for_dead_can_neither_write_nor_finish(store, caplog):
    ticket = paused()
    store.handoffs.decide(ticket.id, "approve", by="ops")
    with resume(ticket.token) as slow:
        store.handoffs.release(ticket.id, by="ops")
        resume(ticket.token)
        with pytest.raises(TicketStatusError, match="may not write"), slow.write("pay"):
            pytest.fail("the write ran")
    assert store.handoffs.get(ticket.id).status == "claimed"
    assert "no longer holds" in caplog.text


def test_the_agent_can_wait_without_spending_its_time(store):
    with run("r", budget=Budget(seconds=1000)) as task:
        ticket = task.hand_off("NEEDS_CLARIFICATION")
        before, began = task.spent.seconds, time.monotonic()
        with pytest.raises(TimeoutError):
            ticket.wait(0.3)
        assert task.spent.seconds - before < (time.monotonic() - began) / 2
        answer = {"by": "ops", "parameters": {"day": 9}}
        threading.Timer(0.05, store.handoffs.decide, [ticket.id, "supply"], answer).start()
        assert ticket.wait(60).parameters == {"day": 9}


def test_handoffs_work_in_asyncio(store):
    async def main():
        async with run("r") as task:
            ticket = await task.hand_off_async("NEEDS_APPROVAL", "why", snapshot=[1])
            waiting = asyncio.create_task(ticket.wait_async(60))
            await asyncio.sleep(0.05)
            store.handoffs.decide(ticket.id, "abort", by="ops")
            await waiting
            async with await resume_async(ticket.token) as again:
                return again.decision.action, again.snapshot

    assert asyncio.run(main()) == ("abort", [1])
    assert store.handoffs.list() == []


def test_a_waiting_agent_learns_that_its_ticket_expired():
    with run("r") as task, pytest.raises(TicketStatusError, match="has expired"):
        task.hand_off("NEEDS_APPROVAL", expire_after="50ms").wait(60)


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"state": "URGENT"}, "one of NEEDS_APPROVAL"),
        ({"snapshot": {"lock": threading.Lock()}}, "a value of type lock"),
        ({"snapshot": "x" * 5_000_000}, "the limit is 4,194,304"),
        ({"snapshot": nested(100)}, "nested more than 64"),
        ({"snapshot": nested(5000)}, "nested more than 64"),
        ({"expire_after": "soon"}, "not a duration"),
    ],
)
def test_a_bad_handoff_is_refused_in_one_line(store, options, cause):
    with run("r") as task, pytest.raises(TracekeepError, match=cause):
        task.hand_off(**{"state": "NEEDS_APPROVAL", **options})
    assert store.handoffs.list() == []


def test_an_attribute_that_is_no_json_does_not_cost_the_ticket(store):
    with run("r", attributes={"tenant.tier": "gold", "client": object()}) as task:
        ticket = task.hand_off("NEEDS_APPROVAL")
    assert store.handoffs.get(ticket.id).evidence.attributes == {"tenant.tier": "gold"}
