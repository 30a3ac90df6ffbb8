"""OpenLLMetry copies association properties, which name users, from its spans to its metrics."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Final

_PREFIX: Final = "traceloop.association.properties."


def guard_metrics(redact: Callable[[dict[str, Any]], Mapping[str, Any]]) -> None:
    """Redacts those labels as on a span. All others are the application's own, and stay."""
    if "traceloop.sdk" not in sys.modules:
        return
    from opentelemetry.sdk.metrics._internal.measurement_consumer import (
        SynchronousMeasurementConsumer as Consumer,
    )

    consume = inspect.unwrap(Consumer.consume_measurement)  # past an earlier guard

    @wraps(consume)
    def consume_redacted(self: Any, measurement: Any) -> None:
        labels = dict(measurement.attributes or {})
        if copied := {key: labels.pop(key) for key in list(labels) if str(key).startswith(_PREFIX)}:
            measurement = dataclasses.replace(measurement, attributes={**labels, **redact(copied)})
        consume(self, measurement)

    Consumer.consume_measurement = consume_redacted  # type: ignore[method-assign]
