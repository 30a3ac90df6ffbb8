"""The ready set-ups in collector-config, with real programs."""

import json
import re
import urllib.parse

import pytest
import urllib3

from interop.setups import ROOT, Ports, Served, post
from support.backend import Backend, eventually
from support.core import AGENT, CANARY, CHAT, ORIGIN, exception, root, span, tool
from support.programs import collector
from tracekeep.processors.model import LogRecord

pytestmark = pytest.mark.interop

TIMED_OUT = {"error.type": "TimeoutError", "tracekeep.write.outcome": "unknown"}
RUNS = {
    "timeout": [
        root(trace=1),
        span(tool("lookup"), trace=1, status=2, events=[exception("TimeoutError")]),
    ],
    "truncated": [root(CHAT | {"gen_ai.response.finish_reasons": ["length"]}, trace=2)],
    "denied": [root(tool("lookup", **{"error.type": "PermissionError"}), trace=3, status=2)],
    "paused": [root(AGENT | {"tracekeep.handoff.state": "NEEDS_APPROVAL"}, trace=4)],
    "wrote": [root(tool("delete_user", **{"session.id": "s-1"}), trace=5)],
    "maybe wrote": [root(tool("send_mail", **TIMED_OUT), trace=6, status=2)],
    "hung": [span(CHAT | {"gen_ai.prompt": CANARY}, trace=7)],
}
ANSWERS = {
    "Which runs failed?": {"timeout", "truncated", "denied", "maybe wrote"},
    "Where did a tool fail?": {"timeout", "maybe wrote"},
    "What timed out?": {"timeout", "maybe wrote"},
    "Which answers were cut short?": {"truncated"},
    "Which failures need a person?": {"denied"},
    "Which runs asked for approval?": {"paused"},
    "Which runs declared a write?": {"maybe wrote"},
    "Which called a tool that writes, without declaring it?": {"wrote"},
    "Which writes may or may not have happened?": {"maybe wrote"},
    "Which runs hung or crashed?": {"hung"},
    "What happened in one session?": {"wrote"},
}


def test_the_jaeger_setup_answers_every_documented_query(tmp_path):
    ports = Ports()
    gateway = Served(ports.moved("tracekeep.yaml"), tmp_path)
    page = (ROOT / "docs/collector.md").read_text()
    queries = re.findall(r"^\| (.+\?) \| `(.+?)=(.+?)` \|", page, re.MULTILINE)

    def search(**tags):
        fields = {"service": "shop", "tags": json.dumps(tags), "start": 0, "limit": 100}
        url = f"http://127.0.0.1:{ports[16686]}/api/traces?{urllib.parse.urlencode(fields)}"
        return urllib3.request("GET", url, timeout=30).json()["data"]

    def runs(**tags):
        return {list(RUNS)[int(trace["traceID"], 16) - 1] for trace in search(**tags)}

    with (
        collector(
            ports.moved("jaeger/jaeger.yaml"), tmp_path, [ports[5317], ports[16686]], "jaeger"
        ),
        collector(ports.moved("jaeger/collector.yaml"), tmp_path, [ports[4318], ports[14319]]),
    ):
        spans = [each for run in RUNS.values() for each in run]
        with gateway.running():  # Stopping it decides the run that hung.
            post(ports[4318], *spans)
            eventually(lambda: gateway.received() == len(spans))
        eventually(lambda: runs() == set(RUNS))
        assert {question: runs(**{key: value}) for question, key, value in queries} == ANSWERS
        assert "CANARY" not in json.dumps(search())


def test_the_tempo_setup_names_its_tenant_and_a_log_keeps_its_trace(tmp_path):
    ports = Ports()
    gateway = Served(ports.moved("tracekeep.yaml").replace("5%", "0"), tmp_path)
    run = root(CHAT | {"gen_ai.prompt": CANARY})
    failure = LogRecord(
        ORIGIN,
        1,
        1,
        CANARY,
        {"exception.type": "TimeoutError"},
        "gen_ai.client.operation.exception",
        17,
    )
    failure.trace_id, failure.span_id = run.trace_id, run.span_id
    config, env = ports.moved("tempo/collector.yaml"), {"TEMPO_TENANT": "team-a"}
    with (
        Backend("grpc", ports[5317]) as stand_in,
        collector(config, tmp_path, [ports[4318], ports[14319]], env=env),
        gateway.running(),
    ):
        post(ports[4318], failure, signal="logs")
        post(ports[4318], run)
        eventually(lambda: stand_in.spans)
    assert [headers["x-scope-orgid"] for headers in stand_in.headers] == ["team-a"]
    assert b"CANARY" not in stand_in.raw
