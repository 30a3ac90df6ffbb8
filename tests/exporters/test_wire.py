"""The gateway's intake, which leaves spans as bytes."""

import gc
import tracemalloc

from support.core import CHAT, Run, root, span, tool
from tracekeep.exporters.framing import Request
from tracekeep.exporters.protobuf import scoped_records, write_requests
from tracekeep.exporters.wire import WireIntake, read_held
from tracekeep.processors.config.root import Writes


class WireRun(Run):
    def __init__(self, config=None):
        super().__init__(config, read_held)
        self._intake = WireIntake(Writes(), self.sampler)

    def send(self, *spans):
        """`@@` stands for a character that was cut in two."""
        body = b"".join(each.body for each in write_requests(spans)).replace(b"@@", b"\xe2\x82")
        for origin, records in scoped_records(Request.FromString(body)):
            assert self._intake.accept(origin, records, 0, len(records), self.now) == 0
        return self.wait(0)


def test_cut_characters_lose_no_span():
    rule = {"name": "tagged", "when": {"attributes": {"tags": "x"}}, "rate": 1}
    run = WireRun({"sampling": {"rules": [rule]}})
    [out] = run.send(root(tool("refund", tags=("a@@",)), name="refund@@")).out
    assert out.attributes["tracekeep.sampling.rule"] == "write"


def test_calls_with_an_empty_response_id_are_not_taken_for_one():
    call = CHAT | {"gen_ai.usage.input_tokens": 100, "gen_ai.response.id": ""}
    run = WireRun().send(span(call), span(call), root())
    run.close()
    assert run.totals.value("tracekeep.tokens") == 200


def test_neither_traces_decided_early_nor_long_keys_stay_in_memory():
    run = WireRun({"sampling": {"routine_rate": 0}, "gateway": {"held": "256KiB"}})
    run.send(root(CHAT))
    tracemalloc.start()
    for trace in range(2, 1002):
        run.send(root(CHAT | {"gen_ai.prompt": "x" * 3400}, trace=trace))
    for trace in range(1002, 1042):
        run.send(root(CHAT | {str(trace) * 25_000: 1}, trace=trace))
    gc.collect()
    live, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert live < 2.5e6
