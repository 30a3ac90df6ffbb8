"""Real LLM libraries, with tracekeep added as docs/pipeline.md says, over a mock model server."""

import re
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
import urllib3

from interop.environments import ROOT, build_wheel, install, run
from support.backend import Backend, attributes_of, free_port
from support.core import CANARY
from support.model_server import model_server
from support.programs import running

pytestmark = [pytest.mark.interop, pytest.mark.timeout(600)]

APPS = ROOT / "tests/interop/apps"
QUESTIONS = [f"hello {CANARY}", f"fail {CANARY}", f"bye {CANARY}"]
# OpenLLMetry holds the SDK back, and instruments every library that it finds.
OPENLLMETRY = ["traceloop-sdk==0.62.4", "httpx==0.29.0", "openai==3.77.0"]
OTHERS = [
    "fastapi==0.170.12",
    "gunicorn==27.0.1",
    "langchain==1.7.1",
    "langchain-openai==1.8.11",
    "langfuse==5.4.0",
    "langgraph==1.3.6",
    "logfire==6.3.0",
    "openai==3.77.0",
    "openinference-instrumentation-langchain==0.1.90",
    "opentelemetry-instrumentation-fastapi==0.67b1",
    "opentelemetry-instrumentation-genai-openai==1.3b0",
    "pydantic-ai-slim[openai]==2.85.0",
    "uvicorn-worker==0.4.0",
]


class Wiretap(Backend):
    """Also keeps what is not OTLP, or can't be decoded."""

    heard = b""

    def _take(self, signal, body, headers, is_json=False):
        self.heard += repr(headers).encode() + body
        return super()._take(signal, body, headers, is_json)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="module")
def others(tmp_path_factory, wheel):
    return install(tmp_path_factory.mktemp("others"), sys.executable, wheel, *OTHERS)


@pytest.fixture(scope="module")
def openllmetry(tmp_path_factory, wheel):
    return install(tmp_path_factory.mktemp("openllmetry"), sys.executable, wheel, *OPENLLMETRY)


def to_otlp(endpoint):
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
        "LANGSMITH_TRACING": "false",
        "LOGFIRE_SEND_TO_LOGFIRE": "false",
    }


def to_traceloop(endpoint):
    return {"TRACELOOP_BASE_URL": endpoint, "TRACELOOP_TELEMETRY": "false"}


def to_langfuse(endpoint):
    return {
        "LANGFUSE_BASE_URL": endpoint,
        "LANGFUSE_PUBLIC_KEY": "pk-lf-1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed",
        "LANGFUSE_SECRET_KEY": "none",
        "LANGFUSE_MEDIA_UPLOAD_ENABLED": "false",
    }


def to_logfire(endpoint):
    return {"LOGFIRE_BASE_URL": endpoint, "LOGFIRE_TOKEN": "none", "LOGFIRE_SEND_TO_LOGFIRE": "1"}


def observe(play, destination, folder, *, protected):
    """Runs an application, which `play` does with the variables that it is given."""
    (config := folder / "tracekeep.yaml").write_text("sampling: {routine_rate: 0}")
    with Wiretap() as backend, model_server() as model:
        env = model | destination(backend.endpoint)
        answers, printed = play(
            env | {"PROTECTED": str(int(protected)), "TRACEKEEP_CONFIG": str(config)}
        )
    return SimpleNamespace(answers=answers, printed=printed, backend=backend)


def script(programs, name, folder):
    def play(env):
        done = run(programs / "python", APPS / f"{name}.py", *QUESTIONS, cwd=folder, env=env)
        lines = (done.stdout + done.stderr).splitlines()
        answers = [line for line in lines if line.startswith("answer:")]
        return answers, "\n".join(line for line in lines if line not in answers)

    return play


def shape(spans):
    """Each span by its name and its parent's. A name may lose what follows its first word."""
    spans = [s for s in spans if attributes_of(s).get("logfire.span_type") != "pending_span"]
    names = {span.span_id: span.name.split()[0] for span in spans}
    return Counter((names[s.span_id], names.get(s.parent_span_id), s.status.code) for s in spans)


def compare(play, destination, folder):
    """Checks what holds for every library, and gives the run with tracekeep."""
    bare = observe(play, destination, folder, protected=False)
    kept = observe(play, destination, folder, protected=True)
    assert len({span.trace_id for span in bare.backend.spans}) == len(QUESTIONS)
    assert CANARY.encode() in bare.backend.heard
    [failed] = {span.trace_id for span in bare.backend.spans if span.status.code == 2}

    assert kept.answers == bare.answers
    assert len(kept.answers) == len(QUESTIONS)
    assert re.findall(rb"(?s).{0,80}CANARY", kept.backend.heard) == []
    spans = kept.backend.spans
    assert len({span.trace_id for span in spans}) == 1
    assert shape(spans) == shape(s for s in bare.backend.spans if s.trace_id == failed)
    assert "MODEL" in {attributes_of(span).get("tracekeep.failure.type") for span in spans}
    assert "gpt-4o-mini" in kept.backend.raw.decode("latin-1")
    assert "tracekeep" not in kept.printed.replace("/tracekeep/", "")
    return kept


def test_openinference_with_langgraph(others, tmp_path):
    kept = compare(script(others, "openinference_langgraph", tmp_path), to_otlp, tmp_path)
    assert "look_up" in {attributes_of(span).get("tool.name") for span in kept.backend.spans}


def test_openllmetry(openllmetry, tmp_path):
    kept = compare(script(openllmetry, "openllmetry_openai", tmp_path), to_traceloop, tmp_path)
    metrics = "".join(map(str, kept.backend.requests["metrics"]))
    assert "traceloop.association.properties.topic" in metrics
    # Its processor adds this as a span starts.
    assert {attributes_of(s)["traceloop.workflow.name"] for s in kept.backend.spans} == {"support"}


def test_langfuse(others, tmp_path):
    kept = compare(script(others, "langfuse_openai", tmp_path), to_langfuse, tmp_path)
    assert {attributes_of(span)["session.id"] for span in kept.backend.spans} == {"s-1"}
    assert "spans still tracked: 0" in kept.printed


@pytest.mark.parametrize("destination", [to_logfire, to_otlp])
def test_logfire_with_pydantic_ai(others, destination, tmp_path):
    kept = compare(script(others, "logfire_pydantic_ai", tmp_path), destination, tmp_path)
    assert "CANARY" not in kept.printed
    assert "pending_span" not in kept.backend.raw.decode("latin-1")
    assert b"Scrubbed" not in kept.backend.raw


def test_fastapi_under_gunicorn_with_preloading(others, tmp_path):
    def play(env):
        port, log = free_port(), tmp_path / f"gunicorn-{env['PROTECTED']}.log"
        options = f"--preload -w 2 -k uvicorn_worker.UvicornWorker -b 127.0.0.1:{port}".split()
        command = [others / "gunicorn", *options, "--chdir", APPS, "fastapi_gunicorn:app"]
        url = f"http://127.0.0.1:{port}/customers/7/chat?note=hello+{CANARY}"
        with running(command, log, [port], env | {"XDG_RUNTIME_DIR": str(tmp_path)}):
            # A connection each, as the server closes the one on which a request failed.
            replies = [urllib3.PoolManager().request("POST", url, json=q) for q in QUESTIONS]
        return [(reply.status, reply.data) for reply in replies], log.read_text()

    kept = compare(play, to_otlp, tmp_path)
    assert [status for status, _ in kept.answers] == [200, 500, 200]
