"""Senders that keep a gateway busy, and note which must-keep spans it acknowledged."""

import itertools
import threading
import time
from contextlib import contextmanager

import grpc
import urllib3

from support.backend import eventually
from support.core import CANARY, CHAT, root, span
from support.gateway import encoded

_traces = itertools.count(1)


def failing_trace(trace):
    """Two requests: a routine span, and later the failure."""
    return [span({**CHAT, "input.value": CANARY * 20}, trace=trace)], [
        span(CHAT, trace=trace, status=2),
        root(trace=trace),
    ]


@contextmanager
def load(gateway, acknowledged, refused):
    stop = threading.Event()

    def send(spans, over_grpc):
        if over_grpc:
            gateway.call(encoded(*spans))
        elif (status := gateway.post(encoded(*spans)).status) != 200:
            raise ConnectionError(status)

    def run(over_grpc):
        for _ in range(20_000):
            requests = failing_trace(next(_traces))
            try:
                for spans in requests:
                    send([*spans, root(trace=next(_traces))], over_grpc)
                acknowledged.update(each.span_id for spans in requests for each in spans)
            except (grpc.RpcError, urllib3.exceptions.HTTPError, ConnectionError) as error:
                refused.append(error)
                time.sleep(0.02)
            if stop.is_set():
                return

    threads = [threading.Thread(target=run, args=(over_grpc,)) for over_grpc in (True, False)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def assert_all_arrive_and_no_plaintext_is_stored(gateway, backend, acknowledged):
    for file in [*gateway.outbox.iterdir(), gateway.log]:
        assert b"CANARY" not in file.read_bytes()
    backend.status, backend.delay = 200, 0
    with gateway:
        eventually(lambda: acknowledged <= {each.span_id for each in backend.spans})
    assert acknowledged
    assert b"CANARY" not in backend.raw
