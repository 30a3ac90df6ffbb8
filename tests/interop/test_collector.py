"""The output of `tracekeep collector`, run by a real Collector beside real gateways."""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from interop.setups import ROOT, Splice, post
from support.backend import Backend, attributes_of, eventually, free_port
from support.commands import python, tracekeep
from support.core import AGENT, CANARY, CHAT, ORIGIN, digest, root, span
from support.gateway import encoded
from support.programs import jaeger, program, running
from tracekeep.processors.model import LogRecord

pytestmark = pytest.mark.interop

SAMPLES = sorted((ROOT / "tests/collector/configs").glob("*.yaml"))
PLATFORM = (ROOT / "tests/collector/configs/platform.yaml").read_text()
PROMPT = CHAT | {"gen_ai.prompt": CANARY}

AGENT_PROGRAM = f"""
import json, sys, urllib.request
from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("agent")
ids = {{}}
for failing in ("nobody", "node", "python"):
    with tracer.start_as_current_span("invoke_agent", attributes={AGENT}) as run:
        ids[failing] = trace.format_trace_id(run.get_span_context().trace_id)
        propagate.inject(headers := {{}})
        url = sys.argv[1] + ("/fail" if failing == "node" else "/ok")
        urllib.request.urlopen(urllib.request.Request(url, b"{CANARY}", headers))
        with tracer.start_as_current_span("chat", attributes={PROMPT}) as chat:
            if failing == "python":
                chat.set_status(trace.StatusCode.ERROR, "{CANARY}")
provider.shutdown()
print(json.dumps(ids))
"""


def platform_env(main, metrics):
    grpc, http = free_port(), free_port()
    ports = {"OTLP_GRPC": grpc, "OTLP_HTTP": http, "MAIN": main, "METRICS": metrics}
    return grpc, http, {name: f"127.0.0.1:{port}" for name, port in ports.items()}


def config_of(inlets, backends, pipelines, **sections):
    def to(backend):
        direct = {name: {"enabled": False} for name in ("sending_queue", "retry_on_failure")}
        return {"endpoint": backend.endpoint, "tls": {"insecure": True}, **direct}

    receivers = {
        name: {"protocols": {"http": {"endpoint": f"127.0.0.1:{port}"}}}
        for name, port in inlets.items()
    }
    exporters = {name: to(backend) for name, backend in backends.items()}
    service = {"telemetry": {"metrics": {"level": "none"}}, "pipelines": pipelines}
    return json.dumps(
        {"receivers": receivers, "exporters": exporters, "service": service} | sections
    )


def traces_in(backend):
    return sorted(int.from_bytes(each.trace_id) for each in backend.spans)


def calls_counted(backend):
    return sum(
        point.as_int
        for request in backend.requests["metrics"][-1:]
        for group in request.resource_metrics
        for scope in group.scope_metrics
        for metric in scope.metrics
        if metric.name.endswith("calls")
        for point in metric.sum.data_points
    )


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
@pytest.mark.parametrize("name", ["otelcol", "jaeger"])  # Jaeger is an older Collector
def test_current_and_older_collectors_accept_the_output(name, sample, tmp_path):
    (tmp_path / "spliced.yaml").write_text(tracekeep("collector", sample).stdout)
    command = [program(name), "validate", "--config", tmp_path / "spliced.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_failure_in_python_or_node_keeps_the_spans_of_both(tmp_path):
    splice, tools = Splice(PLATFORM, tmp_path), free_port()
    [gateway] = splice.gateways
    with jaeger(tmp_path) as backend, Backend("grpc") as metrics:
        grpc, http, env = platform_env(backend.grpc, metrics.port)
        node = ["node", Path(__file__).with_name("tool_service.cjs"), str(tools)]
        node_env = {
            "NODE_PATH": str(program("node") / "node_modules"),
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{http}",
        }
        python_env = {
            "OTEL_SERVICE_NAME": "agent",
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{grpc}",
        }
        with splice.collector(http, env), gateway.running():
            with running(node, tmp_path / "node.log", [tools], node_env):
                ids = json.loads(
                    python(AGENT_PROGRAM, f"http://127.0.0.1:{tools}", env=python_env).stdout
                )
            eventually(lambda: 'kept="false"' in gateway.metrics(), 60)
            eventually(lambda: sum(len(t["spans"]) for t in backend.search("agent")) >= 8)
            assert gateway.received() == 12
        found = {trace["traceID"].zfill(32): trace for trace in backend.search("tools")}
        [by_tool] = backend.search("tools", **{"tracekeep.failure.type": "TOOL"})
        [by_model] = backend.search("agent", **{"tracekeep.failure.type": "MODEL"})
    assert found.keys() == {ids["node"], ids["python"]}
    assert [t["traceID"].zfill(32) for t in (by_tool, by_model)] == [ids["node"], ids["python"]]
    for trace in found.values():
        services = [trace["processes"][s["processID"]]["serviceName"] for s in trace["spans"]]
        assert sorted(services) == ["agent", "agent", "tools", "tools"]
        assert digest(CANARY) in json.dumps(trace)
    assert "CANARY" not in json.dumps(found)


def test_spanmetrics_counts_all_traffic_and_logs_are_redacted(tmp_path):
    splice = Splice(PLATFORM, tmp_path)
    with Backend("grpc") as main, Backend("grpc") as metrics:
        _, http, env = platform_env(main.port, metrics.port)
        with splice.collector(http, env), splice.gateways[0].running():
            post(http, *(root(PROMPT, trace=n, status=2 * (n == 7)) for n in range(1, 21)))
            post(http, LogRecord(ORIGIN, 1, 1, CANARY, {}), signal="logs")
            eventually(lambda: main.spans and main.logs and calls_counted(metrics) == 20)
    assert traces_in(main) == [7]
    assert attributes_of(main.spans[0])["cloud.region"] == "eu-west-1"
    assert main.logs[0].body.string_value == digest(CANARY)
    assert b"CANARY" not in main.raw + metrics.raw


def test_what_is_sent_while_the_gateway_is_down_arrives_later(tmp_path):
    splice = Splice(PLATFORM, tmp_path)
    with Backend("grpc") as main, Backend("grpc") as metrics:
        _, http, env = platform_env(main.port, metrics.port)
        with splice.collector(http, env):
            post(http, root(PROMPT, status=2))
            eventually(lambda: "Will retry" in (tmp_path / f"otelcol-{http}.log").read_text())
            with splice.gateways[0].running():
                eventually(lambda: main.spans, 60)
    assert traces_in(main) == [1]


def test_a_batch_above_the_gateways_limit_is_split_and_not_dropped(tmp_path):
    port = free_port()
    spans = [span(CHAT | {"gen_ai.prompt": "x" * 2**20}, status=2) for _ in range(70)]
    assert len(encoded(*spans)) > 64 * 2**20
    pipeline = {"receivers": ["otlp"], "processors": ["batch"], "exporters": ["otlp"]}
    batch = {"batch": {"send_batch_size": len(spans), "timeout": "1h"}}
    with Backend("grpc") as backend:
        config = config_of(
            {"otlp": port}, {"otlp": backend}, {"traces": pipeline}, processors=batch
        )
        splice = Splice(config, tmp_path)
        with splice.collector(port), splice.gateways[0].running():
            for each in spans:
                post(port, each)
            eventually(lambda: len(backend.spans) == len(spans), 60)


def test_each_exporter_gets_only_what_its_pipeline_gave_it(tmp_path):
    inlets = {"otlp/a": free_port(), "otlp/b": free_port()}
    pipelines = {
        "traces/a": {"receivers": ["otlp/a"], "exporters": ["otlp/a", "forward"]},
        "traces/copy": {"receivers": ["otlp/a"], "exporters": ["otlp/copy"]},
        "traces/b": {"receivers": ["otlp/b"], "exporters": ["forward"]},
        "traces/both": {"receivers": ["forward"], "exporters": ["otlp/both"]},
    }
    with ExitStack() as stack:
        backends = {
            f"otlp/{n}": stack.enter_context(Backend("grpc")) for n in ("a", "copy", "both")
        }
        splice = Splice(
            config_of(inlets, backends, pipelines, connectors={"forward": {}}), tmp_path
        )
        with splice.collector(inlets["otlp/a"]), ExitStack() as gateways:
            for gateway in splice.gateways:
                gateways.enter_context(gateway.running())
            for trace, port in enumerate(inlets.values(), 1):
                post(port, root(PROMPT, trace=trace, status=2))
            eventually(lambda: sum(len(backend.spans) for backend in backends.values()) >= 4)
    assert [traces_in(backend) for backend in backends.values()] == [[1], [1], [1, 2]]
    assert not any(b"CANARY" in backend.raw for backend in backends.values())


def test_one_backends_outage_neither_stalls_nor_repeats_at_another(tmp_path):
    port = free_port()
    pipelines = {"traces": {"receivers": ["otlp"], "exporters": ["otlp/up", "otlp/down"]}}
    with Backend("grpc") as up, Backend("grpc") as down:
        down.status = 503
        splice = Splice(
            config_of({"otlp": port}, {"otlp/up": up, "otlp/down": down}, pipelines), tmp_path
        )
        with splice.collector(port), splice.gateways[0].running():
            post(port, root(trace=1, status=2))
            eventually(lambda: len(down.attempts) > 1, 60)
            post(port, root(trace=2, status=2))
            eventually(lambda: 2 in traces_in(up))
            down.status = 200
            eventually(lambda: len(down.spans) == 2, 60)
    assert traces_in(up) == traces_in(down) == [1, 2]
