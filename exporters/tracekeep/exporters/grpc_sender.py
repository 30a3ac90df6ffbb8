"""OTLP over gRPC."""

from contextlib import suppress
from typing import Any, Final
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from tracekeep.exporters.framing import GRPC_SERVICES, rejected_count
from tracekeep.exporters.senders import OtlpSender
from tracekeep.processors.config.exporters import Exporter, Signal
from tracekeep.processors.delivery.sender import (
    DeniedError,
    RefusedError,
    SendError,
    TooLargeError,
    TryAgainError,
)

_Code: Final = grpc.StatusCode
_RETRYABLE: Final = frozenset({
    *(_Code.CANCELLED, _Code.DEADLINE_EXCEEDED, _Code.ABORTED),
    *(_Code.OUT_OF_RANGE, _Code.UNAVAILABLE, _Code.DATA_LOSS),
})  # fmt: skip
_DENIALS: Final = (
    _Code.UNAUTHENTICATED,
    _Code.PERMISSION_DENIED,
    _Code.UNIMPLEMENTED,
    _Code.NOT_FOUND,
)
# gRPC's own back-off grows to two minutes, long after a restarted backend is up again.
_OPTIONS: Final = (
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.primary_user_agent", "tracekeep"),
)


class GrpcSender(OtlpSender):
    def __init__(self, exporter: Exporter, signal: Signal) -> None:
        super().__init__(exporter, signal)
        self._channel: grpc.Channel | None = None
        self._export: Any = None
        tls = exporter.tls
        self._pem = [
            file.read_bytes() if file else None
            for file in (tls.ca_file, tls.key_file, tls.cert_file)
        ]

    def send_request(self, body: bytes) -> int:
        if self._channel is None:
            self._channel = self._connect()
            self._export = self._channel.unary_unary(f"/{GRPC_SERVICES[self.signal]}/Export")
        try:
            answer = self._export(
                body, timeout=self.exporter.timeout, metadata=tuple(self.headers.items())
            )
        except grpc.RpcError as error:
            raise _send_error(error) from None
        return rejected_count(answer)

    def after_fork(self) -> None:
        self._channel = None

    def close(self) -> None:
        if self._channel is not None:
            self._channel.close()

    def _connect(self) -> grpc.Channel:
        address = urlsplit(self.exporter.endpoint or "")
        compression = grpc.Compression.Gzip if self.exporter.compression == "gzip" else None
        if address.scheme == "http":
            target = address.netloc if address.port else f"{address.netloc}:4317"
            return grpc.insecure_channel(target, _OPTIONS, compression)
        credentials = grpc.ssl_channel_credentials(*self._pem)
        return grpc.secure_channel(address.netloc, credentials, _OPTIONS, compression)


def _send_error(error: Any) -> SendError:
    code, delay = error.code(), _retry_delay(dict(error.trailing_metadata() or ()))
    cause = f"gRPC status {code.name}"
    if code in _RETRYABLE or (code is _Code.RESOURCE_EXHAUSTED and delay is not None):
        return TryAgainError(cause, delay)
    if code is _Code.RESOURCE_EXHAUSTED:
        # Some backends mean "too fast" by it, and halving would only make that worse.
        details = (error.details() or "").lower()
        is_rate_limit = "rate" in details and "limit" in details
        return TryAgainError(cause) if is_rate_limit else TooLargeError(cause)
    return DeniedError(cause) if code in _DENIALS else RefusedError(cause)


def _retry_delay(trailers: dict[str, bytes]) -> float | None:
    with suppress(DecodeError):
        details = Status.FromString(trailers.get("grpc-status-details-bin", b"")).details
        found = [detail.value for detail in details if detail.Is(RetryInfo.DESCRIPTOR)]
        encoded = found[0] if found else trailers.get("google.rpc.retryinfo-bin")
        if encoded is not None:
            return float(RetryInfo.FromString(encoded).retry_delay.ToNanoseconds() / 1e9)
    return None
