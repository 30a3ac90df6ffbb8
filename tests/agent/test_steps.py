import asyncio
import contextlib
import dataclasses
import datetime
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from opentelemetry import context, propagate, trace
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from support.commands import python
from support.core import CANARY, digest
from tracekeep.agent import (
    FailureError,
    InvalidTransitionError,
    current_run,
    evaluate,
    feedback,
    run,
    step,
)
from tracekeep.processors import TracekeepError

STATES = {"PLANNING": ["TOOL_RUNNING"], "TOOL_RUNNING": ["PLANNING", "DONE"]}


def test_a_run_and_its_steps_are_ordinary_spans_with_digests(app):
    versions = {"prompt": "v8", "data": "d1"}
    with run("diagnose", session="s-1", user="u-1", scenario="drop", versions=versions) as task:
        with task.step("plan", kind="chain", state="PLANNING"):
            app.tracer.start_span("inside").end()
        with task.step("query", kind="tool", state="TOOL_RUNNING", input={"q": 1}) as query:
            query.output([1, 2])
    root, said = app.said("diagnose"), app.said("query")
    assert (root["version.prompt"], root["version.data"], root["scenario"]) == ("v8", "d1", "drop")
    assert said["step.input_digest"] == digest('{"q": 1}')
    assert said["step.output_digest"] == digest([1, 2])
    assert (said["step.previous_state"], said["step.state"]) == ("PLANNING", "TOOL_RUNNING")
    assert (said["step.index"], said["step.id"], said["step.outcome"]) == (1, query.id, "ok")
    assert app.span("inside").parent.span_id == app.span("plan").context.span_id
    for each in (root, said, app.said("inside")):
        assert (each["run.id"], each["session.id"]) == (task.id, "s-1")
        assert each["user.id"] == digest("u-1")


@pytest.mark.parametrize("mode", ["processor", "protect", "neither"])
def test_content_is_never_a_raw_attribute(make_app, mode):
    app = make_app(mode)
    with run("r", user=CANARY, session=f"{CANARY} me", input=CANARY) as task:
        with task.step("s", input=CANARY) as first:
            first.output({CANARY: CANARY})
            first.fail(f"{CANARY} is free text", evidence=CANARY.lower().replace("-", " "))
        with pytest.raises(ValueError, match=CANARY), task.step("t"):
            raise ValueError("CANARY-7f3a91")
        with task.write("w", target=CANARY, parameters=CANARY) as write:
            write.receipt(CANARY)
            write.read_back(CANARY)
        task.evaluate("e", passed=False, explanation=CANARY)
        task.feedback(1, comment=CANARY)
        ticket = task.hand_off("NEEDS_OPERATOR", CANARY, snapshot=CANARY)
    assert len(app.spans()) == 7
    assert "canary" not in app.everything().lower()
    assert ticket.token not in app.everything() + repr(ticket)


@pytest.mark.parametrize(
    ("output", "outcome"),
    [([], "empty"), (None, "empty"), ({"results": []}, "empty"), (0, "ok"), ("a", "ok")],
)
def test_the_outcome_tells_empty_from_ok(app, output, outcome):
    with run("r") as task, task.step("search", kind="retriever") as search:
        search.output(output)
    assert app.said("search")["step.outcome"] == outcome


def test_odd_content_loses_no_span(app):
    circular = []
    circular.append(circular)
    point = dataclasses.make_dataclass("Point", ["x"])(1)
    odd = [object(), circular, {1: 2}, b"\xff", "\ud800", point, {datetime.date.min}, 10**400]
    with run("r") as task:
        for value in odd:
            with task.step("odd", kind="tool", input=value) as each:
                each.output(value)
    assert len(app.spans("odd")) == len(odd)


def test_a_list_is_digested_as_it_was_when_given(app):
    messages = ["first"]
    with run("r") as task, task.step("s", input=messages):
        messages.append("second")
    assert app.said("s")["step.input_digest"] == digest(["first"])


def test_decorators_work_on_functions_and_coroutines(app):
    @step("double", kind="tool")
    def double(number, client=None):
        return number * 2

    @step
    async def fetch():
        return double(2, client=threading.Lock())

    @run("job", session="s")
    async def job():
        return await fetch(), current_run().id

    (first, first_id), (_, second_id) = asyncio.run(job()), asyncio.run(job())
    assert (first, double.__name__) == (4, "double")
    assert first_id != second_id
    assert app.said("double")["step.input_digest"] == digest({"number": 2, "client": "lock"})
    assert app.said("fetch")["step.output_digest"] == digest(4)
    assert double(1) == 2  # with no run, too
    assert app.spans("double")[-1].parent is None


def test_a_generators_step_is_current_only_while_it_runs(app):
    @step("stream")
    def stream():
        with step("inner"):
            reply = yield 1
            yield reply

    @step("stream_async")
    async def stream_async():
        yield 1
        yield 2

    async def consume():
        return [(item, trace.get_current_span()) async for item in stream_async()]

    with run("r") as task:
        items = stream()
        assert next(items) == 1
        assert trace.get_current_span() is task.span
        assert items.send("back") == "back"
        items.close()
        assert asyncio.run(consume()) == [(1, task.span), (2, task.span)]
    assert app.span("inner").parent.span_id == app.span("stream").context.span_id
    assert app.said("stream")["step.interruption"] == "cancelled"
    assert "failure.type" not in app.said("stream")


def test_parallel_steps_have_their_own_ids_and_the_right_parents(app):
    def in_thread(task):
        with task.step("threaded"):
            app.tracer.start_span("leaf").end()

    async def branch(task, number):
        async with task.step(f"branch{number}"):
            await asyncio.sleep(0)
            async with task.step(f"twig{number}"):
                await asyncio.sleep(0)

    async def main():
        async with run("r") as task:
            await asyncio.gather(*(branch(task, number) for number in range(10)))
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(in_thread, [task] * 50))

    asyncio.run(main())
    for number in range(10):
        assert (
            app.span(f"twig{number}").parent.span_id == app.span(f"branch{number}").context.span_id
        )
    assert {s.parent.span_id for s in app.spans("threaded")} == {app.span("r").context.span_id}
    indexes = [span.attributes.get("tracekeep.step.index") for span in app.spans()]
    assert sorted(index for index in indexes if index is not None) == list(range(70))


@given(st.lists(st.sampled_from([*STATES, "DONE", "ELSEWHERE"]), max_size=8))
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_only_declared_moves_are_made(moves):
    with run("r", states=STATES, state="PLANNING") as task:
        for state in moves:
            before, ran = task.state, False
            is_allowed = state == before or state in STATES.get(before, ())
            try:
                with task.step("s", state=state):
                    ran = True
            except InvalidTransitionError:
                assert task.last_failure.type == "STATE"
            assert (ran, task.state) == (is_allowed, state if is_allowed else before)


def test_a_refused_move_is_a_state_failure_that_rolls_back(make_app):
    app = make_app(rate=0)
    with run("r", states=STATES, state="PLANNING") as task:
        task.checkpoint("start", plan := {"steps": ["a"]})
        plan["steps"].append("b")
        with task.step("query", state="TOOL_RUNNING"), task.step("finish", state="DONE"):
            pass
        refused = pytest.raises(InvalidTransitionError, match="from DONE to PLANNING")
        with refused, task.step("again", state="PLANNING"):
            pytest.fail("the step ran")
        assert (task.roll_back(), task.state) == ({"steps": ["a"]}, "PLANNING")
    said = app.said("again")
    assert (said["failure.reason"], said["failure.next_action"]) == (
        "invalid_transition",
        "rollback",
    )


def test_ids_cross_services_and_the_user_only_as_a_digest(app):
    headers = {}
    with run("front", session="s-1", user="pat@example.com") as front:
        propagate.inject(headers)
    assert "pat" not in str(headers)
    token = context.attach(propagate.extract(headers))
    with run("back"), run("nested") as nested:
        pass
    context.detach(token)
    back = app.said("back")
    assert (back["run.id"], back["session.id"]) == (front.id, "s-1")
    assert back["user.id"] == digest("pat@example.com") == app.said("nested")["user.id"]
    assert nested.id != front.id


def test_baggage_from_a_careless_caller_is_made_safe(make_app):
    app = make_app("neither")
    sent = {"baggage": f"user.id={CANARY},session.id={CANARY}%20x,tracekeep.run.id={CANARY}%20x"}
    token = context.attach(propagate.extract(sent))
    with run("back"):
        pass
    context.detach(token)
    assert app.said("back")["user.id"] == digest(CANARY)
    assert CANARY not in app.everything()


def test_a_failed_evaluation_or_a_block_keeps_the_trace(make_app):
    app = make_app(rate=0)
    with run("good") as task:
        task.evaluate("right_date", 1, passed=True)
    with run("bad") as task:
        task.evaluate("right_date", 0.2, passed=False, label="off")
    with run("blocked") as task, task.step("pii", kind="guardrail") as guardrail:
        guardrail.block()
    assert {span.name for span in app.spans()} == {"bad", "right_date", "blocked", "pii"}
    assert app.said("right_date")["gen_ai.evaluation.score.value"] == 0.2
    assert app.said("pii")["step.outcome"] == "denied"


def test_scores_and_feedback_join_the_trace_after_the_run(app):
    with run("r", session="s-1") as task:
        pass
    assert len(app.spans()) == 1
    evaluate(task.reference, "helpful", 0.9)
    feedback(task.reference, -1, passed=False, comment="wrong day")
    task.evaluate("grounded", 1)
    for name in ("helpful", "feedback", "grounded"):
        assert app.span(name).parent.span_id == app.span("r").context.span_id
        assert app.said(name)["run.id"] == task.id
    assert app.said("feedback")["feedback.comment"] == digest("wrong day")
    assert app.said("feedback")["feedback.score"] == -1


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: run(""), "name must be some text"),
        (lambda: run("r", versions={"promt": "1"}), "takes only model, prompt"),
        (lambda: run("r", id="a b"), "a run's id"),
        (lambda: run("r", states=STATES, state="X"), "one of its `states`"),
        (lambda: run("r").step("s").__enter__(), "enter the run first"),
        (lambda: step("s", kind="llm"), "one of generation, tool"),
        (lambda: FailureError("x", "NETWORK"), "one of MODEL, TOOL"),
        (lambda: evaluate("nonsense", "e"), "expected a run's `reference`"),
        (current_run, "no run here"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(TracekeepError, match=cause):
        mistake()


def test_plain_runs_need_no_extra_and_the_rest_gives_a_hint():
    done = python("""
        import sys
        sys.modules.update(sqlalchemy=None, alembic=None, cryptography=None)
        from tracekeep.agent import Budget, run
        with run("r", user="u", budget=Budget(tokens=5)) as task:
            with task.step("s", input=1):
                task.checkpoint("c", {})
            try:
                task.hand_off("NEEDS_APPROVAL")
            except Exception as error:
                print(error)
    """)
    assert done.stdout.endswith('need sqlalchemy; install with: pip install ".[store]"\n')


def test_the_providers_limits_on_attributes_hold_for_ours():
    for limits in (SpanLimits(max_span_attributes=4), SpanLimits(max_span_attribute_length=3)):
        provider = TracerProvider(span_limits=limits, shutdown_on_exit=False)
        with _quiet_sdk(), run("r", tracer_provider=provider) as task, task.step("s") as limited:
            pass
        attributes = limited.span.attributes
        assert len(attributes) == 4 or attributes["tracekeep.step.kind"] == "spa"


@contextlib.contextmanager
def _quiet_sdk():
    logging.disable(logging.WARNING)
    yield
    logging.disable(logging.NOTSET)


def test_a_run_or_a_step_is_entered_once():
    with run("r") as task, task.step("s") as once:
        for used in (task, once):
            with pytest.raises(TracekeepError, match="entered already"):
                used.__enter__()
