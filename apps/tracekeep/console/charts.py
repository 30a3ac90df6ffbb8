"""The geometry of the panel's charts, in percent of their box. Templates draw it as SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from tracekeep.analysis.wording import percent, whole


class Mark(NamedTuple):
    """A bar's rectangle, or a point with no width or height."""

    x: float
    y: float
    width: float
    height: float
    series: str
    title: str


class Chart(NamedTuple):
    marks: list[Mark]
    # A line is broken where a period has no figure.
    joins: list[tuple[Mark, Mark]]
    # From the top down, and from left to right.
    levels: list[str]
    times: list[str]


def stacked(periods: range, values: Sequence[Mapping[str, float]], order: Sequence[str]) -> Chart:
    top = 2 * math.ceil(_round_up(max(2, *(sum(each.values()) for each in values)) / 2))
    slot, marks = 100 / len(periods), []
    for place, (period, by_series) in enumerate(zip(periods, values, strict=True)):
        y = 100.0
        for series in filter(by_series.__contains__, order):
            height = 100 * by_series[series] / top
            y -= height
            title = f"{_time(period, periods)}: {whole(by_series[series])} {series}"
            marks.append(Mark((place + 0.12) * slot, y, 0.76 * slot, height, series, title))
    return _chart(marks, [], top, whole, periods)


def line(periods: range, shares: Sequence[float | None]) -> Chart:
    top = min(1.0, 2 * _round_up(max(0.01, *(share or 0 for share in shares)) / 2))
    slot = 100 / len(periods)
    points = {
        place: Mark(
            *((place + 0.5) * slot, 100 - 100 * share / top, 0, 0, ""),
            f"{_time(periods[place], periods)}: {percent(share)}",
        )
        for place, share in enumerate(shares)
        if share is not None
    }
    joins = [(point, points[place + 1]) for place, point in points.items() if place + 1 in points]
    return _chart(list(points.values()), joins, top, percent, periods)


def _chart(
    marks: list[Mark],
    joins: list[tuple[Mark, Mark]],
    top: float,
    shown: Callable[[float], str],
    periods: range,
) -> Chart:
    times = [_time(periods[n], periods) for n in (0, len(periods) // 2, -1)]
    return Chart(marks, joins, [shown(top), shown(top / 2), shown(0)], times)


def _round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value))
    return next(
        unit * each for each in (1, 1.5, 2, 3, 4, 5, 6, 8, 10) if unit * each >= value * (1 - 1e-9)
    )


def _time(hour: int, periods: range) -> str:
    form = "%b %d %H:00" if periods.step < 24 else "%b %d" if periods.step < 168 else "%Y-%m-%d"
    return datetime.fromtimestamp(hour * 3600, UTC).strftime(form)
