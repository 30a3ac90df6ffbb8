"""Publishes the totals as OpenTelemetry metrics."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any, Final

from opentelemetry import metrics

from tracekeep.processors.totals import METRICS, Totals

# A meter takes one callback for each name, so the processors of a process share theirs.
_published: Final[dict[metrics.MeterProvider | None, list[Totals]]] = {}


def publish(totals: Totals, provider: metrics.MeterProvider | None) -> None:
    """Without a provider, the global one is used, also if it is set later."""
    if provider not in _published:
        sources = _published[provider] = []
        meter = metrics.get_meter("tracekeep", meter_provider=provider)
        for name, metric in METRICS.items():
            create: Any = (
                meter.create_observable_gauge
                if metric.is_gauge
                else meter.create_observable_counter
            )
            create(name, [partial(_observe, name, sources)], metric.unit, metric.description)
    _published[provider].append(totals)


def withdraw(totals: Totals) -> None:
    for sources in _published.values():
        if totals in sources:
            sources.remove(totals)


def _observe(
    name: str, sources: list[Totals], _options: metrics.CallbackOptions
) -> Iterable[metrics.Observation]:
    sums: dict[tuple[str, ...], float] = defaultdict(int)
    for totals in list(sources):
        for found, labels, amount in totals.samples():
            if found == name:
                sums[labels] += amount
    return [
        metrics.Observation(amount, dict(zip(METRICS[name].labels, labels, strict=True)))
        for labels, amount in sums.items()
    ]
