"""Each finding on its planted cases and its near misses."""

import json

import pytest
from msgspec.structs import replace

from analysis.reading import summaries_of
from support import corpus
from support.core import CHAT, exception, processed, root, span, tool
from tracekeep.analysis.findings import kinds_found
from tracekeep.conventions.findings import FindingKind
from tracekeep.processors.config import load_config

RETRIEVAL = {"gen_ai.operation.name": "retrieval"}
CLIENT = 3


def call(name, at, arguments="{}", error=None, took=0.1, parent=1, id=None, **attributes):
    given = {"gen_ai.tool.call.arguments": arguments} if arguments else {}
    failure = {"status": 2, "events": [exception(error)]} if error else {}
    described = tool(name, **given, **attributes)
    return span(described, name=name, seconds=(at, at + took), parent=parent, id=id, **failure)


def chat(at, *messages, took=0.1, answer=None, **fields):
    content = {"gen_ai.input.messages": json.dumps([user("hello"), *messages])}
    if answer:
        content["gen_ai.output.messages"] = json.dumps([answer])
    return span(CHAT | content, name="chat", seconds=(at, at + took), **fields)


def user(text):
    return {"role": "user", "parts": [{"type": "text", "content": text}]}


def asks(name, id, arguments="{}"):
    part = {"type": "tool_call", "id": id, "name": name, "arguments": arguments}
    return {"role": "assistant", "parts": [part]}


def result(id, text="rewrapped"):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": text}]}


def search(at, documents, **fields):
    return span(
        RETRIEVAL | {"gen_ai.retrieval.documents": documents}, seconds=(at, at + 0.1), **fields
    )


def write(at=1, **marks):
    attributes = {f"tracekeep.write.{key}": value for key, value in marks.items()}
    return span({"tracekeep.write.risk": "high", **attributes}, name="pay", seconds=(at, at + 0.1))


def answered(id="call_a", at=1, **more):
    return call(
        "get_rows", at, **{"gen_ai.tool.call.id": id, "gen_ai.tool.call.result": "rows"}, **more
    )


def denied(at, arguments):
    return call("get_salary", at, arguments, "PermissionError")


FIRING = {
    "repeated_tool": {
        "equal arguments": [call("get_a", 1 + n * 3) for n in range(6)],
        "differing arguments": [call("get_a", 1 + n, f"[{n}]") for n in range(6)],
        "exactly the window": [call("get_a", 1 + n * 4) for n in range(6)],
        "a late burst": [call("get_a", at) for at in (1, 30, 60, 61, 62, 63, 64, 65)],
        "without tool spans": [chat(1 + n, answer=asks("get_a", f"call_{n}")) for n in range(6)],
    },
    "blind_retry": {
        "a bad request": [call("get_a", at, "[1]", "ValidationError") for at in (1, 2)],
        "JSON spelled otherwise": [
            call("get_a", 1, '{"a": 1, "b": 2}', "NotFoundError"),
            call("get_a", 2, '{"b":2,"a":1}', "NotFoundError"),
        ],
        "a prompt that is too long": [
            chat(at, status=2, events=[exception("ContextWindowExceededError")]) for at in (1, 2)
        ],
        "refused, arguments unrecorded": [denied(at, None) for at in (1, 2)],
    },
    "denied_loop": {
        "three refusals": [denied(n, f"[{n}]") for n in (1, 2, 3)],
        "refusals in the results": [
            call("get_a", n, f"[{n}]", **{"gen_ai.tool.call.result": "Permission denied"})
            for n in (1, 2, 3)
        ],
    },
    "empty_retrieval": {
        "a retriever": [search(1, "[]"), chat(2)],
        "a search tool": [call("search_docs", 1, **{"gen_ai.tool.call.result": "[]"}), chat(2)],
        "inside a tool that words it": [
            call("search_docs", 1, id=2, took=0.5, **{"gen_ai.tool.call.result": "Sorry."}),
            search(1.1, "[]", parent=2),
            chat(2),
        ],
    },
    "external_wait": {
        "a slow tool": [call("get_a", 1, took=81)],
        "a slow database": [span({"db.system": "x"}, kind=CLIENT, seconds=(1, 91))],
    },
    "unverified_write": {
        "no receipt": [write(outcome="unverified")],
        "an unknown outcome": [write(outcome="unknown", receipt="r")],
        "a read-back that differs": [write(outcome="mismatch", receipt="r")],
        "a tool that writes": [call("update_budget", 1)],
        "a tool that writes and times out": [call("update_budget", 1, error="TimeoutError")],
    },
    "unseen_result": {
        "left out": [answered(), chat(2)],
        "another call's result": [answered(), chat(2, result("call_b"))],
        "the id known from the request": [
            chat(0.5, answer=asks("get_rows", "call_a", "[7]")),
            call("get_rows", 1, "[7]"),
            chat(2, asks("get_rows", "call_a", "[7]")),
        ],
    },
}

QUIET = {
    "repeated_tool": {
        "five calls": [call("get_a", 1 + n) for n in range(5)],
        "six, spread out": [call("get_a", 1 + n * 4.1) for n in range(6)],
        "two tools": [call(f"get_{'ab'[n % 2]}", 1 + n) for n in range(8)],
        "client and server spans of three calls": [
            each
            for n in (2, 3, 4)
            for each in (call("get_a", n, id=n), call("get_a", n + 0.01, took=0.05, parent=n))
        ],
    },
    "blind_retry": {
        "a timeout": [call("get_a", at, "[1]", "TimeoutError") for at in (1, 2)],
        "mended arguments": [call("get_a", at, f"[{at}]", "ValidationError") for at in (1, 2)],
        "arguments unrecorded": [call("get_a", at, None, "NotFoundError") for at in (1, 2)],
        "side by side": [call("get_a", at, "[1]", "NotFoundError") for at in (1, 1.01)],
        "created in between": [
            call("get_a", 1, "[1]", "NotFoundError"),
            call("create_a", 2),
            call("get_a", 3, "[1]"),
        ],
        "a throttled model": [
            chat(at, status=2, events=[exception("RateLimitError")]) for at in (1, 2)
        ],
    },
    "denied_loop": {
        "two refusals": [denied(n, f"[{n}]") for n in (1, 2)],
        "then allowed": [
            denied(1, "[1]"),
            denied(2, "[2]"),
            call("get_salary", 3),
            denied(4, "[4]"),
        ],
        "three tools": [call(f"get_{n}", n, error="PermissionError") for n in (1, 2, 3)],
        "three timeouts": [call("get_a", n, error="TimeoutError") for n in (1, 2, 3)],
    },
    "empty_retrieval": {
        "something found": [search(1, '["a"]'), chat(2)],
        "no answer after": [chat(0.5), search(1, "[]")],
        "a second search finds": [search(1, "[]"), chat(2), search(3, '["a"]'), chat(4)],
        "another index finds": [search(1, "[]"), search(1.01, '["a"]'), chat(2)],
        "the model asks for a tool": [search(1, "[]"), chat(2, answer=asks("get_a", "call_a"))],
        "no retrieval": [call("get_alerts", 1, **{"gen_ai.tool.call.result": "[]"}), chat(2)],
    },
    "external_wait": {
        "79 percent": [call("get_a", 1, took=79)],
        "parallel calls": [call(f"get_{n}", 1, took=30) for n in range(4)],
        "the model's own request": [
            chat(1, took=90, id=2),
            span({"http.request.method": "POST"}, kind=CLIENT, seconds=(1, 91), parent=2),
        ],
        "a tool that runs a model": [call("get_a", 1, took=90, id=2), chat(2, took=80, parent=2)],
    },
    "unverified_write": {
        "confirmed": [write(outcome="confirmed", receipt="r")],
        "a receipt": [write(outcome="unverified", receipt="r")],
        "known to have failed": [write(outcome="failed")],
        "only asked for": [chat(1, answer=asks("update_budget", "call_a"))],
        "confirmed inside its tool": [
            call("update_budget", 1, id=2),
            replace(write(outcome="confirmed", receipt="r"), parent_id=(2).to_bytes(8)),
        ],
    },
    "unseen_result": {
        "rewrapped, with its id": [answered(), chat(2, result("call_a"))],
        "in the prompt after next": [answered(), chat(2), chat(3, result("call_a"))],
        "by its digest": [answered(), chat(2, result("call_renamed", "rows"))],
        "no later prompt": [chat(0.5), answered()],
        "the prompt is not recorded": [answered(), span(CHAT, seconds=(2, 3))],
        "results without ids": [answered(), chat(2, {"role": "tool", "content": "x"})],
        "no call id": [call("get_rows", 1, **{"gen_ai.tool.call.result": "rows"}), chat(2)],
        "spans are missing": [answered(), chat(2, parent=99)],
    },
}


def cases(table):
    listed = [(kind, name) for kind in table for name in table[kind]]
    return pytest.mark.parametrize(("kind", "name"), listed)


def found(spans, seconds=100, **settings):
    """Processed spans and raw files must agree."""
    spans, config = [*spans, root(seconds=(0.001, seconds))], {"findings": settings}
    kinds = kinds_found(processed(*spans), load_config(config).findings)
    (from_file,) = summaries_of(spans, config)
    assert {finding.kind for finding in from_file.findings} == kinds
    return kinds


def test_every_kind_has_cases():
    assert set(FIRING) == set(QUIET) == set(FindingKind)


@cases(FIRING)
def test_it_fires_on_a_planted_case(kind, name):
    assert kind in found(FIRING[kind][name])
    assert kind not in found(FIRING[kind][name], disable=[kind])


@cases(QUIET)
def test_it_stays_quiet_on_a_near_miss(kind, name):
    assert kind not in found(QUIET[kind][name])


@pytest.mark.parametrize(
    ("kind", "name", "settings"),
    [
        ("repeated_tool", "five calls", {"calls": 5}),
        ("repeated_tool", "six, spread out", {"within": "1m"}),
        ("denied_loop", "two refusals", {"calls": 2}),
        ("empty_retrieval", "no retrieval", {"tools": "get_alert?"}),
        ("external_wait", "79 percent", {"share": "75%"}),
    ],
)
def test_a_threshold_can_be_lowered(kind, name, settings):
    assert kind in found(QUIET[kind][name], **{kind: settings})


def test_a_threshold_can_be_raised():
    assert not found(FIRING["blind_retry"]["a bad request"], blind_retry={"repeats": 2})


def test_a_short_run_may_wait():
    waiting = [call("get_a", 0.1, took=4.8)]
    assert found(waiting, seconds=5) == set()
    assert found(waiting, seconds=5, external_wait={"min_duration": "2s"}) == {"external_wait"}


def test_no_spans_have_no_findings():
    assert kinds_found([], load_config({}).findings) == set()


def by_scenario(capture):
    labels, traces = corpus.manifest(capture)["traces"], {}
    for each in processed(*corpus.records(corpus.files(capture), "traces")):
        traces.setdefault(each.trace_id.hex(), []).append(each)
    return [(labels[trace_id]["scenario"], spans) for trace_id, spans in traces.items()]


@pytest.mark.parametrize("capture", corpus.CAPTURES)
def test_the_corpus_has_only_the_findings_that_were_scripted(capture):
    # Two libraries record a paused write exactly as they record one that ran.
    writes = ("write", "interrupt", "interrupt_resume")
    allowed = {"retrieval_empty": {"empty_retrieval"}} | {s: {"unverified_write"} for s in writes}
    for scenario, spans in by_scenario(capture):
        assert kinds_found(spans, load_config({}).findings) <= allowed.get(scenario, set()), (
            scenario
        )


@pytest.mark.parametrize(
    "capture",
    [
        "otel-genai-langchain-span",
        "pydantic-ai",
        "vercel-ai",
        "vercel-ai-legacy",
        "openllmetry-langgraph",
    ],
)
def test_a_real_prompt_that_answers_another_call_is_noticed(capture):
    spans = next(spans for scenario, spans in by_scenario(capture) if scenario == "ok")
    for each in spans:
        if each.attributes.get("tracekeep.step.kind") == "tool":
            each.attributes |= {
                "gen_ai.tool.call.id": "call_x",
                "tracekeep.step.output_digest": "x",
            }
    assert kinds_found(spans, load_config({}).findings) == {"unseen_result"}
