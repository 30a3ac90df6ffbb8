"""Finds the parts that live in later packages, which the core must not import."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from tracekeep.processors.errors import ConfigError


@cache
def plug_in(group: str, name: str) -> Any:
    for entry in entry_points(group=f"tracekeep.{group}", name=name):
        try:
            return entry.load()
        except ModuleNotFoundError as error:
            hint = 'install with: pip install ".[store]"'
            raise ConfigError(f"the {name} needs {error.name}; {hint}") from None
    raise ConfigError(f"'{name}' is missing from tracekeep.{group}; install tracekeep as a package")
