"""An OTLP backend on loopback, over gRPC and HTTP, decoded with the official classes."""

import base64
import gzip
import json
import re
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from google.protobuf import json_format
from google.protobuf.any_pb2 import Any
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

from tracekeep.exporters.framing import GRPC_SERVICES

REQUESTS = {
    "traces": trace_service_pb2.ExportTraceServiceRequest,
    "logs": ExportLogsServiceRequest,
    "metrics": ExportMetricsServiceRequest,
}
_GRPC_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def attributes_of(message):
    return {
        pair.key: getattr(pair.value, pair.value.WhichOneof("value") or "string_value")
        for pair in message.attributes
    }


def from_otlp_json(signal, body):
    def to_base64(match):
        return b'%s"%s"' % (match[1], base64.b64encode(bytes.fromhex(match[2].decode())))

    fixed = re.sub(rb'("(?:traceId|spanId|parentSpanId)": ?)"(\w*)"', to_base64, body)
    return json_format.ParseDict(json.loads(fixed), REQUESTS[signal]())


class Backend:
    """Set `status` (as in HTTP), `delay`, `max_bytes` or `rejects` to make it misbehave."""

    def __init__(self, protocol="http/protobuf", port=None, tls=None):
        self.protocol, self.port, self.tls = protocol, port or free_port(), tls
        self.status, self.delay, self.max_bytes, self.rejects, self.retry_after = (
            200,
            0,
            4 * 2**20,
            0,
            0,
        )
        self.requests = {signal: [] for signal in REQUESTS}
        self.headers, self.attempts = [], []
        self._stopping = threading.Event()
        self._stop = None

    @property
    def endpoint(self):
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"

    @property
    def exporter(self):
        return {"endpoint": self.endpoint, "protocol": self.protocol}

    @property
    def spans(self):
        groups = (
            group for request in list(self.requests["traces"]) for group in request.resource_spans
        )
        return [span for group in groups for scope in group.scope_spans for span in scope.spans]

    @property
    def logs(self):
        groups = (
            group for request in list(self.requests["logs"]) for group in request.resource_logs
        )
        return [log for group in groups for scope in group.scope_logs for log in scope.log_records]

    @property
    def raw(self):
        return b"".join(r.SerializeToString() for found in self.requests.values() for r in found)

    def __enter__(self):
        self._stopping.clear()
        self._stop = self._serve_grpc() if self.protocol == "grpc" else self._serve_http()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._stop()

    def _take(self, signal, body, headers, is_json=False):
        self.attempts.append(time.monotonic())
        self._stopping.wait(self.delay)
        status = (
            413 if len(body) > self.max_bytes else 503 if self._stopping.is_set() else self.status
        )
        if status == 200:
            request = from_otlp_json(signal, body) if is_json else REQUESTS[signal].FromString(body)
            self.requests[signal].append(request)
            self.headers.append({name.lower(): value for name, value in headers})
        answer = trace_service_pb2.ExportTraceServiceResponse()
        if self.rejects:
            answer.partial_success.rejected_spans = self.rejects
        return status, json_format.MessageToJson(
            answer
        ).encode() if is_json else answer.SerializeToString()

    def _serve_grpc(self):
        def handler(signal):
            def export(body, context):
                status, answer = self._take(signal, body, context.invocation_metadata())
                if status == 429:
                    info, detail = error_details_pb2.RetryInfo(), Any()
                    info.retry_delay.FromSeconds(self.retry_after)
                    detail.Pack(info)
                    details = status_pb2.Status(code=8, details=[detail]).SerializeToString()
                    context.set_trailing_metadata([("grpc-status-details-bin", details)])
                if status != 200:
                    context.abort(_GRPC_CODES[status], "no")
                return answer

            methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
            return grpc.method_handlers_generic_handler(GRPC_SERVICES[signal], methods)

        server = grpc.server(ThreadPoolExecutor(4), [handler(signal) for signal in REQUESTS])
        if self.tls:
            authority, certificate = self.tls
            pair = (certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes())
            credentials = grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), True)
            server.add_secure_port(f"127.0.0.1:{self.port}", credentials)
        else:
            server.add_insecure_port(f"127.0.0.1:{self.port}")
        server.start()
        return lambda: server.stop(0).wait()

    def _serve_http(self):
        backend = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                if len(body) < int(self.headers["content-length"]):
                    return
                body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
                signal = self.path.rpartition("/")[2]
                status, answer = backend._take(
                    signal if signal in REQUESTS else "traces",
                    body,
                    [*self.headers.items(), (":path", self.path)],
                    "json" in self.headers["content-type"],
                )
                self.send_response(status)
                if backend.retry_after:
                    self.send_header("retry-after", str(backend.retry_after))
                self.send_header("content-length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        server.handle_error = lambda *_: None
        if self.tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.verify_mode = ssl.CERT_REQUIRED
            self.tls[0].configure_trust(context)
            self.tls[1].configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return lambda: (server.shutdown(), server.server_close())
