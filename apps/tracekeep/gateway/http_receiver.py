"""OTLP/HTTP, with health, readiness and Prometheus metrics on the same port."""

import asyncio
import logging
import os
import ssl
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Final

from aiohttp import web

from tracekeep.gateway.answers import acceptance, status_of
from tracekeep.gateway.dispatch import SIGNALS
from tracekeep.gateway.engine import Engine
from tracekeep.gateway.refusals import (
    RETRY_AFTER_SECONDS,
    BusyError,
    InvalidError,
    RefusalError,
    UnauthenticatedError,
    UnsupportedError,
)
from tracekeep.processors.config.exporters import Signal
from tracekeep.processors.config.gateway import Gateway, host_and_port
from tracekeep.processors.errors import ConfigError

_JSON: Final = "application/json"
_PROTOBUF: Final = "application/x-protobuf"
_LANGFUSE_BASE: Final = "/api/public/otel"  # its SDK adds this to any address
_READ_SECONDS: Final = 60
_THREADS: Final = 4
_SMALL_BYTES: Final = 2**20


class HttpReceiver:
    def __init__(
        self,
        config: Gateway,
        engine: Engine,
        tls: ssl.SSLContext | None,
        metrics: Callable[[], bytes],
    ) -> None:
        self._engine = engine
        self._metrics = metrics
        self._buffered = 0
        self._pool = ThreadPoolExecutor(_THREADS, "http")
        app = web.Application()
        app.add_routes(
            web.post(f"{base}/v1/{signal}", partial(self._export, signal))
            for base in ("", _LANGFUSE_BASE)
            for signal in SIGNALS
        )
        app.add_routes([web.get("/healthz", self._health), web.get("/readyz", self._readiness)])
        app.add_routes([web.get("/metrics", self._scrape)])
        # The server's own error log would quote malformed requests.
        silent = logging.Logger("silent", logging.CRITICAL + 1)
        self._runner = web.AppRunner(
            app,
            access_log=None,
            logger=silent,
            auto_decompress=False,
            read_bufsize=2**19,
            shutdown_timeout=5,
        )
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="http", daemon=True).start()
        try:
            self._run(self._listen(*host_and_port(config.http or ""), tls))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise ConfigError(f"cannot listen on {config.http}: {cause}") from None

    def stop(self, _grace: float) -> None:
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _listen(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, host, port, ssl_context=tls, backlog=1024).start()

    async def _export(self, signal: Signal, request: web.Request) -> web.Response:
        engine, is_json = self._engine, request.content_type == _JSON
        content_type = _JSON if is_json else _PROTOBUF
        encoding = request.headers.get("content-encoding", "identity").strip().lower()
        chunks: list[bytes] = []
        try:
            with engine.counted(signal):
                engine.admission.check_token(request.headers.get("authorization", ""))
                if request.content_type not in (_JSON, _PROTOBUF, "application/protobuf"):
                    raise UnsupportedError(f"the content type must be {_PROTOBUF} or {_JSON}")
                if encoding not in ("identity", "", "gzip", "x-gzip", "deflate"):
                    raise UnsupportedError("the content encoding must be gzip or deflate")
                await self._read(request, chunks)
                compressed = encoding not in ("identity", "")
                export = partial(
                    engine.export, signal, b"".join(chunks), compressed=compressed, is_json=is_json
                )
                rejected = await self._loop.run_in_executor(self._pool, export)
        except RefusalError as refusal:
            headers = (
                {"retry-after": str(RETRY_AFTER_SECONDS)} if isinstance(refusal, BusyError) else {}
            )
            if isinstance(refusal, UnauthenticatedError):
                headers["www-authenticate"] = "Bearer"
            body = status_of(refusal, is_json=is_json)
            return web.Response(
                status=refusal.http_status, body=body, content_type=content_type, headers=headers
            )
        finally:
            self._buffered -= sum(map(len, chunks))
        return web.Response(body=acceptance(rejected, is_json=is_json), content_type=content_type)

    async def _read(self, request: web.Request, chunks: list[bytes]) -> None:
        admission, size = self._engine.admission, 0
        admission.check_size(request.content_length or 0)
        try:
            async with asyncio.timeout(_READ_SECONDS):
                async for chunk in request.content.iter_any():
                    chunks.append(chunk)
                    size += len(chunk)
                    self._buffered += len(chunk)
                    admission.check_size(size)
                    # Large uploads are turned away first, which leaves room for the usual ones.
                    room = max(admission.max_bytes, 2**24) * (1.25 if size > _SMALL_BYTES else 2)
                    if self._buffered > room:
                        raise BusyError("too many requests are waiting")
        except TimeoutError:
            raise BusyError("the body came too slowly") from None
        except RefusalError:
            raise
        except Exception:
            raise InvalidError("the body is cut short or badly framed") from None

    async def _health(self, _request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readiness(self, _request: web.Request) -> web.Response:
        return (
            web.Response(text="ready\n")
            if self._engine.is_ready
            else web.Response(status=503, text="not ready\n")
        )

    async def _scrape(self, request: web.Request) -> web.Response:
        try:
            self._engine.admission.check_token(request.headers.get("authorization", ""))
        except UnauthenticatedError:
            raise web.HTTPUnauthorized(headers={"www-authenticate": "Bearer"}) from None
        body = await self._loop.run_in_executor(None, self._metrics)
        return web.Response(
            body=body, headers={"content-type": "text/plain; version=0.0.4; charset=utf-8"}
        )
