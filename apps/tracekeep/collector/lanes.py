"""Decides which pipelines may share a gateway.

Each pipeline is cut just before its exporters, so its processors and connectors see what they saw
before. A gateway sends back all that it keeps of a signal as one stream. Pipelines therefore share
one only when every exporter involved already got all of their data.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final

from tracekeep.collector.topology import (
    CannotSpliceError,
    Pipeline,
    Topology,
    kind_of,
    settings_in,
)

# Processors that change neither the data nor which of it goes on.
_NEUTRAL: Final = ("batch", "memorylimiter")
_READS_REQUEST: Final = (
    "from_context",
    "from_attribute",
    "metadata_keys",
    "include_metadata_keys",
    "topic_from_metadata_key",
)


@dataclass
class Lane:
    """One signal's way through one gateway."""

    signal: str
    senders: list[Pipeline]
    twins: list[Pipeline] = field(default_factory=list)
    """Pipelines that carry the same data as the senders, so sending it would double it."""

    @property
    def pipelines(self) -> list[Pipeline]:
        return self.senders + self.twins


def plan_lanes(topology: Topology) -> list[list[Lane]]:
    """For each gateway, its lanes: at most one for traces and one for logs."""
    for pipeline in topology.pipelines:
        for exporter in topology.outlets(pipeline):
            _refuse_if_it_reads_requests(topology, exporter)
    gateways = [[lane] for lane in _lanes(topology, "traces")]
    for lane in _lanes(topology, "logs"):
        # A log record that reports a failure keeps its trace, so logs go where their spans go.
        inlets = _inlets(topology, lane)
        vacant = [lanes for lanes in gateways if lanes[-1].signal == "traces"]
        if vacant:
            max(vacant, key=lambda lanes: len(inlets & _inlets(topology, lanes[0]))).append(lane)
        else:
            gateways.append([lane])
    if not gateways:
        raise CannotSpliceError("no traces or logs pipeline has an exporter: nothing to splice")
    return gateways


def _lanes(topology: Topology, signal: str) -> list[Lane]:
    by_outlets: dict[frozenset[str], list[Pipeline]] = {}
    for pipeline in topology.pipelines:
        if pipeline.signal == signal and (outlets := topology.outlets(pipeline)):
            by_outlets.setdefault(frozenset(outlets), []).append(pipeline)
    by_data: dict[frozenset[object], Lane] = {}
    for pipelines in by_outlets.values():
        distinct: dict[object, Pipeline] = {}
        for pipeline in pipelines:
            distinct.setdefault(_data_in(topology, pipeline), pipeline)
        lane = by_data.setdefault(frozenset(distinct), Lane(signal, list(distinct.values())))
        lane.twins += [pipeline for pipeline in pipelines if pipeline not in lane.senders]
    return list(by_data.values())


def _data_in(topology: Topology, pipeline: Pipeline) -> tuple[tuple[str, ...], ...]:
    """Equal for two pipelines only if the same data reaches their exporters."""
    # A connector such as `routing` gives each pipeline different data.
    is_routed = any(
        r in topology.connectors and kind_of(r) != "forward" for r in pipeline.receivers
    )
    return (
        (pipeline.name,) if is_routed else (),
        tuple(sorted(pipeline.receivers)),
        tuple(name for name in pipeline.processors if kind_of(name) not in _NEUTRAL),
    )


def _inlets(topology: Topology, lane: Lane) -> set[str]:
    return {inlet for pipeline in lane.senders for inlet in topology.inlets(pipeline)}


def _refuse_if_it_reads_requests(topology: Topology, exporter: str) -> None:
    """Headers of the original request don't cross the gateway, so tenants would be mixed."""
    settings = [topology.exporters[exporter]]
    for _, value in settings_in(topology.exporters[exporter]):
        if isinstance(value, Mapping) and "authenticator" in value:
            settings.append(topology.extensions.get(str(value["authenticator"])))
    for key, value in settings_in(settings):
        if key in _READS_REQUEST and value:
            raise CannotSpliceError(
                f"the exporter '{exporter}' reads each sender's request ({key}), which does not "
                "cross the gateway; give each tenant a pipeline and an exporter of its own"
            )
