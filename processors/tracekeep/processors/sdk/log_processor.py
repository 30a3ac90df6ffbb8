"""The log record processor."""

from typing import Any

from opentelemetry.metrics import MeterProvider

from tracekeep.processors.config import ConfigSource, load_config
from tracekeep.processors.delivery.destinations import Destinations, Route
from tracekeep.processors.keys import process_key
from tracekeep.processors.model import SEVERITY_ERROR
from tracekeep.processors.sdk import metrics
from tracekeep.processors.sdk.lifecycle import deadline_in, restart_after_fork, routes_for
from tracekeep.processors.sdk.logs import LogRedactor, readable, sdk
from tracekeep.processors.totals import Totals


class TracekeepLogProcessor(sdk.LogRecordProcessor):
    """Redacts log records and exports them, to where `TracekeepProcessor` would send spans.

    Logs are not sampled. A record that reports a failure or a write keeps its trace.
    """

    def __init__(
        self,
        exporter: Any = None,
        config: ConfigSource = None,
        *,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        self.config = load_config(config)
        self._redact = LogRedactor(self.config, process_key(self.config))
        self._meter_provider = meter_provider
        self._is_shut_down = False
        self._start(routes_for(exporter, readable, self.config, "logs"))
        restart_after_fork(self._restart, self.force_flush)

    def on_emit(self, log_record: sdk.ReadWriteLogRecord) -> None:
        record = None if self._is_shut_down else self._redact(log_record)
        if record is None:
            self.totals.lost(
                "", "logs", "shutdown" if self._is_shut_down else "unreadable", False, 1
            )
        else:
            self._destinations.put([record], must_keep=record.severity >= SEVERITY_ERROR)

    def force_flush(self, timeout_millis: float = 30000) -> bool:
        return self._is_shut_down or self._destinations.flush(deadline_in(timeout_millis))

    def shutdown(self, timeout_millis: float = 30000, **_: Any) -> None:
        if not self._is_shut_down:
            self._is_shut_down = True
            self._destinations.close(deadline_in(timeout_millis))

    def _start(self, routes: list[Route]) -> None:
        self.totals = Totals()
        self._destinations = Destinations("logs", self.config.memory.queue, self.totals)
        for route in routes:
            self._destinations.add(route)
        metrics.publish(self.totals, self._meter_provider)

    def _restart(self) -> None:
        if not self._is_shut_down:
            self._destinations.abandon()
            metrics.withdraw(self.totals)
            self._start(self._destinations.routes)
