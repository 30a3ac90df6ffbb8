import asyncio
import json
import pickle
from urllib.error import HTTPError, URLError

import httpx
import openai
import pytest
import requests

from support.core import CANARY, digest
from tracekeep.agent import (
    BudgetExceededError,
    FailureError,
    InvalidTransitionError,
    Policy,
    failure_of,
    retry_delay,
    run,
    should_retry,
)
from tracekeep.processors import TracekeepError


def answered(status, **headers):
    return httpx.Response(status, headers=headers, request=httpx.Request("GET", "http://x.test"))


def from_httpx(status, **headers):
    response = answered(status, **headers)
    return httpx.HTTPStatusError("no", request=response.request, response=response)


def from_requests(status):
    response = requests.Response()
    response.status_code = status
    return requests.HTTPError(response=response)


def from_openai(kind, status, code=None):
    return kind("no", response=answered(status), body={"code": code})


def wrapped(cause):
    error = RuntimeError()
    error.__cause__ = cause
    return error


def failure_from(task, error, name="s", kind="tool"):
    with pytest.raises(type(error)) as raised, task.step(name, kind=kind):
        raise error
    assert raised.value is error
    return failure_of(error)


@pytest.mark.parametrize(
    ("error", "kind", "expected"),
    [
        (json.JSONDecodeError("x", "", 0), "generation", "MODEL malformed_output repair"),
        (TimeoutError(), "tool", "TOOL timeout retry"),
        (ConnectionResetError(), "retriever", "DATA unavailable retry"),
        (PermissionError(), "tool", "SECURITY permission_denied handoff"),
        (FileNotFoundError(), "retriever", "DATA not_found degrade"),
        (KeyError("x"), "chain", "STATE error rollback"),
        (httpx.ReadTimeout(""), "tool", "TOOL timeout retry"),
        (from_httpx(503), "tool", "TOOL unavailable retry"),
        (from_httpx(409), "tool", "STATE conflict rollback"),
        (from_requests(403), "tool", "SECURITY permission_denied handoff"),
        (from_requests(422), "tool", "TOOL invalid_request repair"),
        (HTTPError("", 429, "", {}, None), "tool", "TOOL rate_limited retry"),
        (URLError(TimeoutError()), "tool", "TOOL timeout retry"),
        (wrapped(PermissionError()), "tool", "SECURITY permission_denied handoff"),
        (ExceptionGroup("", [TimeoutError()]), "tool", "TOOL timeout retry"),
        (from_openai(openai.RateLimitError, 429), "chain", "MODEL rate_limited retry"),
        (
            from_openai(openai.RateLimitError, 429, "insufficient_quota"),
            "generation",
            "BUDGET budget_exceeded abort",
        ),
        (
            from_openai(openai.BadRequestError, 400, "context_length_exceeded"),
            "generation",
            "MODEL context_overflow repair",
        ),
    ],
)
def test_common_errors_are_classified(app, error, kind, expected):
    with run("r") as task:
        failure = failure_from(task, error, kind=kind)
    said = app.said("s")
    assert f"{failure.type} {failure.reason} {failure.next_action}" == expected
    assert " ".join(said[f"failure.{f}"] for f in ("type", "reason", "next_action")) == expected


def test_a_failure_has_evidence_and_names_the_step_where_it_began(app):
    def work():
        with run("r") as task, task.step("outer"), task.step("inner", kind="tool"):
            raise HTTPError("", 403, CANARY, {}, None)

    with pytest.raises(HTTPError) as raised:
        work()
    failure, inner = failure_of(raised.value), app.said("inner")
    assert (failure.evidence, failure.recoverability) == ("403", "human_required")
    assert (inner["failure.evidence"], inner["step.outcome"]) == ("403", "denied")
    assert inner["failure.message"] == digest(str(raised.value))
    assert "in work" in app.span("inner").events[0].attributes["exception.stacktrace"]
    for name in ("outer", "r"):
        assert app.said(name)["failure.related_step"] == failure.step == inner["step.id"]
        assert app.said(name)["failure.type"] == "SECURITY"
    assert CANARY not in repr(failure)


def test_repair_comes_once_and_retries_back_off_until_they_are_used_up():
    slow = TimeoutError()  # one object, as a mock would raise it
    with run("r") as task:
        retries = [failure_from(task, slow) for _ in range(4)]
        errors = [
            TimeoutError(),
            FailureError("malformed_output"),
            FailureError("malformed_output"),
        ]
        repairs = [failure_from(task, error, "ask", "generation") for error in errors]
        with task.step("ask"):
            pass
        assert task.last_failure is None
        assert failure_from(task, TimeoutError(), "ask").attempt == 1
    assert [each.next_action for each in retries] == ["retry", "retry", "retry", "handoff"]
    assert [each.next_action for each in repairs] == ["retry", "repair", "handoff"]
    for failure, longest in zip(retries, (0.5, 1, 2), strict=False):
        assert longest / 2 <= failure.retry_after <= longest
    assert not should_retry(slow)
    assert not should_retry(TimeoutError("that no step saw"))


def test_parallel_steps_with_one_name_count_their_attempts_apart():
    async def fetch(task):
        async with task.step("fetch", kind="tool"):
            await asyncio.sleep(0)
            raise TimeoutError

    async def main():
        async with run("r") as task:
            return await asyncio.gather(*(fetch(task) for _ in range(9)), return_exceptions=True)

    assert [should_retry(error) for error in asyncio.run(main())] == [True] * 9


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("9999", 300), ("Sat, 01 Jan 2000 00:00:00 GMT", 0)]
)
def test_the_servers_own_wait_is_honoured(header, seconds):
    with run("r") as task:
        failure_from(task, error := from_httpx(429, **{"Retry-After": header}))
    assert (should_retry(error), retry_delay(error)) == (True, seconds)


def test_users_add_their_own_errors_and_actions():
    class StaleError(Exception):
        pass

    policy = Policy(
        exceptions={StaleError: ("stale_index", "DATA")},
        statuses={423: "rate_limited"},
        actions={"timeout": "degrade", "SECURITY": "abort"},
    )
    errors = [
        type("Staler", (StaleError,), {})(),
        from_httpx(423),
        TimeoutError(),
        PermissionError(),
    ]
    with run("r", policy=policy) as task:
        failures = [failure_from(task, error) for error in errors]
    assert [f"{each.type} {each.reason} {each.next_action}" for each in failures] == [
        "DATA stale_index degrade",
        "TOOL rate_limited retry",
        "TOOL timeout degrade",
        "SECURITY permission_denied abort",
    ]
    with pytest.raises(TracekeepError, match="must be one of retry"):
        Policy(actions={"timeout": "panic"})


def test_a_faulty_policy_or_exception_does_not_hide_the_real_error(caplog):
    class Broken(Policy):
        def next_action(self, failure, earlier):
            return "degrade" if failure.reason == "timeout" else 1 / 0

    class HostileError(Exception):
        response = property(lambda self: 1 / 0)

        def __str__(self):
            raise ValueError

    with run("r", policy=Broken()) as task:
        assert failure_from(task, TimeoutError()).next_action == "degrade"
        assert failure_from(task, HostileError()).reason == "error"
    assert "the recovery policy failed with ZeroDivisionError" in caplog.text


def test_a_cancelled_step_is_no_failure(make_app):
    app = make_app(rate=0)
    with run("r") as task, pytest.raises(asyncio.CancelledError), task.step("s"):
        raise asyncio.CancelledError
    assert (app.spans(), task.last_failure) == ([], None)


@pytest.mark.parametrize(
    "error",
    [FailureError("stale", "DATA"), BudgetExceededError("cost"), InvalidTransitionError("A", "B")],
)
def test_our_errors_cross_process_pools(error):
    with run("r") as task:
        failure = failure_from(task, error)
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), failure_of(copy)) == (str(error), failure)
