"""Holds the gateway under load while its backend fails in turn, and checks its books."""

import argparse
import itertools
import os
import tempfile
import time
from pathlib import Path

import psutil
import workload
from capacity import drained

from gateway import Backend, Gateway, load, sender, templates

MOODS = [
    {"status": 200, "delay": 0},
    {"status": 503, "delay": 0},
    {"status": 200, "delay": 2},
    {"status": 429, "delay": 0, "retry_after": 2},
]
SECONDS_A_MOOD = 30


def soak(minutes, rate):
    requests, sent, arrived = templates("7.5", False), 0, 0
    with (
        tempfile.TemporaryDirectory() as folder,
        Backend("grpc") as sink,
        Gateway(Path(folder), sink, gateway={"root_wait": 2}) as gateway,
    ):
        send, start = sender("grpc", gateway.grpc, gateway.http), time.monotonic()
        for mood in itertools.islice(itertools.cycle(MOODS), minutes * 60 // SECONDS_A_MOOD):
            vars(sink).update(mood)
            sent += load(send, requests, rate, SECONDS_A_MOOD, False)
            for _ in range(len(sink.requests["traces"])):
                groups = sink.requests["traces"].pop(0).resource_spans
                arrived += sum(len(scope.spans) for group in groups for scope in group.scope_spans)
            megabytes = psutil.Process(gateway.process.pid).memory_info().rss / 2**20
            print(
                f"{(time.monotonic() - start) / 60:5.1f} min {megabytes:5.0f} MB  {mood}",
                flush=True,
            )
        vars(sink).update(MOODS[0])
        dropped = drained(gateway)
        time.sleep(2)  # the last spans may be between the sampler and the outbox
        arrived += len(sink.spans)
    print(f"sent {sent:,}; arrived {arrived:,}; sampled out {dropped:,}")
    assert sent == arrived + dropped


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--rate", type=int, default=1000, help="spans a second")
    options = parser.parse_args()
    os.environ["TRACEKEEP_KEY"] = workload.KEY
    soak(options.minutes, options.rate)
