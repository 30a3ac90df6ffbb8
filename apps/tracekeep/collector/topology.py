"""A Collector's pipelines, and how data flows between them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final

from tracekeep.processors.errors import ConfigError

SPLICED_SIGNALS: Final = ("traces", "logs")
_SIGNALS: Final = (*SPLICED_SIGNALS, "metrics", "profiles")
_ROLES: Final = ("receivers", "processors", "exporters")


class CannotSpliceError(ConfigError):
    """The Collector's config is wrong, or no splice of it would be safe."""


def kind_of(name: str) -> str:
    """`otlp` for `otlp/jaeger`. Newer Collectors add underscores to the same kinds."""
    return name.partition("/")[0].replace("_", "")


def is_ours(name: str) -> bool:
    return re.fullmatch(r"otlp(_grpc)?/tracekeep(-\d+)?(/.+)?", name) is not None


def settings_in(node: Any) -> Iterator[tuple[str, Any]]:
    """Every key and its value, at any depth."""
    if isinstance(node, Mapping):
        for key, value in node.items():
            yield str(key), value
            yield from settings_in(value)
    elif isinstance(node, list):
        for item in node:
            yield from settings_in(item)


@dataclass(frozen=True)
class Pipeline:
    name: str
    receivers: tuple[str, ...]
    processors: tuple[str, ...]
    exporters: tuple[str, ...]

    @property
    def signal(self) -> str:
        return self.name.partition("/")[0]


class Topology:
    def __init__(self, document: Any) -> None:
        listed = _pipelines_of(document)
        self.receivers = _section(document, "receivers")
        self.processors = _section(document, "processors")
        self.exporters = _section(document, "exporters")
        self.connectors = _section(document, "connectors")
        self.extensions = _section(document, "extensions")
        for name in self.connectors:
            if name in self.receivers or name in self.exporters:
                raise CannotSpliceError(f"'{name}' is both a connector and a receiver or exporter")
        self.pipelines = [self._pipeline(str(name), parts) for name, parts in listed.items()]

    def outlets(self, pipeline: Pipeline) -> list[str]:
        """The exporters by which this pipeline's spans or logs leave the Collector."""
        if pipeline.signal not in SPLICED_SIGNALS:
            return []
        return [e for e in pipeline.exporters if e in self.exporters and kind_of(e) != "nop"]

    def upstream(self, pipeline: Pipeline) -> list[Pipeline]:
        """The pipeline, and all that feed it through connectors."""
        found = [pipeline]
        for fed in found:
            connectors = self.connectors.keys() & set(fed.receivers)
            found += [p for p in self.pipelines if connectors & set(p.exporters) and p not in found]
        return found

    def inlets(self, pipeline: Pipeline) -> set[str]:
        """The receivers whose data can reach this pipeline."""
        return {r for p in self.upstream(pipeline) for r in p.receivers if r in self.receivers}

    def _pipeline(self, name: str, parts: Any) -> Pipeline:
        where = f"service.pipelines.{name}"
        if name.partition("/")[0] not in _SIGNALS or "::" in name:
            raise CannotSpliceError(
                f"{where}: name a pipeline traces, logs or metrics, as in traces/2"
            )
        _require_mapping(parts, where)
        if unknown := [role for role in parts if role not in _ROLES]:
            raise CannotSpliceError(f"{where}: '{unknown[0]}' is not one of {', '.join(_ROLES)}")
        return Pipeline(name, *(self._names(parts.get(role), role, where) for role in _ROLES))

    def _names(self, given: Any, role: str, where: str) -> tuple[str, ...]:
        if not given and role != "processors":
            raise CannotSpliceError(f"{where}: it has no {role}")
        items = given if isinstance(given, list) else str(given).split(",") if given else []
        names = tuple(str(item).strip() for item in items)
        for name in names:
            _require_written_out(name, f"{where}.{role}")
            is_connector = role != "processors" and name in self.connectors
            if not is_connector and name not in getattr(self, role):
                raise CannotSpliceError(
                    f"{where}: '{name}' is not among the {role} in this file; "
                    "if the config is in several files, merge them first"
                )
        return names


def _pipelines_of(document: Any) -> Mapping[Any, Any]:
    top = document if isinstance(document, Mapping) else {}
    if "service" in top and "config" not in top:
        _require_mapping(top["service"], "service")
    service = top["service"] if isinstance(top.get("service"), Mapping) else {}
    # The Collector merges `a::b` keys into the tree, where they would undo the splice.
    if flat := [key for key in (*top, *service) if "::" in str(key)]:
        raise CannotSpliceError(f"write '{flat[0]}' as nested keys")
    if not service.get("pipelines"):
        wrapper = "spec.config" if "spec" in top else "config" if "config" in top else None
        hint = f"; pass only what is under '{wrapper}'" if wrapper else ""
        raise CannotSpliceError(f"not a Collector config: it has no service.pipelines{hint}")
    return _require_mapping(service["pipelines"], "service.pipelines")


def _section(document: Mapping[Any, Any], name: str) -> dict[str, Any]:
    section = _require_mapping(document.get(name) or {}, name)
    return {str(key): settings for key, settings in section.items()}


def _require_mapping(node: Any, where: str) -> Mapping[Any, Any]:
    if not isinstance(node, Mapping):
        _require_written_out(node, where)
        raise CannotSpliceError(f"{where}: expected a mapping")
    return node


def _require_written_out(node: Any, where: str) -> None:
    if isinstance(node, str) and "${" in node:
        raise CannotSpliceError(
            f"{where}: what ${{...}} stands for is known only when the Collector runs; write it out"
        )
