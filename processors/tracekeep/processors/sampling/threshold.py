"""Consistent probability sampling, as OpenTelemetry's `ot=th:...;rv:...` tracestate encodes it.

A trace has 56 bits of randomness, and is kept when they reach the threshold.
"""

import math
import re
from functools import lru_cache
from hashlib import sha256
from typing import Final

NEVER: Final = 2**56

_ENTRY: Final = re.compile(r"(?:^|,)\s*ot=([^,]*)")
_THRESHOLD: Final = re.compile(r"(?:^|;)th:([0-9a-f]{1,14})\s*(?:;|$)")
_RANDOMNESS: Final = re.compile(r"(?:^|;)rv:([0-9a-f]{14})\s*(?:;|$)")


@lru_cache(maxsize=1024)
def threshold_for(rate: float) -> int:
    """Rounded to four significant hex digits, which the specification recommends."""
    if rate <= 0:
        return NEVER
    leading_fs = -math.frexp(rate)[1] // 4 if rate < 1 else 0
    step = 16 ** max(0, 10 - leading_fs)
    return min(NEVER - 1, round((NEVER - rate * NEVER) / step) * step)


def weight(threshold: int) -> float:
    """How many traces one that was kept at this threshold stands for."""
    return NEVER / (NEVER - threshold)


def hashed_randomness(identity: bytes) -> int:
    """Unkeyed, so that all hosts agree. Ids themselves are often not random in their low bits."""
    return int.from_bytes(sha256(identity).digest()[:7])


def upstream(trace_state: str, trace_id: bytes) -> tuple[int | None, int | None]:
    """The threshold and the randomness that an earlier sampler left, where they can be trusted."""
    entry = _ENTRY.search(trace_state)
    if entry is None:
        return None, None
    th, rv = _THRESHOLD.search(entry[1]), _RANDOMNESS.search(entry[1])
    explicit = int(rv[1], 16) if rv else None
    if th is None:
        return None, explicit
    threshold = int(th[1].ljust(14, "0"), 16)
    randomness = int.from_bytes(trace_id[-7:]) if explicit is None else explicit
    return (threshold, randomness) if randomness >= threshold else (None, explicit)


@lru_cache(maxsize=1024)
def _threshold_field(threshold: int) -> str:
    return "th:" + (f"{threshold:014x}".rstrip("0") or "0")


def stamped(trace_state: str, trace_id: bytes, threshold: int, randomness: int) -> str:
    """The tracestate with our threshold, never a looser one than it had. Other entries stay."""
    if not trace_state and randomness != int.from_bytes(trace_id[-7:]):
        return f"ot={_threshold_field(threshold)};rv:{randomness:014x}"
    fields: list[str] = []
    others: list[str] = []
    for entry in trace_state.split(","):
        if entry.startswith("ot="):
            fields = [field for field in entry[3:].split(";") if not field.startswith("th:")]
        elif entry:
            others.append(entry)
    earlier_threshold, earlier_randomness = upstream(trace_state, trace_id)
    if earlier_randomness is None:
        fields = [field for field in fields if not field.startswith("rv:")]
        if randomness != int.from_bytes(trace_id[-7:]):
            fields.insert(0, f"rv:{randomness:014x}")
    ours = _threshold_field(max(threshold, earlier_threshold or 0))
    for field in fields:
        if len(ours) + len(field) < 256:
            ours += f";{field}"
    return ",".join([f"ot={ours}", *others[:31]])
