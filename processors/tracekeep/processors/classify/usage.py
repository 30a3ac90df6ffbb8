"""Reads token counts, and counts each once in a trace whose spans repeat them."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Final, Protocol, TypeVar

from tracekeep.processors.classify.facts import MODEL_CALLS, Profile, Usage
from tracekeep.processors.redaction.digest import parsed

_MAX_COUNT: Final = 10**12


def count(value: Any) -> int:
    """A token count, or 0 for anything that cannot be one."""
    if isinstance(value, str):
        value = int(value) if value.isdecimal() and len(value) < 13 else 0
    return int(value) if isinstance(value, int | float) and 0 <= value < _MAX_COUNT else 0


def usage_in_json(value: Any) -> Usage | None:
    given = parsed(value)
    if not isinstance(given, dict):
        return None
    flat = {str(key): inner for key, inner in given.items()}
    for key, inner in given.items():
        if isinstance(inner, dict):
            flat |= {f"{key}.{name}": number for name, number in inner.items()}

    def first(*names: str) -> int:
        return next((count(flat[name]) for name in names if name in flat), 0)

    def matching(*fragments: str) -> int:
        return max(
            (count(flat[key]) for key in flat if any(f in key for f in fragments)), default=0
        )

    tokens_in = first("input_tokens", "prompt_tokens", "input")
    tokens_out = first("output_tokens", "completion_tokens", "output")
    read, written = matching("cache_read", "cached"), matching("cache_creation", "cache_write")
    # Langfuse takes the parts out of input and output; the total gives that away.
    missing = first("total", "total_tokens") - tokens_in - tokens_out
    if missing > 0:
        reasoning = min(missing, matching("reasoning")) if missing != read + written else 0
        tokens_out += reasoning
        tokens_in += missing - reasoning
    return Usage(tokens_in, tokens_out, read, written) if tokens_in or tokens_out else None


class Metered(Protocol):
    @property
    def span_id(self) -> Hashable: ...
    @property
    def profile(self) -> Profile: ...
    @property
    def usage(self) -> Usage | None: ...


M = TypeVar("M", bound=Metered)


def count_once(spans: Sequence[M], parents: Mapping[Any, Any]) -> list[tuple[M, Usage]]:
    """The tokens that arose at each span.

    `spans` are a trace's model calls and other spans with usage; `parents` maps every span's id to
    its parent's. A span that repeats those below it adds nothing, unless a call below it is silent.
    """
    reported: dict[Any, tuple[M, Usage]] = {}
    for span in spans:
        usage = span.usage
        if usage is not None:
            reported[span.span_id] = (span, usage)
    if len(reported) < 2:
        return list(reported.values())

    is_nested = not reported.keys().isdisjoint(parents.values())
    above = _nearest_above(spans, parents, reported) if is_nested else {}
    repeating = {above[span_id] for span_id in reported} if is_nested else set()
    counted: dict[Any, tuple[M, Usage]] = {}
    by_input: dict[Any, Any] = {}
    for span_id, (span, usage) in reported.items():
        if span_id not in repeating:
            same_call, response = span_id, usage.response_id
            if response:  # two reports of one call may disagree on either count, but not on both
                same_call = by_input.setdefault((response, usage.input), (response, usage.output))
            if same_call not in counted or usage.input > counted[same_call][1].input:
                counted[same_call] = (span, usage)
    if 0 < len(by_input) < len(counted):
        _drop_twins_without_ids(counted, parents)
    if not is_nested:
        return list(counted.values())
    silent = {
        above[span.span_id]
        for span in spans
        if span.usage is None and span.profile.kind in MODEL_CALLS
    }
    unexplained = {span_id: reported[span_id] for span_id in silent & repeating - {None}}
    return [*counted.values(), *_remainders(unexplained, reported, above)]


def _drop_twins_without_ids(
    counted: dict[Any, tuple[M, Usage]], parents: Mapping[Any, Any]
) -> None:
    """An instrumentor that records no response id repeats the client's own span as its sibling."""
    unmatched = Counter(
        (parents.get(span.span_id), usage.input, usage.output)
        for span, usage in counted.values()
        if usage.response_id
    )
    for key, (span, usage) in list(counted.items()):
        twin = (parents.get(span.span_id), usage.input, usage.output)
        if not usage.response_id and unmatched[twin]:
            unmatched[twin] -= 1
            del counted[key]


def _nearest_above(
    spans: Sequence[Metered], parents: Mapping[Any, Any], reported: Mapping[Any, Any]
) -> dict[Any, Any]:
    """Each span's nearest ancestor with usage. Linear, also for deep or circular parentage."""
    above: dict[Any, Any] = {}
    for span in spans:
        path, parent = [span.span_id], parents.get(span.span_id)
        above[span.span_id] = None
        while parent in parents and parent not in reported and parent not in above:
            above[parent] = None
            path.append(parent)
            parent = parents[parent]
        nearest = parent if parent in reported and parent != span.span_id else above.get(parent)
        for span_id in path:
            above[span_id] = nearest
    return above


def _remainders(
    unexplained: Mapping[Any, tuple[M, Usage]],
    reported: Mapping[Any, tuple[M, Usage]],
    above: Mapping[Any, Any],
) -> list[tuple[M, Usage]]:
    if not unexplained:
        return []
    left = {
        span_id: Usage(usage.input, usage.output, usage.cache_read, usage.cache_write)
        for span_id, (_, usage) in unexplained.items()
    }
    for span_id, (_, usage) in reported.items():
        if rest := left.get(above[span_id]):
            rest.input = max(0, rest.input - usage.input)
            rest.output = max(0, rest.output - usage.output)
            rest.cache_read = min(rest.input, max(0, rest.cache_read - usage.cache_read))
            rest.cache_write = 0
    return [(unexplained[i][0], rest) for i, rest in left.items() if rest.input or rest.output]
