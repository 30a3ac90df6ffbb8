"""The rate that one gateway, and two, take for a minute from senders that never pause."""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import workload

from gateway import CONTENT_FOR_SIZE, Backend, Gateway, load, peak_megabytes, sender, templates
from support.backend import eventually

UNLIMITED = 10**6


def saturate(gateway, requests, seconds):
    send, sent, deadline = sender("grpc", gateway.grpc, gateway.http), 0, time.monotonic() + seconds
    while time.monotonic() < deadline:
        sent += load(send, requests, UNLIMITED, 0.02, False)
    return sent


def drained(gateway):
    """How many spans it sampled out, once it holds none."""
    for name in ("tracekeep_held_bytes", "tracekeep_queued_bytes"):
        eventually(lambda name=name: gateway.metric(name) == 0, 120)
    assert not gateway.metric("tracekeep_lost_total")
    return int(gateway.metric("tracekeep_spans_sampled_out_total"))


def measure(requests, count, seconds):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sink, pool = stack.enter_context(Backend("grpc")), stack.enter_context(ThreadPoolExecutor())
        gateways = [
            stack.enter_context(Gateway(folder, sink, gateway={"root_wait": 2}))
            for _ in range(count)
        ]
        start = time.monotonic()
        sent = sum(pool.map(lambda gateway: saturate(gateway, requests, seconds), gateways))
        rate = sent / (time.monotonic() - start)
        dropped = sum(map(drained, gateways))
        eventually(lambda: dropped + len(sink.spans) == sent)
        return rate, max(peak_megabytes(gateway.process) for gateway in gateways)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    os.environ["TRACEKEEP_KEY"] = workload.KEY
    for size in CONTENT_FOR_SIZE:
        for count in (1, 2):
            rate, memory = measure(templates(size, False), count, options.seconds)
            print(
                f"{size} KB, {count} gateways: {rate:,.0f} spans/s, {memory:.0f} MB each",
                flush=True,
            )
