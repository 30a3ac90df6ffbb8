"""Reloads the config when its file changes, or when asked. A bad file changes nothing."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Final

from tracekeep.processors.config import Config, load_config
from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.notices import logger

_LIVE_SECTIONS: Final = ("sampling", "writes", "redaction", "findings")
_LIVE_GATEWAY_SETTINGS: Final = ("root_wait", "dry_run", "held")


class Reloader:
    def __init__(self, path: Path | None, config: Config, apply: Callable[[Config], None]) -> None:
        self.outcomes: Counter[str] = Counter()
        self._path = path
        self._config = config
        self._apply = apply
        self._loaded = self._seen = self._content()

    def poll(self) -> None:
        """A file must read the same twice, and not be empty: an editor may be half-way through."""
        earlier, self._seen = self._seen, self._content()
        if self._seen and self._seen == earlier != self._loaded:
            self.reload()

    def reload(self) -> None:
        if self._path is None:
            logger.warning("there is no config file to reload")
            return
        self._loaded = self._content()
        try:
            given = load_config(self._path)
        except TracekeepError as error:
            self.outcomes["refused"] += 1
            logger.error("not reloaded, so the old rules stay: %s", error)
            return
        gateway = {name: getattr(given.gateway, name) for name in _LIVE_GATEWAY_SETTINGS}
        live = {name: getattr(given, name) for name in _LIVE_SECTIONS}
        live["gateway"] = self._config.gateway.model_copy(update=gateway)
        self._config = self._config.model_copy(update=live)
        self._apply(self._config)
        self.outcomes["applied"] += 1
        logger.info("reloaded %s", self._path)
        if waiting := [name for name, value in given if value != getattr(self._config, name)]:
            logger.warning("changes to %s take effect at the next start", ", ".join(waiting))

    def _content(self) -> bytes:
        try:
            return self._path.read_bytes() if self._path and self._path.is_file() else b""
        except OSError:
            return b""
