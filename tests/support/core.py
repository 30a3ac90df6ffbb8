"""Drives the core with made-up spans and a clock of our own."""

import itertools
import re

from tracekeep.processors.config import load_config
from tracekeep.processors.keys import Key
from tracekeep.processors.model import Event, Origin, Span
from tracekeep.processors.pipeline import Pipeline, gateway_limits
from tracekeep.processors.redaction.digest import Digester

KEY = Key("a-key-for-tests-0123456789abcdefghij")
ORIGIN = Origin({"service.name": "shop"}, "app")
CANARY = "CANARY-7f3a91"
CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o-mini"}
AGENT = {"gen_ai.operation.name": "invoke_agent"}

digest = Digester(KEY).digest
_span_ids = itertools.count(1000)


def tool(name, **more):
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, **more}


def exception(name, message=""):
    return Event("exception", 1, {"exception.type": name, "exception.message": message})


def span(attributes=None, *, trace=1, id=None, parent=1, name="step", seconds=(0, 1), **fields):
    """By default, a child of the span that `root` makes."""
    return Span(
        fields.pop("origin", ORIGIN),
        trace.to_bytes(16),
        (id or next(_span_ids)).to_bytes(8),
        parent.to_bytes(8) if parent else b"",
        name,
        int(seconds[0] * 1e9),
        int(seconds[1] * 1e9),
        dict(attributes or {}),
        **fields,
    )


def root(attributes=AGENT, **fields):
    return span(attributes, id=1, parent=None, **fields)


def weight_of(trace_state):
    """Decoded here, apart from the product's own code."""
    digits = re.search(r"ot=(?:[^,]*;)?th:([0-9a-f]+)", trace_state)[1]
    return 2**56 / (2**56 - int(digits.ljust(14, "0"), 16))


class Run:
    """A pipeline as the gateway and replay use it."""

    def __init__(self, config=None, read=None):
        config = load_config(config or {})
        self.pipeline = Pipeline(config, KEY, gateway_limits(config), read)
        self.sampler, self.totals = self.pipeline.sampler, self.pipeline.totals
        self.now = 0.0
        self.out = []

    def send(self, *spans):
        for each in spans:
            self.pipeline.accept_span(each, self.now)
        return self.wait(0)

    def wait(self, seconds):
        self.now += seconds
        self.sampler.tick(self.now)
        kept = self.pipeline.take()
        self.out += kept.must_keep + kept.routine
        return self

    def close(self):
        self.sampler.close(self.now)
        return self.wait(0).out


def processed(*spans, **config):
    """What comes out; by default at rate 1."""
    return Run({"sampling": {"routine_rate": 1}, **config}).send(*spans).close()
