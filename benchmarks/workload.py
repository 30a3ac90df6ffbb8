"""Agent traces for the benchmarks: eight spans each, 3% of them must-keep."""

import json
import random
import time

from tracekeep.processors.model import Origin, Span

SPANS_A_TRACE = 8
FAILING_SHARE = 0.03
MARKER = b"MARKMARK"
KEY = "a-key-for-benchmarks-0123456789abcdef"

_TEXT = """
the of and to in is that for it with as was on be by at this have from or one had not but what all
were when we there can an your which their said if do will each about how up out them then many
some so these would other into has more two like him see time could no make than first been its
account budget campaign spend weekly report status update customer order refund result search,
"quoted", 42 3.5% $1,284.50 (see above). don't
"""
_WORDS = _TEXT.split(" ")


def prose(rng, size):
    text = " ".join(rng.choices(_WORDS, k=size // 3 + 1))
    return text[:size]


def _message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def chat(rng, size, messages=3):
    share = size * 4 // 5 // messages
    roles = ["system", *(["assistant", "user"] * messages)[1 - messages :]]
    answer = _message("assistant", prose(rng, size // 5)) | {"finish_reason": "stop"}
    return "chat gpt-4o-mini", {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.response.model": "gpt-4o-mini-2024-07-18",
        "gen_ai.response.id": f"chatcmpl-{rng.getrandbits(80):020x}",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": rng.randrange(200, 4000),
        "gen_ai.usage.output_tokens": rng.randrange(20, 600),
        "gen_ai.input.messages": json.dumps([_message(role, prose(rng, share)) for role in roles]),
        "gen_ai.output.messages": json.dumps([answer]),
    }


def tool(rng, size):
    name = rng.choice(["search_docs", "get_account_metrics", "list_orders"])
    return f"execute_tool {name}", {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": f"call_{rng.getrandbits(80):020x}",
        "gen_ai.tool.call.arguments": json.dumps({"query": prose(rng, size // 10)}),
        "gen_ai.tool.call.result": json.dumps({"text": prose(rng, size * 9 // 10)}),
    }


def agent(rng, size):
    return "invoke_agent support", {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "support",
        "gen_ai.conversation.id": f"session-{rng.getrandbits(32):08x}",
        "gen_ai.input.messages": json.dumps([_message("user", prose(rng, size // 2))]),
        "gen_ai.output.messages": json.dumps([_message("assistant", prose(rng, size // 2))]),
    }


def traces(count, content_bytes, failing_share=FAILING_SHARE, messages=3):
    """Each is its root, its seven children, and the index of the child that fails, or None."""
    rng = random.Random(1)
    failing = set(rng.sample(range(count), round(count * failing_share)))
    for number in range(count):
        children = [
            tool(rng, content_bytes) if index % 2 else chat(rng, content_bytes, messages)
            for index in range(SPANS_A_TRACE - 1)
        ]
        yield agent(rng, content_bytes), children, 5 if number in failing else None


def spans(runs):
    """As a gateway would get them. Every trace id holds `MARKER`, for a sender to replace."""
    rng, origin = random.Random(2), Origin({"service.name": "shop"}, "app")
    for number, (root, children, failing) in enumerate(runs):
        trace_id, root_id = rng.randbytes(4) + MARKER + number.to_bytes(4), rng.randbytes(8)
        now = time.time_ns()
        for index, (name, attributes) in enumerate(children):
            child = Span(
                origin, trace_id, rng.randbytes(8), root_id, name, now, now + 1, attributes
            )
            child.status, child.flags = 2 * (index == failing), 0x101
            yield child
        yield Span(origin, trace_id, root_id, b"", root[0], now, now + 2, root[1], flags=0x101)
