"""The whole config."""

from pydantic import ByteSize, Field, field_validator

from tracekeep.processors.config.analysis import Console, Findings
from tracekeep.processors.config.evidence import Handoffs, Store, Vault
from tracekeep.processors.config.exporters import Exporter
from tracekeep.processors.config.fields import ListOf, Section, Size
from tracekeep.processors.config.gateway import Gateway
from tracekeep.processors.config.redaction import KeySource, Redaction
from tracekeep.processors.config.sampling import Sampling


class Writes(Section):
    tools: ListOf[str] = []
    """Globs of tool or span names that write, beside the built-in verbs."""
    ignore: ListOf[str] = []
    """Globs of tool names that only sound like writes."""


class Memory(Section):
    held: Size = ByteSize(64 * 2**20)
    """In process: spans that wait for a verdict."""
    queue: Size = ByteSize(32 * 2**20)
    """Redacted records that wait for one destination."""


class Config(Section):
    """Settings for tracekeep's processor, gateway and commands."""

    sampling: Sampling = Field(default_factory=Sampling)
    writes: Writes = Field(default_factory=Writes)
    redaction: Redaction = Field(default_factory=Redaction)
    key: KeySource = Field(default_factory=KeySource)
    memory: Memory = Field(default_factory=Memory)
    gateway: Gateway = Field(default_factory=Gateway)
    store: Store = Field(default_factory=Store)
    vault: Vault = Field(default_factory=Vault)
    handoffs: Handoffs = Field(default_factory=Handoffs)
    findings: Findings = Field(default_factory=Findings)
    console: Console = Field(default_factory=Console)
    exporters: ListOf[Exporter] = Field(default=[], max_length=16)

    @field_validator("exporters")
    @classmethod
    def _labels_differ(cls, exporters: list[Exporter]) -> list[Exporter]:
        routes = [(exporter.label, signal) for exporter in exporters for signal in exporter.signals]
        if repeated := next((route for route in routes if routes.count(route) > 1), None):
            raise ValueError(f"two exporters are called {repeated[0]}; give each a 'name'")
        return exporters
