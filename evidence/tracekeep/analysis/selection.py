"""Which runs a command is about, and how they are grouped."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Final

from tracekeep.analysis.keys import LABELS
from tracekeep.analysis.summary import Summary
from tracekeep.processors.config.fields import parse_seconds
from tracekeep.processors.errors import TracekeepError

CALL_DIMENSIONS: Final = ("model", "tool")
PERIODS: Final = {"minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
DIMENSIONS: Final = (*LABELS, *CALL_DIMENSIONS, *PERIODS)

_FIRST_MONDAY: Final = 4 * 86400


@dataclass(frozen=True)
class Selection:
    """Times are nanoseconds, and go by a run's start."""

    labels: Mapping[str, str] = field(default_factory=dict)
    since: int | None = None
    until: int | None = None

    def __post_init__(self) -> None:
        for name in self.labels:
            check_label(name)
        if self.since is not None and self.until is not None and self.since >= self.until:
            raise TracekeepError("the period ends before it begins")

    def has_time(self, run: Summary) -> bool:
        return (self.since is None or run.start >= self.since) and (
            self.until is None or run.start < self.until
        )

    def has_labels(self, run: Summary) -> bool:
        return self.labels.items() <= run.labels.items()


def check_label(name: str) -> None:
    if name not in LABELS:
        raise TracekeepError(f"'{name}' is not a label of a run; use {', '.join(LABELS)}")


def trace_prefix(given: str) -> str:
    if not re.fullmatch("[0-9a-fA-F]{4,32}", given):
        raise TracekeepError("a trace id has 32 hex digits; its first four or more will do")
    return given.lower()


def parse_time(text: str) -> int:
    """A date, an ISO time (UTC unless it says otherwise), or how long ago, as in `24h`."""
    try:
        moment = datetime.fromisoformat(text)
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        try:
            seconds = time.time() - parse_seconds(text)
        except ValueError:
            raise TracekeepError(
                f"{text!r} is not a time; write 24h, 7d, 2027-01-31 or 2027-01-31T08:00"
            ) from None
    return round(min(max(seconds, 0), 2**33) * 1e6) * 1000


@lru_cache(maxsize=4096)
def iso_time(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def reader_of(dimension: str) -> Callable[[Summary], str | None]:
    """For a label or a period. Periods are in UTC, and weeks begin on Monday."""
    if dimension in LABELS:
        return lambda run: run.labels.get(dimension)
    if dimension not in PERIODS:
        raise TracekeepError(f"cannot group by '{dimension}'; use {', '.join(DIMENSIONS)}")
    length = PERIODS[dimension]

    def period(run: Summary) -> str:
        seconds = run.start // 10**9
        return iso_time(seconds - (seconds - _FIRST_MONDAY) % length)

    return period
