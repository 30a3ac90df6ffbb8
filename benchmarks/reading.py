"""Console pages and reports over a million stored spans, and a report's memory over files.

Pages are fetched over HTTP from `tracekeep console`; reports are whole commands, start-up included.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import urllib3
from msgspec.structs import replace

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from analysis.traffic import play, traffic
from support.core import Run, processed
from tracekeep.agent import run
from tracekeep.exporters.files import file_bytes
from tracekeep.store import Store
from tracekeep.store.trace_search import TraceSearch
from tracekeep.store.traces import TraceStore

TRACEKEEP = Path(sys.executable).with_name("tracekeep")
DAYS = 13
LONG_RUN_SPANS = 10_000


def fill(store, spans_wanted):
    """Copies of what the pipeline keeps of 10,000 runs, under new ids, spread over the days."""
    kept, rng = {}, random.Random(0)
    for span in Run().send(*traffic(10_000)[0]).close():
        kept.setdefault(span.trace_id, []).append(span)
    patterns, traces = list(kept.values()), TraceStore(store.database)
    count, now, began = spans_wanted // len(patterns[0]), time.time_ns(), time.perf_counter()
    for first in range(0, count, 200):
        batch = []
        for n in range(first, min(first + 200, count)):
            spans, trace_id = rng.choice(patterns), rng.randbytes(16)
            shift = now - DAYS * 86400 * 10**9 * (count - n) // count - spans[0].start
            batch += [
                replace(s, trace_id=trace_id, start=s.start + shift, end=s.end + shift)
                for s in spans
            ]
        traces.add(batch)
    seconds = time.perf_counter() - began
    print(
        f"Stored {spans_wanted:,} spans in {count:,} traces: {spans_wanted / seconds:,.0f} spans/s"
    )
    traces.add(
        processed(
            *play(rng, now - 86400 * 10**9, turns=LONG_RUN_SPANS // 2 - 1, scenario="long")[0]
        )
    )
    for n in range(300):
        with run("diagnose_account") as task:
            task.hand_off("NEEDS_APPROVAL", "raises a live budget", snapshot={"account": n})


def pages(store):
    search = TraceSearch(store.database)
    failed = search.newest({"outcome": "failed"}, 1)[0]
    trace_id, long_run = (
        failed.trace_id.hex(),
        search.newest({"scenario": "long"}, 1)[0].trace_id.hex(),
    )
    span_id = TraceStore(store.database).spans(trace_id)[0].span_id.hex()
    return {
        "runs": "/",
        "runs, a filter that matches nothing": "/?version=v7&finding=denied_loop",
        "runs, a week back": f"/?before={failed.start - 7 * 86400 * 10**9}&id={trace_id}",
        "timeline": f"/runs/{trace_id}",
        "step": f"/runs/{trace_id}/steps/{span_id}",
        "beside a normal run": f"/runs/{trace_id}/beside",
        "failures": "/failures",
        "failures, one environment": "/failures?window=7d&environment=staging",
        "handoff queue": "/handoffs",
        "ticket": f"/handoffs/{store.handoffs.list(limit=1)[0].id}",
        "audit trail": "/audit",
        f"timeline of {LONG_RUN_SPANS:,} spans": f"/runs/{long_run}",
    }


def time_pages(paths):
    command = [TRACEKEEP, "console", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            server.stdout.readline()
            link = server.stdout.readline().strip()
            cookie = urllib3.request("GET", link, redirect=False).headers["Set-Cookie"]
            print(f"\n{'Page, ms':40} {'first':>7} {'median':>7} {'slowest':>8}")
            for name, path in paths.items():
                times = []
                for _ in range(10):
                    began = time.perf_counter()
                    page = urllib3.request(
                        "GET",
                        link.partition("/login")[0] + path,
                        headers={"Cookie": cookie},
                        timeout=60,
                    )
                    times.append(1000 * (time.perf_counter() - began))
                    assert page.status == 200, path
                print(
                    f"{name:40} {times[0]:7.0f} {statistics.median(times):7.0f} {max(times):8.0f}"
                )
        finally:
            server.terminate()


def report(*arguments):
    """Wall seconds and peak megabytes. A child of this large process would inherit its peak."""
    measure = (
        "import resource, subprocess, sys, time; began = time.perf_counter();"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", measure, TRACEKEEP, "report", *arguments]
    )
    seconds, kilobytes = map(float, printed.split())
    return seconds, kilobytes / 1024


def time_reports():
    print(f"\n{'Report from the store, median of 3':40} {'s':>7} {'MB':>7}")
    for arguments in (
        "--by scenario,version",
        "--by model",
        "--by tool",
        "--by day",
        "--compare v7 v8",
    ):
        seconds, megabytes = sorted(report(*arguments.split()) for _ in range(3))[1]
        print(f"{arguments:40} {seconds:7.2f} {megabytes:7.0f}")


def time_files(folder, spans_wanted):
    print(f"\n{'Report over a raw file':40} {'s':>7} {'MB':>7}")
    file, written = folder / "raw.jsonl", 0
    for size in (spans_wanted // 10, spans_wanted):
        with file.open("ab") as out:
            while written < size:
                spans, _ = traffic(50, seed=written)
                written += len(spans)
                out.write(file_bytes(file, spans))
        seconds, megabytes = report(file, "--by", "scenario")
        name = f"{written:,} spans, {file.stat().st_size / 1e6:,.0f} MB"
        print(f"{name:40} {seconds:7.2f} {megabytes:7.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=1_000_000)
    parser.add_argument("--file-spans", type=int, default=500_000)
    parser.add_argument("--home", type=Path, help="keep the filled store here, for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRACEKEEP_HOME"] = str(options.home or folder)
        os.environ.pop("TRACEKEEP_CONFIG", None)
        with Store() as store:
            if TraceSearch(store.database).extent() is None:
                fill(store, options.spans)
            print(f"Database: {Path(store.database.location).stat().st_size / 1e6:,.0f} MB")
            paths = pages(store)
        time_pages(paths)
        time_reports()
        if options.file_spans:
            time_files(Path(folder), options.file_spans)


if __name__ == "__main__":
    main()
