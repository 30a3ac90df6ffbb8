"""What senders see: encodings, refusals and authentication."""

import gzip
import json
import ssl
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
import trustme
import urllib3
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.metrics import AlwaysOnExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.metrics.view import View

from support.backend import Backend, attributes_of, eventually
from support.commands import tracekeep
from support.core import CANARY, KEY, ORIGIN, digest, root
from support.gateway import PROTOBUF, Gateway, encoded
from tracekeep.exporters.framing import GRPC_SERVICES
from tracekeep.exporters.json_writing import write_json
from tracekeep.exporters.metrics import metrics_as_json
from tracekeep.processors.model import LogRecord

JSON = {"content-type": "application/json; charset=utf-8"}
GZIP = {"content-encoding": "gzip"}
Code = grpc.StatusCode


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, Backend("http/json") as backend:
        patch.setenv("TRACEKEEP_KEY", KEY.secret.decode())
        with Gateway(tmp_path_factory.mktemp("gateway"), backend) as gateway:
            yield gateway, backend
    assert b"CANARY" not in backend.raw + gateway.log.read_bytes()
    assert gateway.process.returncode == 0


def failure(**fields):
    return root({"input.value": CANARY}, status=2, **fields)


def arrives(backend, name):
    return eventually(lambda: [span for span in backend.spans if span.name == name])


SENDERS = {
    "grpc": lambda g, span: g.call(encoded(span)) == b"",
    "grpc-gzip": lambda g, span: (
        g.call(encoded(span, span), compression=grpc.Compression.Gzip) == b""
    ),
    "grpc-deflate": lambda g, span: (
        g.call(encoded(span, span), compression=grpc.Compression.Deflate) == b""
    ),
    "gzip": lambda g, span: g.post(gzip.compress(encoded(span)), headers=GZIP).data == b"",
    "two-members": lambda g, span: (
        g.post(gzip.compress(b"") + gzip.compress(encoded(span)), headers=GZIP).status == 200
    ),
    "deflate": lambda g, span: (
        g.post(zlib.compress(encoded(span)), headers={"content-encoding": "deflate"}).status == 200
    ),
    "chunked-json": lambda g, span: (
        g.post(iter([write_json([span])]), headers=JSON, chunked=True).data == b"{}"
    ),
}


@pytest.mark.parametrize("name", SENDERS)
def test_every_encoding_is_taken(served, name):
    gateway, backend = served
    assert SENDERS[name](gateway, failure(name=name))
    assert attributes_of(arrives(backend, name)[0])["input.value"] == digest(CANARY)


def test_an_empty_request_succeeds_and_other_paths_and_types_do_not(served):
    gateway, _ = served
    assert gateway.call(b"") == b""
    assert [gateway.post(b"").status, gateway.post(b"{}", headers=JSON).status] == [200, 200]
    assert gateway.post(b"", "profiles").status == 404
    assert gateway.get("/v1/traces").status == 405
    assert gateway.post(b"", headers={"content-type": "text/plain"}).status == 415
    assert gateway.post(b"", headers={"content-encoding": "br"}).status == 415
    assert [gateway.get(path).status for path in ("/healthz", "/readyz")] == [200, 200]


def field(number, content):
    size, length = len(content), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def with_value(value, name=b"odd"):
    span = field(1, b"t" * 16) + field(2, b"s" * 8) + field(5, name) + field(15, b"\x18\x02")
    return field(1, field(2, field(2, span + field(9, field(1, b"k") + field(2, value)))))


def nested(depth):
    value = field(1, CANARY.encode())
    for _ in range(depth):
        value = field(5, field(1, value))
    return with_value(value)


BAD = {
    "garbage": (lambda: b"\xff" + CANARY.encode(), {}, 400),
    "cut short": (lambda: encoded(failure())[:-3], {}, 400),
    "short id": (lambda: encoded(failure()).replace(b"\x0a\x10", b"\x42\x10"), {}, 400),
    "over-nested": (lambda: nested(2000), {}, 400),
    "bad gzip": (lambda: gzip.compress(encoded(failure()))[:-20], GZIP, 400),
    "oversized": (lambda: bytes(65 * 2**20), {}, 413),
    "over-compressed": (lambda: gzip.compress(bytes(2**24)) * 120, GZIP, 413),
    "countless parts": (lambda: gzip.compress(b"\x0a\x00" * 30_000_000, 1), GZIP, 413),
    "bad JSON": (lambda: b'{"resourceSpans": [' + CANARY.encode(), JSON, 400),
    "over-nested JSON": (lambda: b'{"x":' + b"[" * 10**6, JSON, 400),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_request_is_refused_within_bounded_memory_and_others_notice_nothing(served, name):
    gateway, backend = served
    make, headers, status = BAD[name]
    body = make()
    with ThreadPoolExecutor(1) as pool:
        others = pool.submit(lambda: [gateway.call(encoded(failure(name=name))) for _ in range(10)])
        answer = gateway.post(body, headers=headers)
        if headers is not JSON:
            with pytest.raises(grpc.RpcError) as raised:
                gateway.call(body)
            assert (
                raised.value.code()
                == {400: Code.INVALID_ARGUMENT, 413: Code.RESOURCE_EXHAUSTED}[status]
            )
            assert not raised.value.trailing_metadata()
    assert answer.status == status
    assert (
        json.loads(answer.data)["message"]
        if headers is JSON
        else Status.FromString(answer.data).message
    )
    assert b"CANARY" not in answer.data
    assert others.result() == [b""] * 10
    eventually(lambda: len(arrives(backend, name)) == 10)
    peak = Path(f"/proc/{gateway.process.pid}/status").read_text().partition("VmHWM:")[2]
    assert int(peak.split()[0]) < 400 * 1024


def test_one_malformed_span_is_a_partial_success(served):
    gateway, backend = served
    answer = gateway.call(nested(2000) + encoded(failure(name="beside")))
    assert ExportTraceServiceResponse.FromString(answer).partial_success.rejected_spans == 1
    assert arrives(backend, "beside")


def test_text_that_is_not_utf_8_costs_no_span(served):
    gateway, backend = served
    assert gateway.call(with_value(field(1, b"caf\xc3"), b"cut")) == b""
    assert attributes_of(arrives(backend, "cut")[0])["k"] == digest("caf\ufffd")


def test_logs_are_redacted(served):
    gateway, backend = served
    record = LogRecord(ORIGIN, 1, 1, CANARY, {"code.function": "f"})
    gateway.call(encoded(record), "logs")
    gateway.post(write_json([record]), "logs", JSON)
    eventually(lambda: len(backend.logs) == 2)
    assert {log.body.string_value for log in backend.logs} == {digest(CANARY)}


def test_metrics_pass_with_their_labels_screened_and_their_exemplars_redacted(served):
    gateway, backend = served
    reader = PeriodicExportingMetricReader(
        OTLPMetricExporter(f"http://127.0.0.1:{gateway.grpc}"), 10**6
    )
    view = View(instrument_name="*", attribute_keys={"queue", "owner"})
    provider = MeterProvider([reader], views=[view], exemplar_filter=AlwaysOnExemplarFilter())
    provider.get_meter("app").create_counter("jobs").add(
        3, {"queue": "fast", "owner": "a@b.org", "note": CANARY}
    )
    provider.shutdown()
    [request] = eventually(lambda: backend.requests["metrics"][:])
    [point] = request.resource_metrics[0].scope_metrics[0].metrics[0].sum.data_points
    assert (point.as_int, attributes_of(point)) == (
        3,
        {"queue": "fast", "owner": f"[email {digest('a@b.org')}]"},
    )
    assert point.exemplars[0].filtered_attributes[0].value.string_value == digest(CANARY)
    point.exemplars[0].trace_id = b"t" * 16
    assert gateway.post(metrics_as_json(request.SerializeToString()), "metrics", JSON).status == 200
    assert eventually(lambda: backend.requests["metrics"][1:]) == [request]


def test_bearer_tokens(tmp_path):
    right, wrong = "Bearer " + "r" * 16, "Bearer " + "w" * 16
    with (
        Backend() as backend,
        Gateway(tmp_path, backend, gateway={"tokens": ["r" * 16]}) as gateway,
    ):
        body = encoded(failure())
        statuses = [
            gateway.post(body, headers={"authorization": each}).status
            for each in ("", wrong, right)
        ]
        assert statuses == [401, 401, 200]
        assert [gateway.get(path).status for path in ("/metrics", "/healthz")] == [401, 200]
        gateway.call(body, metadata=[("authorization", right)])
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            gateway.call(body, metadata=[("authorization", wrong)])
    assert len(backend.spans) == 2


def test_mutual_tls(tmp_path):
    authority = trustme.CA()
    server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("client")
    files = {
        "cert_file": server.cert_chain_pems[0],
        "key_file": server.private_key_pem,
        "client_ca_file": authority.cert_pem,
    }
    for name, pem in files.items():
        pem.write_to_path(tmp_path / name)

    def post(context):
        url = f"https://127.0.0.1:{gateway.http}/v1/traces"
        return urllib3.PoolManager(ssl_context=context, retries=False).request(
            "POST", url, encoded(failure()), headers=PROTOBUF
        )

    def call(*identity):
        credentials = grpc.ssl_channel_credentials(authority.cert_pem.bytes(), *identity)
        with grpc.secure_channel(f"127.0.0.1:{gateway.grpc}", credentials) as channel:
            channel.unary_unary(f"/{GRPC_SERVICES['traces']}/Export")(
                encoded(failure()), timeout=10
            )

    with (
        Backend() as backend,
        Gateway(tmp_path, backend, gateway={"tls": {name: name for name in files}}) as gateway,
    ):
        context = ssl.create_default_context()
        authority.configure_trust(context)
        with pytest.raises(urllib3.exceptions.HTTPError):
            post(context)
        with pytest.raises(grpc.RpcError):
            call()
        client.configure_cert(context)
        post(context)
        call(client.private_key_pem.bytes(), client.cert_chain_pems[0].bytes())
    assert len(backend.spans) == 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            lambda g: {"gateway": {"grpc": f"0.0.0.0:{g.grpc}"}},
            "beyond loopback and has no authentication",
        ),
        (lambda g: {"exporters": [{"endpoint": f"http://localhost:{g.grpc}"}]}, "own address"),
        (lambda g: {}, "another gateway has it"),
        (lambda g: {"gateway": {"grpc": g.grpc, "http": "off"}}, "cannot listen"),
        (lambda g: {"gateway": {"grpc": "off", "http": g.http}}, "cannot listen"),
    ],
)
def test_it_refuses_to_start_unsafely(served, settings, cause, tmp_path):
    gateway, _ = served
    (tmp_path / "c.yaml").write_text(json.dumps(gateway.config | settings(gateway)))
    done = tracekeep("serve", "--config", tmp_path / "c.yaml")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert cause in done.stderr
