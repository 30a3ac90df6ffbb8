"""The `redaction` and `key` sections."""

from pydantic import Field, field_validator

from tracekeep.processors.config.fields import (
    File,
    ListOf,
    MapOf,
    Pattern,
    Section,
    compile_pattern,
)


class ScreenOnly(Section):
    services: ListOf[str] = []
    """Globs of `service.name`."""
    scopes: ListOf[str] = []
    """Globs of instrumentation scopes; for Python's logging, these are logger names."""


class Redaction(Section):
    keep: ListOf[str] = []
    """Globs of keys whose text leaves in clear, after screening."""
    digest: ListOf[str] = []
    """Globs of keys that are always digested. This wins over `keep`."""
    patterns: MapOf[Pattern] = {}
    """More secrets to screen for: a name for each RE2 pattern."""
    screen_only: ScreenOnly = Field(default_factory=ScreenOnly)
    """Sources whose text is only screened. Known content keys are digested even there."""

    @field_validator("patterns")
    @classmethod
    def _match_some_text(cls, patterns: dict[str, str]) -> dict[str, str]:
        for name, pattern in patterns.items():
            if compile_pattern(pattern).fullmatch(""):
                raise ValueError(f"the pattern '{name}' matches empty text")
        return patterns


class KeySource(Section):
    file: File | None = None
    """Holds the key, unless `TRACEKEEP_KEY` is set."""
    retired_files: ListOf[File] = []
    """Earlier keys, used only for reading."""
