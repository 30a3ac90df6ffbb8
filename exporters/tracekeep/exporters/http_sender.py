"""OTLP over HTTP, as protobuf or JSON."""

import re
import ssl
import urllib.request
from contextlib import suppress
from typing import Final

import urllib3
from isal import igzip

from tracekeep.exporters.framing import rejected_count
from tracekeep.exporters.json_writing import request_as_json
from tracekeep.exporters.senders import OtlpSender
from tracekeep.processors.config.exporters import Exporter, Signal
from tracekeep.processors.delivery.sender import (
    DeniedError,
    RefusedError,
    TooLargeError,
    TryAgainError,
)
from tracekeep.processors.errors import ConfigError

_RETRYABLE: Final = frozenset({429, 502, 503, 504})
_MAX_ANSWER_BYTES: Final = 4 * 2**20
_REJECTED_IN_JSON: Final = re.compile(rb'"rejected\w+"\s*:\s*"?(\d{1,18})')


class HttpSender(OtlpSender):
    def __init__(self, exporter: Exporter, signal: Signal) -> None:
        super().__init__(exporter, signal)
        self._url = exporter.url(signal)
        self._is_json = exporter.wire_protocol == "http/json"
        self.headers.setdefault("user-agent", "tracekeep")
        self.headers["content-type"] = (
            "application/json" if self._is_json else "application/x-protobuf"
        )
        if exporter.compression == "gzip":
            self.headers["content-encoding"] = "gzip"
        self._tls = _tls_context(exporter) if self._url.startswith("https:") else None
        self._pool: urllib3.PoolManager | None = None

    def send_request(self, body: bytes) -> int:
        if self._is_json:
            body = request_as_json(self.signal, body)
        if self.exporter.compression == "gzip":
            body = igzip.compress(body)
        self._pool = self._pool or self._connect()
        try:
            # A redirect would send the data to an address that the user did not configure.
            response = self._pool.request(
                "POST",
                self._url,
                body=body,
                headers=self.headers,
                timeout=self.exporter.timeout,
                retries=False,
                redirect=False,
                preload_content=False,
            )
            answer = response.read(_MAX_ANSWER_BYTES)
        except urllib3.exceptions.HTTPError as error:
            raise TryAgainError(type(error).__name__) from None
        if len(answer) == _MAX_ANSWER_BYTES:
            response.close()
        response.release_conn()
        cause = f"HTTP status {response.status}"
        if response.status in _RETRYABLE:
            raise TryAgainError(cause, _retry_after(response))
        if response.status in (401, 403, 404):
            raise DeniedError(cause)
        if not 200 <= response.status < 300:
            raise TooLargeError(cause) if response.status == 413 else RefusedError(cause)
        if self._is_json:
            return sum(map(int, _REJECTED_IN_JSON.findall(answer)))
        return rejected_count(answer)

    def after_fork(self) -> None:
        self._pool = None

    def close(self) -> None:
        if self._pool is not None:
            self._pool.clear()

    def _connect(self) -> urllib3.PoolManager:
        address = urllib3.util.parse_url(self._url)
        proxy = urllib.request.getproxies().get(address.scheme or "")
        is_local = address.host in ("localhost", "127.0.0.1", "[::1]")
        if not proxy or is_local or urllib.request.proxy_bypass(address.host or ""):
            return urllib3.PoolManager(ssl_context=self._tls)
        login = urllib3.make_headers(proxy_basic_auth=urllib3.util.parse_url(proxy).auth)
        return urllib3.ProxyManager(proxy, proxy_headers=login, ssl_context=self._tls)


def _tls_context(exporter: Exporter) -> ssl.SSLContext:
    tls = exporter.tls
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            context.load_cert_chain(tls.cert_file, tls.key_file)
    except OSError as error:
        raise ConfigError(f"the TLS files for {exporter.label} can't be used: {error}") from None
    return context


def _retry_after(response: urllib3.BaseHTTPResponse) -> float | None:
    with suppress(urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().get_retry_after(response)
    return None
