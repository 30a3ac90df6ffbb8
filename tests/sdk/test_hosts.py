"""Fork, gevent and exit, each in a real process."""

import os
import signal
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from support.backend import Backend, attributes_of, eventually, free_port
from support.commands import BIN, python

APPLICATION = """
import os, sys, time
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from tracekeep.processors import TracekeepProcessor

provider = TracerProvider()
provider.add_span_processor(TracekeepProcessor(config={"sampling": {"routine_rate": 0}}))
tracer = provider.get_tracer("app")

def work(name, fails=True):
    with tracer.start_as_current_span(name, attributes={"gen_ai.operation.name": "chat"}) as span:
        time.sleep(0.002)
        if fails:
            span.set_status(trace.StatusCode.ERROR)

def app(environ, start_response):
    work("request", environ["PATH_INFO"] == "/fail")
    start_response("200 OK", [])
    return [b"ok"]
"""

both_protocols = pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])


def pointing_at(backend):
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": backend.endpoint,
        "OTEL_EXPORTER_OTLP_PROTOCOL": backend.protocol,
    }


def test_a_child_forked_inside_a_span_decides_its_part_of_the_trace():
    source = """
import multiprocessing
with tracer.start_as_current_span("parent"):
    process = multiprocessing.get_context("fork").Process(target=work, args=("child", False))
    process.start()
    process.join()
"""
    with Backend() as backend:
        python(APPLICATION.replace('rate": 0', 'rate": 1') + source, env=pointing_at(backend))
    rules = {each.name: attributes_of(each)["tracekeep.sampling.rule"] for each in backend.spans}
    assert rules == {"child": "routine", "parent": "non_llm"}


@both_protocols
def test_a_forked_child_sends_its_own_spans_and_not_its_parent_s(protocol):
    source = """
import multiprocessing
work("connected")
provider.force_flush()
work("before")
if os.fork() == 0:
    work("child")
    sys.exit()
os.wait()
process = multiprocessing.get_context("fork").Process(target=work, args=("pooled",))
process.start()
process.join()
work("after")
"""
    with Backend(protocol) as backend:
        python(APPLICATION + source, env=pointing_at(backend))
    assert sorted(span.name for span in backend.spans) == [
        "after",
        "before",
        "child",
        "connected",
        "pooled",
    ]


def test_a_must_keep_span_is_out_before_an_unhandled_kill():
    with Backend() as backend:
        python(
            APPLICATION + "work('a'); work('b'); time.sleep(3); os._exit(0)",
            env=pointing_at(backend),
        )
    assert len(backend.spans) == 2


@both_protocols
@pytest.mark.parametrize(
    "first", ["", "from gevent import monkey; monkey.patch_all()"], ids=["late", "early"]
)
def test_preloaded_gevent_workers_under_gunicorn(protocol, first, tmp_path):
    (tmp_path / "served.py").write_text(first + APPLICATION)
    port = free_port()

    def get(path):
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=20).read()
        return None

    options = (
        f"--preload --workers 2 --worker-class gevent --no-control-socket --bind 127.0.0.1:{port}"
    )
    with Backend(protocol) as backend, (tmp_path / "log").open("w") as log:
        server = subprocess.Popen(
            [BIN / "gunicorn", *options.split(), "served:app"],
            cwd=tmp_path,
            env=os.environ | pointing_at(backend),
            stderr=log,
        )
        try:
            eventually(lambda: get("/"))
            with ThreadPoolExecutor(10) as pool:
                assert set(pool.map(get, ["/fail", *["/"] * 9] * 20)) == {b"ok"}
            eventually(lambda: len(backend.spans) >= 20)
            server.send_signal(signal.SIGTERM)
            assert server.wait(30) == 0
        finally:
            server.kill()
    assert len({span.trace_id for span in backend.spans}) == len(backend.spans) == 20
    assert "Traceback" not in (tmp_path / "log").read_text()
