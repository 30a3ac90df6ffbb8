"""The gateway's CPU and memory beside the Go Collector's, doing the same job in the same run.

Both wait 2 s, keep failures and 5% of the rest, hash the content of what they keep, and export it
by gRPC. The Collector has `tail_sampling` in its cheapest mode, then unkeyed hashing.
"""

import argparse
import gzip
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import psutil
import urllib3
import workload

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.backend import Backend, free_port
from support.gateway import Gateway, encoded
from support.programs import collector
from tracekeep.exporters.framing import GRPC_SERVICES
from tracekeep.exporters.json_writing import write_json

TRACES_A_REQUEST = 32
SPANS_A_REQUEST = TRACES_A_REQUEST * workload.SPANS_A_TRACE
CONTENT_FOR_SIZE = {"0.6": 40, "7.5": 6800}
TRANSPORTS = ["grpc", "grpc+gzip", "http", "http+gzip", "http+json"]
CONTENT_KEYS = ("input.messages", "output.messages", "tool.call.arguments", "tool.call.result")


def templates(size, as_json):
    """Requests whose trace ids all hold a marker, to be replaced as each is sent."""
    spans = list(workload.spans(workload.traces(25 * TRACES_A_REQUEST, CONTENT_FOR_SIZE[size])))
    batches = [
        spans[start : start + SPANS_A_REQUEST] for start in range(0, len(spans), SPANS_A_REQUEST)
    ]
    return [write_json(batch) if as_json else encoded(*batch) for batch in batches]


@contextmanager
def tracekeep(folder, sink):
    exporters = [sink.exporter | {"compression": "none"}]
    with Gateway(folder, gateway={"root_wait": 2}, exporters=exporters) as gateway:
        yield gateway.process, gateway.grpc, gateway.http


@contextmanager
def otelcol(folder, sink):
    ports = [free_port(), free_port()]
    policies = [
        {"name": "errors", "type": "status_code", "status_code": {"status_codes": ["ERROR"]}},
        {"name": "rest", "type": "probabilistic", "probabilistic": {"sampling_percentage": 5}},
    ]
    protocols = {
        name: {"endpoint": f"127.0.0.1:{port}"}
        for name, port in zip(("grpc", "http"), ports, strict=True)
    }
    config = {
        "receivers": {"otlp": {"protocols": protocols}},
        "processors": {
            "tail_sampling": {
                "sampling_strategy": "span-ingest",
                "decision_wait": "2s",
                "num_traces": 200_000,
                "decision_cache": {
                    "sampled_cache_size": 100_000,
                    "non_sampled_cache_size": 100_000,
                },
                "policies": policies,
            },
            "attributes": {
                "actions": [{"key": f"gen_ai.{key}", "action": "hash"} for key in CONTENT_KEYS]
            },
            "batch": {},
        },
        "exporters": {
            "otlp_grpc": {
                "endpoint": sink.endpoint,
                "compression": "none",
                "tls": {"insecure": True},
            }
        },
        "service": {
            "telemetry": {"metrics": {"level": "none"}},
            "pipelines": {
                "traces": {
                    "receivers": ["otlp"],
                    "processors": ["tail_sampling", "attributes", "batch"],
                    "exporters": ["otlp_grpc"],
                }
            },
        },
    }
    with collector(config, folder, ports) as process:
        yield process, *ports


def sender(transport, grpc_port, http_port):
    if transport.startswith("grpc"):
        compression = grpc.Compression.Gzip if "gzip" in transport else None
        channel = grpc.insecure_channel(f"127.0.0.1:{grpc_port}", compression=compression)
        return channel.unary_unary(f"/{GRPC_SERVICES['traces']}/Export")
    pool = urllib3.PoolManager(maxsize=4)
    headers = {
        "content-type": "application/json" if "json" in transport else "application/x-protobuf"
    }
    headers |= {"content-encoding": "gzip"} if "gzip" in transport else {}

    def post(body):
        body = gzip.compress(body, 1) if "gzip" in transport else body
        answer = pool.request(
            "POST", f"http://127.0.0.1:{http_port}/v1/traces", body=body, headers=headers
        )
        assert answer.status == 200, answer.status

    return post


def load(send, requests, rate, seconds, as_json):
    """Sends at a steady rate, with four requests in flight at most. Returns the spans sent."""
    count, start = int(rate * seconds / SPANS_A_REQUEST), time.monotonic()

    def send_one(number):
        marker, fresh = workload.MARKER, os.urandom(8)
        if as_json:
            marker, fresh = marker.hex().encode(), fresh.hex().encode()
        body = requests[number % len(requests)].replace(marker, fresh)
        time.sleep(max(0, start + number * SPANS_A_REQUEST / rate - time.monotonic()))
        send(body)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send_one, range(count)))
    return count * SPANS_A_REQUEST


def cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def measure(subject, requests, transport, rate, seconds):
    with (
        tempfile.TemporaryDirectory() as folder,
        Backend("grpc") as sink,
        subject(Path(folder), sink) as (process, *ports),
    ):
        send, as_json = sender(transport, *ports), "json" in transport
        warm = load(send, requests, rate, 3, as_json)
        before, start = cpu_seconds(process), time.monotonic()
        sent = load(send, requests, rate, seconds, as_json)
        cpu, held_rate = (
            (cpu_seconds(process) - before) / sent * 1e6,
            sent / (time.monotonic() - start),
        )
        time.sleep(4)
        return cpu, peak_megabytes(process), held_rate, len(sink.spans) / (warm + sent)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sizes", nargs="+", default=list(CONTENT_FOR_SIZE), choices=CONTENT_FOR_SIZE
    )
    parser.add_argument(
        "--transports",
        nargs="+",
        default=TRANSPORTS,
        choices=TRANSPORTS,
    )
    parser.add_argument("--rate", type=int, default=20_000, help="spans a second")
    parser.add_argument("--seconds", type=int, default=10)
    options = parser.parse_args()
    os.environ["TRACEKEEP_KEY"] = workload.KEY
    print(f"{'':34}{'µs a span':>10}{'peak MB':>9}{'spans/s':>9}{'kept':>7}")
    for size in options.sizes:
        for transport in options.transports:
            prepared = templates(size, "json" in transport)
            kilobytes = sum(map(len, prepared)) / len(prepared) / SPANS_A_REQUEST / 1000
            # Compressing or parsing large spans is more than two cores do at the full rate.
            is_heavy = size == "7.5" and "+" in transport
            offered = options.rate // (10 if is_heavy else 2 if "json" in transport else 1)
            for subject in (otelcol, tracekeep):
                cpu, memory, rate, kept = measure(
                    subject, prepared, transport, offered, options.seconds
                )
                case = f"{kilobytes:.1f} KB, {transport}, {subject.__name__}"
                print(f"{case:34}{cpu:10.1f}{memory:9.0f}{rate:9.0f}{kept:7.1%}", flush=True)
