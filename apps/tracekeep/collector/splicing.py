"""Rewrites the Collector's config, and checks the result before anyone can run it."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml.error import YAMLError

from tracekeep.collector.advice import advise, is_sampler, pipelines_ahead
from tracekeep.collector.editing import Editor, parse, plain
from tracekeep.collector.gateways import Gateway, embedded_configs
from tracekeep.collector.lanes import Lane, plan_lanes
from tracekeep.collector.ports import FIRST_PORT, free_ports
from tracekeep.collector.topology import (
    CannotSpliceError,
    Pipeline,
    Topology,
    is_ours,
    kind_of,
    settings_in,
)
from tracekeep.processors.config.loading import read_yaml


class Spliced(NamedTuple):
    collector_config: str
    gateway_configs: list[str]
    advice: list[str]


def splice(file: Path, *, first_port: int = FIRST_PORT, remove_samplers: bool = False) -> Spliced:
    document = read_yaml(file)
    try:
        return _splice(document, first_port, remove_samplers)
    except CannotSpliceError as error:
        raise CannotSpliceError(f"{file}: {error}") from None


def _splice(document: Any, first_port: int, remove_samplers: bool) -> Spliced:
    topology = Topology(plain(document))
    draft = _Draft(document)
    if any(map(is_ours, [*topology.receivers, *topology.exporters])):
        _require_no_bypass(topology)
        if remove_samplers:
            raise CannotSpliceError("already spliced; use --remove-samplers on the original config")
        text = draft.editor.original
        return Spliced(text, embedded_configs(text), ["This config is already spliced."])

    ports = free_ports(draft.editor.original, first_port)
    plan = plan_lanes(topology)
    gateways = [Gateway(number, lanes, topology, ports) for number, lanes in enumerate(plan, 1)]
    if remove_samplers:
        for pipeline in pipelines_ahead(topology, gateways):
            draft.set(pipeline, "processors", [p for p in pipeline.processors if not is_sampler(p)])
    for gateway in gateways:
        for way in gateway.ways_back:
            draft.add(["receivers"], way.receiver_yaml())
        draft.add(["exporters"], gateway.exporter_yaml())
        for lane in gateway.lanes:
            _bring_back(draft, topology, gateway, lane)
            _divert(draft, topology, gateway, lane)
    text = draft.checked_text() + "".join(gateway.config_comment() for gateway in gateways)
    advice = advise(topology, gateways, samplers_removed=remove_samplers)
    return Spliced(text, [gateway.config_yaml() for gateway in gateways], advice)


class _Draft:
    """Makes each change to the document and to a plain copy, which must agree in the end."""

    def __init__(self, document: Any) -> None:
        self._meant = plain(document)
        self.editor = Editor(document)

    def set(self, pipeline: Pipeline, role: str, names: Sequence[str]) -> None:
        if tuple(names) != getattr(pipeline, role):
            self._meant["service"]["pipelines"][pipeline.name][role] = list(names)
            self.editor.set_list(["service", "pipelines", pipeline.name, role], names)

    def remove(self, pipeline: Pipeline) -> None:
        del self._meant["service"]["pipelines"][pipeline.name]
        self.editor.remove(["service", "pipelines", pipeline.name])

    def add(self, section: Sequence[str], entry: str) -> None:
        meant = self._meant
        for key in section:
            meant = meant.get(key)
        if not meant:
            raise CannotSpliceError(f"it has no {section[-1]}")
        for name, settings in plain(parse(entry)).items():
            if name in meant:
                raise CannotSpliceError(
                    f"the name '{name}' is needed for the gateway; rename yours"
                )
            meant[name] = settings
        self.editor.add(section, entry)

    def checked_text(self) -> str:
        try:
            text = self.editor.text()
            written = plain(parse(text))
        except YAMLError:
            text, written = "", None
        if written != self._meant:
            raise CannotSpliceError(
                "its layout cannot be edited safely; write out its YAML aliases"
            )
        _require_no_bypass(Topology(written))
        return text


def _divert(draft: _Draft, topology: Topology, gateway: Gateway, lane: Lane) -> None:
    def staying(pipeline: Pipeline) -> list[str]:
        return [name for name in pipeline.exporters if name not in topology.outlets(pipeline)]

    for pipeline in lane.senders:
        draft.set(pipeline, "exporters", [gateway.exporter, *staying(pipeline)])
    for twin in lane.twins:
        if staying(twin):
            draft.set(twin, "exporters", staying(twin))
        else:
            draft.remove(twin)


def _bring_back(draft: _Draft, topology: Topology, gateway: Gateway, lane: Lane) -> None:
    for way in gateway.ways_back:
        if feeders := [p for p in lane.pipelines if way.exporter in p.exporters]:
            lines = [f"{lane.signal}/{way.name}:", f"receivers: [{way.receiver}]"]
            if limits := _size_limits(topology, feeders):
                lines.append(f"processors: [{', '.join(map(_scalar, limits))}]")
            path = ["service", "pipelines", feeders[0].name, "exporters"]
            comment = draft.editor.comment_beside(path, way.exporter)
            lines.append(f"exporters: [{_scalar(way.exporter)}]  {comment}".rstrip())
            draft.add(["service", "pipelines"], "\n  ".join(lines))


def _size_limits(topology: Topology, pipelines: list[Pipeline]) -> list[str]:
    """Batch processors that cap a request's size, which the backend may rely on.

    Others stay off the way back: they would acknowledge data that only the outbox holds safely.
    """
    names = dict.fromkeys(name for pipeline in pipelines for name in pipeline.processors)
    return [
        name
        for name in names
        if kind_of(name) == "batch"
        and dict(settings_in(topology.processors[name])).get("send_batch_max_size")
    ]


def _scalar(name: str) -> str:
    return name if re.fullmatch(r"[\w/.-]+", name) else json.dumps(name, ensure_ascii=False)


def _require_no_bypass(topology: Topology) -> None:
    for pipeline in topology.pipelines:
        returning = [inlet for inlet in topology.inlets(pipeline) if is_ours(inlet)]
        is_raw = len(returning) < len(topology.inlets(pipeline))
        for exporter in topology.outlets(pipeline):
            if is_raw and not is_ours(exporter):
                raise CannotSpliceError(
                    f"already spliced, but '{pipeline.name}' gives raw data to '{exporter}'; move "
                    "that exporter behind the gateway, or change the original and splice it again"
                )
            if is_ours(exporter) and exporter.split("/")[1] in [r.split("/")[1] for r in returning]:
                raise CannotSpliceError(f"'{pipeline.name}' sends the gateway its own output")
