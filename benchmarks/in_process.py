"""CPU that each processor adds to a span, counted on all threads, beside Logfire in the same run.

Every subject runs in a process of its own and exports gzip-free OTLP/HTTP to a sink in this one.
"""

import argparse
import gc
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import workload
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

SUBJECTS = ("bare SDK", "stock batch", "Logfire", "tracekeep", "tracekeep, protect()")


def provider_for(subject, config):
    if subject == "Logfire":
        import logfire

        # It finds the sink through the standard variable. Errors are kept, and 5% of the rest.
        logfire.configure(
            send_to_logfire=False,
            console=False,
            metrics=False,
            sampling=logfire.SamplingOptions.level_or_duration(
                level_threshold="error", duration_threshold=None, background_rate=0.05
            ),
        )
        return trace.get_tracer_provider()
    provider = TracerProvider()
    if subject in ("stock batch", "tracekeep, protect()"):
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=10**6))
    if subject.startswith("tracekeep"):
        from tracekeep.processors import TracekeepProcessor, protect

        if subject == "tracekeep":
            provider.add_span_processor(TracekeepProcessor(config=config))
        else:
            protect(provider, config)
    return provider


def play(tracer, traces):
    for (name, attributes), children, failing in traces:
        with tracer.start_as_current_span(name, attributes=attributes):
            for index, (child_name, child_attributes) in enumerate(children):
                with tracer.start_as_current_span(child_name, attributes=child_attributes) as span:
                    if index == failing:
                        span.set_status(trace.StatusCode.ERROR, "the tool failed")


def measure(options):
    provider = provider_for(options.subject, {})
    tracer = provider.get_tracer("benchmark")
    traces = list(workload.traces(options.traces, options.bytes))
    play(tracer, traces[:100])
    provider.force_flush()
    gc.collect()  # or a subject would pay for a first look at the workload
    start = time.process_time()
    play(tracer, traces)
    provider.force_flush()
    print((time.process_time() - start) / len(traces) / workload.SPANS_A_TRACE * 1e6)


def flood(options):
    """Ten times the load, every span's text its own, and nobody listening."""
    provider = provider_for("tracekeep", {})
    tracer = provider.get_tracer("benchmark")
    templates = list(workload.traces(100, options.bytes))

    def fresh(step):
        return step[0], {
            k: v + " " if "messages" in k or "call.r" in k else v for k, v in step[1].items()
        }

    play(tracer, templates)
    process = psutil.Process()
    before = peak = process.memory_info().rss
    for _ in range(options.traces // 10):
        play(tracer, [(fresh(root), map(fresh, rest), bad) for root, rest, bad in templates])
        peak = max(peak, process.memory_info().rss)
    print((peak - before) / 2**20, flush=True)
    os._exit(0)


class Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    status = 200

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(Sink.status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def start_sink():
    sink = ThreadingHTTPServer(("127.0.0.1", 0), Sink)
    threading.Thread(target=sink.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{sink.server_port}"


def compare(options):
    env = os.environ | {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{start_sink()}/v1/traces",
        "TRACEKEEP_KEY": workload.KEY,
    }

    def run(*more):
        command = [sys.executable, __file__, *sys.argv[1:], *more]
        return json.loads(subprocess.run(command, env=env, check=True, capture_output=True).stdout)

    runs = [{s: run("--subject", s) for s in SUBJECTS} for _ in range(options.rounds)]
    cpu = {subject: statistics.median(each[subject] for each in runs) for subject in SUBJECTS}
    added = {subject: cpu[subject] - cpu["bare SDK"] for subject in SUBJECTS}
    print(f"{'':22}{'µs a span':>10}{'added':>8}{'of Logfire':>12}")
    for subject in SUBJECTS:
        share = added[subject] / added["Logfire"]
        print(f"{subject:22}{cpu[subject]:10.1f}{added[subject]:8.1f}{share:12.3f}")
    if not options.no_flood:
        Sink.status = 503
        print(f"Ten times the load, backend down: memory grew by {run('--flood'):.0f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=3000)
    parser.add_argument("--bytes", type=int, default=5000, help="of content in a span")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--no-flood", action="store_true")
    parser.add_argument("--subject", choices=SUBJECTS, help=argparse.SUPPRESS)
    parser.add_argument("--flood", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    (flood if given.flood else measure if given.subject else compare)(given)
