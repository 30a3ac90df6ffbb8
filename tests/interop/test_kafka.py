"""Two gateways behind a real Kafka broker, from the files in collector-config/kafka."""

import itertools
import random
from collections import Counter
from contextlib import ExitStack

import pytest

from interop.setups import Ports, Served, kafka, post
from support.backend import Backend, attributes_of, eventually
from support.core import CANARY, CHAT, ORIGIN, root, span, tool
from support.programs import collector
from tracekeep.processors.model import LogRecord, Origin

pytestmark = [pytest.mark.interop, pytest.mark.timeout(400)]

TOOLS = Origin({"service.name": "tools"}, "app")
TRACES = range(1, 201)
FAILED = set(TRACES[::5])


def waves():
    """Each trace has one span in each wave. Only the second shows a failure."""
    prompt = CHAT | {"gen_ai.prompt": CANARY}
    # One span is larger than the records that Kafka takes by default.
    yield [
        span(prompt | ({"gen_ai.prompt": "x" * 2**21} if n == 1 else {}), trace=n) for n in TRACES
    ]
    yield [span(tool("lookup"), trace=n, origin=TOOLS, status=2 * (n in FAILED)) for n in TRACES]
    yield [span(prompt, trace=n) for n in TRACES]
    yield [root(trace=n) for n in TRACES]


def test_every_kept_trace_is_whole_and_from_one_gateway(tmp_path):
    front, probes = Ports(), itertools.count(10_000)
    workers = [Ports({9092: front[9092]}) for _ in range(2)]
    configs = [ports.moved("kafka/tracekeep.yaml").replace("5%", "25%") for ports in workers]
    gateways = [Served(config, tmp_path) for config in configs]
    sent = 0

    def send(spans):
        nonlocal sent
        sent += len(spans)
        post(front[4318], *spans)

    def have_all():
        return sum(gateway.received() for gateway in gateways) >= sent

    def both_have_partitions():
        before = [gateway.received() for gateway in gateways]
        send([root({}, trace=next(probes)) for _ in range(16)])
        eventually(have_all, 120)
        return all(gateway.received() > n for gateway, n in zip(gateways, before, strict=True))

    with ExitStack() as stack:
        backends = [stack.enter_context(Backend("grpc", ports[5317])) for ports in workers]
        stack.enter_context(kafka(tmp_path, front[9092]))
        stack.enter_context(collector(front.moved("kafka/front.yaml"), tmp_path, [front[4318]]))
        # These make the topics.
        send([root({}, trace=next(probes))])
        post(front[4318], LogRecord(ORIGIN, 1, 1, CANARY, {}), signal="logs")
        eventually(lambda: len(list((tmp_path / "kafka").glob("tracekeep-*-0"))) == 2, 60)
        # The first span finds no gateway, and must wait in Kafka for one.
        for number, ports in enumerate(workers):  # They open no port of their own.
            folder = tmp_path / f"worker-{number}"
            folder.mkdir()
            stack.enter_context(collector(ports.moved("kafka/worker.yaml"), folder, [front[9092]]))
        eventually(
            lambda: any(
                "connection refused" in log.read_text() for log in tmp_path.glob("worker-*/*.log")
            ),
            60,
        )
        for gateway in gateways:
            stack.enter_context(gateway.running())
        eventually(both_have_partitions, 120)
        for wave in waves():
            random.Random(sent).shuffle(wave)
            for start in range(0, len(wave), 25):
                send(wave[start : start + 25])
            eventually(have_all, 120)
        eventually(lambda: any(backend.logs for backend in backends), 60)

    kept = [
        [s for s in backend.spans if int.from_bytes(s.trace_id) in TRACES] for backend in backends
    ]
    first, second = (Counter(int.from_bytes(s.trace_id) for s in spans) for spans in kept)
    assert not first.keys() & second.keys()
    assert set((first + second).values()) == {4}
    assert first.keys() & FAILED
    assert second.keys() & FAILED
    assert first.keys() | second.keys() >= FAILED
    assert 20 < len(first + second) - len(FAILED) < 60  # a quarter of 160
    assert not any("tracekeep.sampling.partial" in attributes_of(s) for s in kept[0] + kept[1])
    assert not any(b"CANARY" in backend.raw for backend in backends)
