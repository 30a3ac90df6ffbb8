"""Exact counts over all traffic, dropped traces included, and the pipeline's own health."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from typing import Final, NamedTuple

from tracekeep.processors.classify.facts import Usage
from tracekeep.processors.classify.usage import Metered
from tracekeep.processors.prices import estimate_cost, price_band
from tracekeep.processors.threads import new_reentrant_lock

MAX_MODEL_LABELS: Final = 100
_MAX_USAGE_GROUPS: Final = 10_000

_PriceGroup = tuple[str | None, str | None, int]  # model, provider, price band


class Metric(NamedTuple):
    unit: str
    labels: tuple[str, ...]
    description: str
    is_gauge: bool = False


METRICS: Final = {
    "tracekeep.traces": Metric("{trace}", ("rule", "kept"), "Traces, by the rule that decided."),
    "tracekeep.failures": Metric("{trace}", ("type",), "Failed traces, by their first failure."),
    "tracekeep.tokens": Metric("{token}", ("model", "type"), "Tokens, each counted once."),
    "tracekeep.cost": Metric("{USD}", ("model",), "Estimated cost of the priced tokens."),
    "tracekeep.unpriced_tokens": Metric("{token}", ("model",), "Tokens of models with no price."),
    "tracekeep.spans.received": Metric("{span}", (), "Spans that came in."),
    "tracekeep.spans.sampled_out": Metric("{span}", (), "Spans that a verdict dropped."),
    "tracekeep.spans.late": Metric("{span}", (), "Spans that came after their trace's verdict."),
    "tracekeep.spans.shrunk": Metric("{span}", (), "Spans redacted early to save memory."),
    "tracekeep.early_verdicts": Metric("{trace}", (), "Traces decided early to save memory."),
    "tracekeep.exported": Metric("{record}", ("destination", "signal"), "Records delivered."),
    "tracekeep.lost": Metric(
        "{record}", ("destination", "signal", "cause", "must_keep"), "Records given up, by cause."
    ),
    "tracekeep.held": Metric("By", (), "Memory held by traces that are in progress.", True),
    "tracekeep.queued": Metric("By", ("destination", "signal"), "Waiting for delivery.", True),
}

Sample = tuple[str, tuple[str, ...], float]


class Totals:
    """The sampler's thread writes the plain fields; `add` and `samples` suit any thread."""

    def __init__(self) -> None:
        self.received = self.sampled_out = self.late = self.shrunk = self.early_verdicts = 0
        self.traces: Counter[tuple[str, bool]] = Counter()
        self.failures: Counter[str] = Counter()
        self.gauges: dict[tuple[str, tuple[str, ...]], Callable[[], float]] = {}
        self.safe_label: Callable[[str], str] = lambda _: "other"
        self._lock = new_reentrant_lock()
        self._counts: dict[tuple[str, tuple[str, ...]], float] = {}
        self._models: dict[str | None, str] = {None: "unknown"}
        # Pricing waits for a reader, so a process without one never loads the price list.
        self._usage: dict[_PriceGroup, Usage] = {}
        self._priced: dict[_PriceGroup, Usage] = {}

    def add(self, name: str, labels: tuple[str, ...], amount: float) -> None:
        with self._lock:
            self._counts[name, labels] = self._counts.get((name, labels), 0) + amount

    def lost(self, destination: str, signal: str, cause: str, must_keep: bool, count: int) -> None:
        self.add("tracekeep.lost", (destination, signal, cause, str(must_keep).lower()), count)

    def add_usage(self, counted: Iterable[tuple[Metered, Usage]]) -> None:
        for span, usage in counted:
            profile, cost = span.profile, usage.cost
            band = price_band(usage.input) if cost is None else -1
            group = (profile.model, profile.provider, band)
            total = self._usage.get(group)
            if total is None:
                if len(self._usage) >= _MAX_USAGE_GROUPS:
                    group = ("other", None, min(band, 0))
                total = self._usage.setdefault(group, Usage(0, 0))
            total.input += usage.input
            total.output += usage.output
            if usage.cache_read or usage.cache_write:
                total.cache_read += usage.cache_read
                total.cache_write += usage.cache_write
            if cost is not None:
                total.cost = (total.cost or 0) + cost

    def samples(self, *, with_cost: bool = True) -> Iterator[Sample]:
        if with_cost:
            self._price()
        tokens: Counter[tuple[str, str]] = Counter()
        for (model, _, _), usage in self._usage.copy().items():
            tokens[self._model_label(model), "input"] += usage.input
            tokens[self._model_label(model), "output"] += usage.output
        for model_and_type, count in tokens.items():
            yield "tracekeep.tokens", model_and_type, count
        for (rule, kept), traces in self.traces.copy().items():
            yield "tracekeep.traces", (rule, str(kept).lower()), traces
        for failure_type, traces in self.failures.copy().items():
            yield "tracekeep.failures", (str(failure_type),), traces
        yield "tracekeep.spans.received", (), self.received
        yield "tracekeep.spans.sampled_out", (), self.sampled_out
        yield "tracekeep.spans.late", (), self.late
        yield "tracekeep.spans.shrunk", (), self.shrunk
        yield "tracekeep.early_verdicts", (), self.early_verdicts
        for (name, labels), amount in self._counts.copy().items():
            yield name, labels, amount
        for (name, labels), read in self.gauges.copy().items():
            yield name, labels, read()

    def value(self, name: str, **labels: str) -> float:
        """The sum of a metric's samples that have these labels."""
        return sum(
            amount
            for found, values, amount in self.samples(
                with_cost=name in ("tracekeep.cost", "tracekeep.unpriced_tokens")
            )
            if found == name
            and labels.items() <= dict(zip(METRICS[name].labels, values, strict=True)).items()
        )

    def _price(self) -> None:
        """Prices what was added since the last time, at today's rates."""
        with self._lock:
            fresh = []
            for group, total in self._usage.copy().items():
                now, before = copy(total), self._priced.get(group, Usage(0, 0))
                self._priced[group] = now
                if now != before:
                    read, written = (
                        now.cache_read - before.cache_read,
                        now.cache_write - before.cache_write,
                    )
                    added = Usage(
                        now.input - before.input, now.output - before.output, read, written
                    )
                    added.cost = now.cost and now.cost - (before.cost or 0)
                    fresh.append((group, added))
        for (model, provider, band), usage in fresh:
            label, cost = self._model_label(model), estimate_cost(model, provider, usage, band)
            if cost is None:
                self.add("tracekeep.unpriced_tokens", (label,), usage.input + usage.output)
            else:
                self.add("tracekeep.cost", (label,), cost)

    def _model_label(self, model: str | None) -> str:
        if (
            model is not None
            and model not in self._models
            and len(self._models) <= MAX_MODEL_LABELS
        ):
            self._models[model] = self.safe_label(model)
        return self._models.get(model, "other")
