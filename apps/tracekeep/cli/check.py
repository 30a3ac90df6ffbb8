"""`tracekeep check`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from ruamel.yaml import YAML

from tracekeep.processors.config import load_config
from tracekeep.processors.keys import explicit_key, retired_keys


def command(
    file: Annotated[
        Path | None, typer.Argument(help="By default, the one in TRACEKEEP_CONFIG.")
    ] = None,
) -> None:
    """Validate a config, and show it with its defaults filled in. Secrets are masked."""
    config = load_config(file)
    explicit_key(config)
    retired_keys(config)
    shown: dict[str, Any] = config.model_dump(mode="json", by_alias=True)
    # A condition has many parts, and those left out have no default.
    shown["sampling"]["rules"] = [
        rule.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)
        for rule in config.sampling.rules
    ]
    YAML().dump(shown, sys.stdout.buffer)
