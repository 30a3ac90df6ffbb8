"""The totals in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tracekeep.gateway.engine import Engine
from tracekeep.processors.totals import METRICS


class _Totals(Collector):
    def __init__(self, engine: Engine, reloads: Counter[str]) -> None:
        self._engine = engine
        self._reloads = reloads

    def collect(self) -> Iterator[Metric]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, metric in METRICS.items():
            kind = GaugeMetricFamily if metric.is_gauge else CounterMetricFamily
            spelled = name.replace(".", "_") + ("_bytes" if metric.unit == "By" else "")
            families[name] = kind(spelled, metric.description, labels=metric.labels)
        for name, labels, amount in self._engine.totals.samples():
            families[name].add_metric(labels, amount)
        requests = CounterMetricFamily(
            "tracekeep_requests", "Requests.", labels=("signal", "outcome")
        )
        for signal_and_outcome, count in self._engine.requests.copy().items():
            requests.add_metric(signal_and_outcome, count)
        reloads = CounterMetricFamily(
            "tracekeep_reloads", "Reloads of the config.", labels=("outcome",)
        )
        for outcome in ("applied", "refused"):
            reloads.add_metric((outcome,), self._reloads[outcome])
        yield from (*families.values(), requests, reloads)


def exposition(engine: Engine, reloads: Counter[str]) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Totals(engine, reloads))
    return generate_latest(registry)
