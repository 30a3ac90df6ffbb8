"""Simulated agent traffic whose truth is known, as raw spans."""

import json
import random
from dataclasses import dataclass

from tracekeep.processors.model import Event, Origin, Span

ORIGINS = [
    Origin({"service.name": "support-agent", "deployment.environment.name": name}, "app")
    for name in ("production", "production", "production", "staging")
]
SCENARIOS = ("diagnose_account", "explain_invoice", "track_order", "change_plan")
MODELS = ("gpt-4o-mini", "gpt-4o-mini", "claude-haiku-4-5")
TOOLS = ("get_account", "query_metrics", "search_docs", "get_invoice")
ERRORS = ("TimeoutError",) * 4 + ("PermissionError", "RateLimitError", "NotFoundError")


@dataclass
class Truth:
    failed: bool
    seconds: float
    input_tokens: int
    output_tokens: int
    score: float
    version: str
    scenario: str


def play(rng, start, *, failure_rate=0.03, session=None, version=None, scenario=None, turns=3):
    """One run: a root, `turns` model calls that each ask for a tool, and an answer."""
    version, scenario = version or rng.choice(("v7", "v8")), scenario or rng.choice(SCENARIOS)
    trace_id, root_id, origin = rng.randbytes(16), rng.randbytes(8), rng.choice(ORIGINS)
    model, failed = rng.choice(MODELS), rng.random() < failure_rate
    shared = {"session.id": session} if session else {}
    spans, now = [], start

    def step(name, seconds, attributes, **fields):
        nonlocal now
        began, now = now, now + int(seconds * 1e9)
        ids = (trace_id, rng.randbytes(8), root_id)
        spans.append(Span(origin, *ids, name, began, now, attributes | shared, **fields))

    tokens_in = tokens_out = 0
    error = rng.choice(ERRORS) if failed else None
    history = [{"role": "user", "parts": [{"type": "text", "content": f"CANARY {rng.random()}"}]}]
    for turn in range(turns + 1):
        used = (int(rng.lognormvariate(6.5, 0.5)), int(rng.lognormvariate(4.5, 0.6)) + 1)
        tokens_in, tokens_out = tokens_in + used[0], tokens_out + used[1]
        chat = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": model,
            "gen_ai.usage.input_tokens": used[0],
            "gen_ai.usage.output_tokens": used[1],
            "gen_ai.input.messages": json.dumps(history[:1] + history[1:][-2:]),
        }
        if turn == turns and error == "RateLimitError":
            chat["gen_ai.response.finish_reasons"] = ("length",)
        step(f"chat {model}", rng.lognormvariate(-0.3, 0.5), chat)
        if turn == turns:
            break
        tool, call_id = TOOLS[turn % len(TOOLS)], f"call_{rng.getrandbits(40):x}"
        call = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": f"CANARY {rng.random()}",
            "gen_ai.tool.call.result": f"CANARY {rng.random()}",
        }
        fields = {}
        if turn == turns - 1 and error not in (None, "RateLimitError"):
            fields = {"status": 2, "events": [Event("exception", now, {"exception.type": error})]}
        step(f"execute_tool {tool}", rng.lognormvariate(-1.8, 0.7), call, **fields)
        result = {"type": "tool_call_response", "id": call_id, "response": "CANARY"}
        history.append({"role": "tool", "parts": [result]})
    score = rng.betavariate(2, 4) if failed else rng.betavariate(8, 2)
    root = {
        "gen_ai.operation.name": "invoke_agent",
        "tracekeep.scenario": scenario,
        "tracekeep.version.prompt": version,
        # The root repeats its children's tokens, as several libraries' roots do.
        "gen_ai.usage.input_tokens": tokens_in,
        "gen_ai.usage.output_tokens": tokens_out,
        "gen_ai.evaluation.name": "helpfulness",
        "gen_ai.evaluation.score.value": score,
        **shared,
    }
    spans.append(Span(origin, trace_id, root_id, b"", f"invoke_agent {scenario}", start, now, root))
    return spans, Truth(
        failed, (now - start) / 1e9, tokens_in, tokens_out, score, version, scenario
    )


def traffic(count, seed=0, start=1_800_000_000, seconds=3600, **options):
    """The spans of `count` runs, and each run's truth."""
    rng = random.Random(seed)
    runs = [play(rng, int((start + seconds * n / count) * 1e9), **options) for n in range(count)]
    return [span for spans, _ in runs for span in spans], [truth for _, truth in runs]
