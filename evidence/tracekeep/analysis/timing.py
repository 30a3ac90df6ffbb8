"""Where a run's wall time went. Durations of steps that overlap are never added up."""

from collections.abc import Iterable
from typing import Final

from tracekeep.analysis.run import Run
from tracekeep.analysis.steps import Step

Interval = tuple[int, int]

# Steps that follow one another can seem to overlap by this much, as clocks are coarse.
CLOCK_SLACK: Final = 1_000_000


def covered(intervals: Iterable[Interval]) -> int:
    """The length of their union."""
    total = reached = 0
    for start, end in sorted(intervals):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def critical_path(run: Run) -> dict[bytes, list[Interval]]:
    """By span id, the times at which the run waited on that step itself.

    Works back from the end: a step waited on the child that ended last, before that on the child
    that ended last before that one began, and so on.
    """
    # A child can outlast its parent, as a streamed answer does.
    reach = {step.span_id: min(step.end, run.end) for step in run.steps}
    children: dict[bytes, list[Step]] = {}
    for step in reversed(run.steps):
        if step.start <= run.end:
            parent = run.parent.get(step.span_id)
            children.setdefault(parent.span_id if parent else b"", []).append(step)
            if parent:
                reach[parent.span_id] = max(reach[parent.span_id], reach[step.span_id])

    path: dict[bytes, list[Interval]] = {}
    stack = [(b"", run.start, run.end)]
    while stack:
        span_id, floor, cursor = stack.pop()
        own = path[span_id] = []
        below = sorted(children.get(span_id, ()), key=lambda s: (-reach[s.span_id], s.start))
        for place, child in enumerate(below):
            start, end = max(child.start, floor), min(reach[child.span_id], cursor)
            overlap = reach[child.span_id] - cursor
            if start < end and (place == 0 or overlap <= min(CLOCK_SLACK, end - start)):
                if end < cursor:
                    own.append((end, cursor))
                stack.append((child.span_id, start, end))
                cursor = start
        if floor < cursor:
            own.append((floor, cursor))
        own.reverse()
    del path[b""]
    return path
