"""The YAML config: its model, and loading it with errors that name the line."""

from tracekeep.processors.config.loading import ConfigSource, load_config
from tracekeep.processors.config.root import Config

__all__ = ["Config", "ConfigSource", "load_config"]
