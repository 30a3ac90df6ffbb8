"""Splices the gateway into the config of an OpenTelemetry Collector."""

from tracekeep.collector.ports import FIRST_PORT
from tracekeep.collector.splicing import Spliced, splice

__all__ = ["FIRST_PORT", "Spliced", "splice"]
