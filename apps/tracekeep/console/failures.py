"""The failure panel."""

import time
from collections import Counter, defaultdict
from typing import Final

from flask import Blueprint, abort, render_template

from tracekeep.analysis.coverage import missing_class
from tracekeep.analysis.summary import Outcome
from tracekeep.console import charts
from tracekeep.console.context import search, store, text_arguments
from tracekeep.conventions.enums import FailureType
from tracekeep.store.trace_rows import HOUR, LATEST_TIME

# In hours.
WINDOWS: Final = {"24h": 24, "7d": 7 * 24, "30d": 30 * 24, "all": None}

_STEPS: Final = (1, 2, 3, 6, 12, 24, 48, 168)
_MOST_BARS: Final = 60
_KINDS_SHOWN: Final = 30
_RUNS_SHOWN: Final = 20

blueprint: Final = Blueprint("failures", __name__)


@blueprint.get("/failures")
def panel() -> str:
    given = text_arguments("window", "environment")
    window, environment = given.pop("window", "all"), given.get("environment")
    if window not in WINDOWS:
        abort(400, f"The window must be one of {', '.join(WINDOWS)}.")
    first, last = _hours_of(WINDOWS[window])
    hours = last - first + 1
    step = next(
        (s for s in _STEPS if hours <= s * _MOST_BARS), 168 * -(-hours // (168 * _MOST_BARS))
    )
    totals = search().totals(first, last, step, environment, _KINDS_SHOWN)

    failed: dict[int, dict[str, float]] = defaultdict(dict)
    runs: dict[int, tuple[float, int]] = {}
    seen: Counter[bool] = Counter()
    for row in totals.by_period:
        seen[bool(row.failure_type)] += int(row.seen)
        if row.failure_type:
            failed[row.period][row.failure_type] = row.weight
        else:
            runs[row.period] = (row.weight, int(row.routine))
    periods = range(first - first % step, last + 1, step)
    rates = [_rate(sum(failed[p].values()), *runs.get(p, (0, 0))) for p in periods]
    failures = sum(weight for by_type in failed.values() for weight in by_type.values())
    volume, routine = (sum(each[n] for each in runs.values()) for n in (0, 1))
    rate = _rate(failures, volume, routine)
    recent = {**given, "outcome": Outcome.FAILED.value}
    return render_template(
        "failures.html",
        windows=WINDOWS,
        window=window,
        environment=environment,
        environments=search().environments(),
        stored=seen[False],
        failures=failures,
        volume=None if rate is None else volume,
        rate=rate,
        step=step,
        types=[each for each in FailureType if any(each in row for row in failed.values())],
        counts=charts.stacked(periods, [failed[p] for p in periods], list(FailureType)),
        rates=charts.line(periods, rates),
        kinds=totals.by_kind,
        recent=search().newest(recent, _RUNS_SHOWN, since=min(max(0, first * HOUR), LATEST_TIME)),
    )


def _hours_of(window: int | None) -> tuple[int, int]:
    now = time.time_ns() // HOUR
    if window:
        return now - window + 1, now
    first, last = search().extent() or (now, now)
    return max(0, min(first, last - 11)), last


def _rate(failures: float, runs: float, routine: float) -> float | None:
    """None where no routine run was kept, as the others alone say nothing of the whole."""
    sampling = store().database.config.sampling
    if runs < 0.5 or missing_class(sampling, has_only_keeps=not routine):
        return None
    return min(1.0, failures / runs)
