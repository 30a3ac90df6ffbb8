"""Numbers and steps in words, the same in the terminal and the console. None reads as missing."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from tracekeep.analysis.story import Line

MISSING: Final = "n/a"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    size = abs(seconds)
    if size < 1:
        return (
            f"{seconds * 1000:.{0 if size >= 0.01 or not size else 2 if size < 0.001 else 1}f} ms"
        )
    for limit, unit, name in ((120, 1, "s"), (7200, 60, "min"), (172800, 3600, "h")):
        if size < limit:
            return f"{seconds / unit:.{2 if size < 10 else 1}f} {name}"
    return f"{seconds / 86400:.1f} d"


def money(dollars: float | None) -> str:
    if dollars is None:
        return MISSING
    size = abs(dollars)
    digits = 2 if size >= 1 or not size else 4 if size >= 0.001 else 6
    return f"{'-' if dollars < 0 else ''}${size:,.{digits}f}"


def whole(number: float | None) -> str:
    return MISSING if number is None else f"{number:,.0f}"


def percent(share: float | None) -> str:
    if share is None:
        return MISSING
    return f"{share:.{1 if abs(share) >= 0.01 or not share else 2 if abs(share) >= 1e-4 else 4}%}"


def score(value: float | None) -> str:
    return MISSING if value is None else f"{value:.3g}" if abs(value) < 1000 else whole(value)


def amount(dimension: str, value: float | None) -> str:
    """Of one of a budget's dimensions."""
    if dimension in ("time", "cost"):
        return (duration if dimension == "time" else money)(value)
    noun = dimension.replace("_", " ")
    return f"{whole(value)} {noun.removesuffix('s') if value == 1 else noun}"


def sentence(message: str) -> str:
    """An error's message. One that begins with an id keeps its case."""
    return f"{message if '-' in message.partition(' ')[0] else message[:1].upper() + message[1:]}."


def state_change(line: "Line") -> str:
    if line.previous_state and line.state and line.previous_state != line.state:
        return f"{line.previous_state} → {line.state}"
    return line.state or ""


def budget_left(line: "Line") -> str:
    left = ((name, each["remaining"]) for name, each in (line.budget or {}).items())
    return ", ".join(amount(name, value) for name, value in left if value is not None)


def remarks(line: "Line") -> Iterator[tuple[str, str]]:
    """What is notable about a step, by sort: failure, write, handoff, finding or note."""
    if failure := line.failure:
        evidence = f" ({failure['evidence']})" if failure["evidence"] else ""
        advice = f"{failure['recoverability']}, next: {failure['next_action']}"
        yield "failure", f"{failure['type']} {failure['reason']}{evidence}; {advice}"
    elif line.outcome not in (None, "ok") and not line.passes_failure_on:
        yield "note", str(line.outcome)
    if write := line.write:
        risk = f", {write['risk']} risk" if write["risk"] != "unknown" else ""
        receipt = "" if write["has_receipt"] else ", no receipt"
        yield "write", f"write {write['outcome']}{risk}{receipt}"
    if handoff := line.handoff:
        yield (
            "handoff",
            f"decided: {handoff['decision']}" if handoff["decision"] else handoff["state"],
        )
    if line.attempt not in (None, "1"):
        yield "note", f"attempt {line.attempt}"
    for name, value in (line.scores or {}).items():
        yield "note", f"{name} {score(value)}"
    if line.is_open:
        yield "note", "never ended"
    if line.is_orphan:
        yield "note", "parent missing"
    for kind in line.findings or ():
        yield "finding", kind
