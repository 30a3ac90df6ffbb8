"""Starts the gateway, keeps its time, and drains it when it is told to stop."""

import gc
import os
import signal
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from tracekeep.gateway import memory
from tracekeep.gateway.engine import Engine
from tracekeep.gateway.prometheus import exposition
from tracekeep.gateway.reloading import Reloader
from tracekeep.processors.config import Config
from tracekeep.processors.config.gateway import ServerTls, host_and_port
from tracekeep.processors.errors import ConfigError
from tracekeep.processors.keys import lasting_key
from tracekeep.processors.notices import logger, warn_of_fault

_TICK_SECONDS: Final = 0.2
_TICKS_A_POLL: Final = 5
_TICKS_A_TRIM: Final = 150
_GRACE_SECONDS: Final = 3.0
_DRAIN_SECONDS: Final = 20.0


def serve(
    config: Config, path: Path | None, *, dry_run: bool, on_start: Callable[[], None]
) -> None:
    """Runs until SIGTERM or SIGINT. With no exporter, it stores what it keeps."""

    def with_options(given: Config) -> Config:
        gateway = given.gateway.model_copy(update={"dry_run": dry_run or given.gateway.dry_run})
        store = given.store.model_copy(update={"traces": given.store.traces or not given.exporters})
        return given.model_copy(update={"gateway": gateway, "store": store})

    _refuse_loops(config)
    memory.tune()
    gateway, received = config.gateway, list[int]()
    tls = _tls_context(gateway.tls) if gateway.tls else None
    for name in ("SIGTERM", "SIGINT", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: received.append(number))
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    with ExitStack() as stack:
        engine = Engine(with_options(config), lasting_key(config))
        stack.callback(lambda: engine.close(time.monotonic() + _DRAIN_SECONDS))
        reloader = Reloader(path, config, lambda given: engine.reconfigure(with_options(given)))
        if gateway.grpc:
            from tracekeep.gateway.grpc_receiver import GrpcReceiver

            stack.callback(GrpcReceiver(gateway, engine).stop, _GRACE_SECONDS)
        if gateway.http:
            from tracekeep.gateway.http_receiver import HttpReceiver

            metrics = partial(exposition, engine, reloader.outcomes)
            stack.callback(HttpReceiver(gateway, engine, tls, metrics).stop, _GRACE_SECONDS)
        logger.info(
            "taking OTLP: gRPC on %s, HTTP on %s", gateway.grpc or "off", gateway.http or "off"
        )
        on_start()
        gc.freeze()
        _keep_time(engine, reloader, received)
        logger.info("draining")


def _keep_time(engine: Engine, reloader: Reloader, received: list[int]) -> None:
    ticks = 0
    while not {signal.SIGTERM, signal.SIGINT} & set(received):
        time.sleep(_TICK_SECONDS)
        ticks += 1
        try:
            engine.tick()
            if hasattr(signal, "SIGHUP") and signal.SIGHUP in received:
                received.remove(signal.SIGHUP)
                reloader.reload()
            elif ticks % _TICKS_A_POLL == 0:
                reloader.poll()
            if ticks % _TICKS_A_TRIM == 0:
                memory.give_back()
        except Exception as error:
            warn_of_fault("deciding traces", error)


def _tls_context(tls: ServerTls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(tls.cert_file, tls.key_file, password=lambda: "")
        if tls.client_ca_file:
            context.load_verify_locations(tls.client_ca_file)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise ConfigError(
            f"gateway.tls: the certificate or key can't be used: {error.strerror}"
        ) from None
    return context


def _refuse_loops(config: Config) -> None:
    for exporter in config.exporters:
        target = urlsplit(exporter.endpoint or "")
        is_grpc = exporter.wire_protocol == "grpc"
        port = target.port or (443 if target.scheme == "https" else 4317 if is_grpc else 80)
        for host, own_port in map(host_and_port, config.gateway.addresses):
            if target.hostname and port == own_port and _reaches(target.hostname, host):
                raise ConfigError(f"the exporter {exporter.label} is this gateway's own address")


def _reaches(target: str, listening_on: str) -> bool:
    def addresses(host: str) -> set[str]:
        try:
            return {str(info[4][0]) for info in socket.getaddrinfo(host, None)}
        except OSError:
            return {host}

    def is_ours(address: str) -> bool:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with suppress(OSError), socket.socket(family) as probe:
            probe.bind((address, 0))
            return True
        return False

    everywhere, targets = {"0.0.0.0", "::"}, addresses(target)
    if listening_on in everywhere:
        return any(map(is_ours, targets))
    return bool(targets & (addresses(listening_on) | everywhere))
