"""OTLP/gRPC. Messages are taken as raw bytes."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Final

import grpc

from tracekeep.exporters.framing import GRPC_SERVICES
from tracekeep.gateway.admission import is_compressed
from tracekeep.gateway.answers import RETRY_INFO, acceptance, status_of
from tracekeep.gateway.dispatch import SIGNALS
from tracekeep.gateway.engine import Engine
from tracekeep.gateway.refusals import BusyError, RefusalError
from tracekeep.processors.config.exporters import Signal
from tracekeep.processors.config.gateway import Gateway
from tracekeep.processors.errors import ConfigError

# A message is read only once a thread is free for it, so this also bounds memory.
_THREADS: Final = 8
_CODES: Final = {code.value[0]: code for code in grpc.StatusCode}


class GrpcReceiver:
    def __init__(self, config: Gateway, engine: Engine) -> None:
        self._engine = engine
        options = [
            ("grpc.max_receive_message_length", min(config.max_request, 2**31 - 1)),
            ("grpc.per_message_decompression", 0),  # ours is several times faster
            ("grpc.so_reuseport", 0),  # a second gateway on the port would split traces
            ("grpc.keepalive_time_ms", 30_000),  # frees the thread of a sender that vanished
            ("grpc.http2.min_ping_interval_without_data_ms", 5000),
            ("grpc.keepalive_permit_without_calls", 1),
        ]
        handlers = [
            grpc.method_handlers_generic_handler(
                GRPC_SERVICES[signal],
                {"Export": grpc.unary_unary_rpc_method_handler(partial(self._export, signal))},
            )
            for signal in SIGNALS
        ]
        self._server = grpc.server(ThreadPoolExecutor(_THREADS, "grpc"), handlers, options=options)
        address, tls = config.grpc or "", config.tls
        try:
            if tls is None:
                self._server.add_insecure_port(address)
            else:
                pair = (tls.key_file.read_bytes(), tls.cert_file.read_bytes())
                clients = tls.client_ca_file.read_bytes() if tls.client_ca_file else None
                self._server.add_secure_port(
                    address, grpc.ssl_server_credentials([pair], clients, bool(clients))
                )
        except RuntimeError:
            raise ConfigError(
                f"cannot listen on {address}: it is in use, or not this host's"
            ) from None
        self._server.start()

    def stop(self, grace: float) -> None:
        self._server.stop(grace).wait()

    def _export(self, signal: Signal, body: bytes, context: Any) -> bytes:
        engine = self._engine
        try:
            with engine.counted(signal):
                engine.admission.check_token(
                    dict(context.invocation_metadata()).get("authorization", "")
                )
                return acceptance(engine.export(signal, body, compressed=is_compressed(body)))
        except RefusalError as refusal:
            if isinstance(refusal, BusyError):
                # Python's exporter reads only the second of these.
                context.set_trailing_metadata([
                    ("grpc-status-details-bin", status_of(refusal)),
                    ("google.rpc.retryinfo-bin", RETRY_INFO.SerializeToString()),
                ])  # fmt: skip
            context.set_code(_CODES[refusal.grpc_code])
            context.set_details(str(refusal))
            return b""
