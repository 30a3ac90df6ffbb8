import gc
import json
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry import trace

from support.commands import python
from support.core import CHAT, tool
from tracekeep.agent import Budget, BudgetExceededError, run
from tracekeep.processors import TracekeepError, protect


def chat(app, tokens_in, tokens_out, **more):
    usage = {"gen_ai.usage.input_tokens": tokens_in, "gen_ai.usage.output_tokens": tokens_out}
    return app.tracer.start_as_current_span("chat", attributes=CHAT | usage | more)


@pytest.mark.parametrize("mode", ["processor", "protect", "neither"])
def test_instrumentors_calls_count_at_every_step(make_app, mode):
    app = make_app(mode)
    with run("r", budget=Budget(seconds=60, tokens=5000, tool_calls=3, cost=1)) as task:
        with task.step("plan"), chat(app, 1000, 200):
            pass
        with task.step("act"):
            app.tracer.start_span("execute_tool look", attributes=tool("look")).end()
            with chat(app, 300, 0):
                pass
    plan, act, root = app.said("plan"), app.said("act"), app.said("r")
    assert (plan["budget.tokens.spent"], plan["budget.tokens.remaining"]) == (1200, 3800)
    assert (act["budget.tokens.spent"], act["budget.tokens.remaining"]) == (300, 3500)
    assert (act["budget.tool_calls.spent"], act["budget.tool_calls.remaining"]) == (1, 2)
    assert plan["budget.cost.spent"] == pytest.approx(1000 * 0.15e-6 + 200 * 0.6e-6)
    assert root["budget.cost.spent"] + root["budget.cost.remaining"] == pytest.approx(1)
    assert 0 < act["budget.time.remaining"] < plan["budget.time.remaining"] < 60
    assert root["budget.tokens.spent"] == task.spent.tokens == 1500


def test_protecting_a_provider_later_leaves_the_counting_on(make_app):
    app = make_app("neither")
    with run("before"):
        protect(app.provider)
    with run("r") as task, chat(app, 10, 1):
        pass
    assert task.spent.tokens == 11


def test_a_call_in_a_thread_with_only_a_parent_span_is_counted(app):
    def call(parent):
        attributes = CHAT | {"gen_ai.usage.input_tokens": 9}
        app.tracer.start_span(
            "chat", trace.set_span_in_context(parent), attributes=attributes
        ).end()

    with run("r") as task, task.step("s") as waiting, ThreadPoolExecutor(1) as pool:
        pool.submit(call, waiting.span).result()
    assert app.said("s")["budget.tokens.spent"] == 9


def test_a_call_that_is_reported_several_times_counts_once(app):
    with run("r") as task:
        with chat(app, 30, 3), task.step("call", kind="generation") as call:
            with chat(app, 10, 1), chat(app, 10, 1):
                pass
            for _ in range(2):
                with chat(app, 20, 2, **{"gen_ai.response.id": "same"}):
                    pass
            call.usage(30, 3)
        with (
            app.tracer.start_as_current_span("execute_tool a", attributes=tool("a")),
            task.step("a", kind="tool"),
        ):
            app.tracer.start_span("execute_tool a", attributes=tool("a")).end()
    assert (task.spent.tokens, task.spent.tool_calls, task.spent.cost) == (33, 1, None)


def test_a_long_run_still_counts_each_call_once(app):
    with run("r") as task:
        with chat(app, 3000, 300):
            for _ in range(300):
                with chat(app, 10, 1):
                    pass
        for _ in range(300):
            with chat(app, 10, 1):
                pass
    assert task.spent.tokens == 6600


def test_the_call_past_the_limit_is_refused_with_partial_results(make_app):
    app, made = make_app(rate=0), []

    def work():
        with run("r", budget=Budget(tool_calls=2)) as task:
            for number in range(5):
                with task.step("look", kind="tool") as look:
                    made.append(number)
                    look.output([number])

    with pytest.raises(BudgetExceededError, match="tool_calls") as raised:
        work()
    assert (made, raised.value.results) == ([0, 1], {"look": [1]})
    for name in ("look", "r"):
        said = app.said(name)
        assert (said["failure.type"], said["failure.next_action"]) == ("BUDGET", "abort")
        assert (said["failure.evidence"], said["budget.tool_calls.remaining"]) == ("tool_calls", 0)


@pytest.mark.parametrize("budget", [Budget(tokens=100), Budget(cost=1e-6), Budget(seconds=0.3)])
def test_overspending_fails_the_step_and_refuses_the_next(make_app, budget):
    app = make_app(rate=0)
    with run("r", budget=budget) as task:
        with task.step("big"), chat(app, 500, 50):
            time.sleep(budget.seconds or 0)
        with pytest.raises(BudgetExceededError), task.step("next"):
            pytest.fail("the step ran")
        task.evaluate("still_possible", 1)
    assert {app.said(name)["failure.type"] for name in ("big", "next", "r")} == {"BUDGET"}
    assert "failure.type" not in app.said("still_possible")


def test_parallel_steps_cannot_share_the_last_call():
    def attempt(task):
        try:
            with task.step("look", kind="tool"):
                return True
        except BudgetExceededError:
            return False

    with run("r", budget=Budget(tool_calls=50)) as task, ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(attempt, [task] * 200)) == 50


def test_a_run_inside_another_spends_both_budgets(app):
    with (
        run("outer", budget=Budget(tokens=100)) as outer,
        run("inner", budget=Budget(tokens=900)) as inner,
    ):
        with chat(app, 60, 0):
            pass
        assert inner.remaining.tokens == outer.remaining.tokens == 40


def test_reported_usage_counts_without_a_tracer_provider():
    options = {"budget": Budget(tokens=100, cost=1), "tracer_provider": trace.NoOpTracerProvider()}
    with run("r", **options) as task:
        for _ in range(2):
            with task.step("ask", kind="generation") as ask:
                ask.usage(10, 5, cost=0.125)
                ask.usage(5, 0, cost=0.125)
    assert (task.remaining.tokens, task.remaining.cost) == (60, 0.5)


def test_a_model_without_a_price_is_reported(app, caplog):
    with run("r", budget=Budget(cost=1)), chat(app, 5, 5, **{"gen_ai.request.model": "ours"}):
        pass
    assert "no known price" in caplog.text


def test_a_span_that_never_ends_does_not_keep_the_run_alive(make_app):
    app = make_app("neither")
    with run("r") as task:
        app.tracer.start_span("forgotten")
    alive = weakref.ref(task)
    del task
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("limit", [-1, "5", float("nan")])
def test_a_limit_must_be_a_number(limit):
    with pytest.raises(TracekeepError, match="tokens must be a number"):
        Budget(tokens=limit)


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        choice = {"index": 0, "message": {"role": "assistant", "content": "hi"}}
        reply = {
            "id": f"chatcmpl-{time.time_ns()}",
            "model": "gpt-4o-mini",
            "choices": [choice | {"finish_reason": "stop"}],
            "usage": {"prompt_tokens": 70, "completion_tokens": 5, "total_tokens": 75},
        }
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        """Quiet."""


def test_the_real_openai_instrumentor_is_counted():
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        done = python(
            """
            import sys, openai
            from opentelemetry import trace
            from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
            from opentelemetry.sdk.trace import TracerProvider
            from tracekeep.agent import Budget, BudgetExceededError, run
            trace.set_tracer_provider(TracerProvider())
            OpenAIInstrumentor().instrument()
            client = openai.OpenAI(base_url=sys.argv[1], api_key="none")
            with run("r", budget=Budget(tokens=200)) as task:
                try:
                    for _ in range(9):
                        with task.step("ask", kind="generation"):
                            client.chat.completions.create(model="gpt-4o-mini", messages=[])
                except BudgetExceededError:
                    print(task.spent.tokens, task.remaining.tokens)
            """,
            f"http://127.0.0.1:{server.server_port}",
        )
        server.shutdown()
    assert done.stdout == "225 -25\n"


def test_a_cost_that_is_no_amount_does_not_lift_the_limit():
    with run("r", budget=Budget(cost=1)) as task:
        for cost in (float("nan"), -5, 0.25):
            with task.step("think", kind="generation") as thinking:
                thinking.usage(1, 1, model="gpt-4o-mini", cost=cost)
    assert task.remaining.cost == pytest.approx(0.75, abs=0.001)
