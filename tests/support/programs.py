"""Real programs for the interop tests and benchmarks. A missing one is an error, never a skip."""

import json
import os
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from support.backend import eventually, free_port

BIN = Path.home() / ".cache/tracekeep/bin"


def program(name):
    assert (BIN / name).exists(), f"{name} is missing: run make interop-tools"
    return BIN / name


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, log, ports, env=None, seconds=60):
    with log.open("a") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | (env or {})
        )
    try:
        eventually(lambda: process.poll() is not None or all(map(is_listening, ports)), seconds)
        assert process.poll() is None, log.read_text()[-3000:]
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


def collector(config, folder, ports, name="otelcol", env=None):
    """`config` is YAML text or a mapping. Jaeger is a Collector too."""
    file = folder / f"{name}-{ports[0]}.yaml"
    file.write_text(config if isinstance(config, str) else json.dumps(config))
    return running([program(name), "--config", file], file.with_suffix(".log"), ports, env)


@contextmanager
def jaeger(folder):
    grpc, http, query, query_grpc = (free_port() for _ in range(4))

    def at(port):
        return {"endpoint": f"127.0.0.1:{port}"}

    config = {
        "receivers": {"otlp": {"protocols": {"grpc": at(grpc), "http": at(http)}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "mem"}},
        "extensions": {
            "jaeger_storage": {"backends": {"mem": {"memory": {"max_traces": 10000}}}},
            "jaeger_query": {
                "enable_tracing": False,
                "storage": {"traces": "mem"},
                "http": at(query),
                "grpc": at(query_grpc),
            },
        },
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "telemetry": {"metrics": {"level": "none"}},
            "pipelines": {
                "traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}
            },
        },
    }

    def search(service, **tags):
        parameters = urllib.parse.urlencode(
            {"service": service, "tags": json.dumps(tags), "limit": 1000}
        )
        with urllib.request.urlopen(f"http://127.0.0.1:{query}/api/traces?{parameters}") as answer:
            return json.load(answer)["data"]

    with collector(config, folder, [grpc, http, query], "jaeger"):
        yield SimpleNamespace(grpc=grpc, http=http, search=search)
