"""What the user should know about a splice."""

from collections.abc import Iterator
from typing import Final

from tracekeep.collector.gateways import Gateway
from tracekeep.collector.topology import SPLICED_SIGNALS, Pipeline, Topology, kind_of, settings_in
from tracekeep.conventions.vocabulary import Privacy
from tracekeep.processors.redaction.policy import known_privacy

_CONTENT: Final = (Privacy.CONTENT, Privacy.MESSAGES, Privacy.STACK_TRACE)
_ROUTES_BY_ATTRIBUTE: Final = ("topic_from_attribute", "resource_attribute", "routing_attributes")


def is_sampler(processor: str) -> bool:
    # Jaeger's adaptive_sampling only watches.
    return "sampl" in kind_of(processor) and kind_of(processor) != "adaptivesampling"


def pipelines_ahead(topology: Topology, gateways: list[Gateway]) -> list[Pipeline]:
    """The pipelines that spans and logs pass on their way to a gateway."""
    cut = [p for gateway in gateways for lane in gateway.lanes for p in lane.pipelines]
    ahead = {feeder for pipeline in cut for feeder in topology.upstream(pipeline)}
    return [p for p in topology.pipelines if p in ahead and p.signal in SPLICED_SIGNALS]


def advise(topology: Topology, gateways: list[Gateway], *, samplers_removed: bool) -> list[str]:
    ahead = pipelines_ahead(topology, gateways)
    advice = [
        *_on_processors(ahead, samplers_removed),
        *_on_metric_connectors(topology),
        *_on_exporters(topology),
        *_on_queues(topology),
        *_on_gateways(gateways),
    ]
    return list(dict.fromkeys(advice))


def _on_processors(ahead: list[Pipeline], samplers_removed: bool) -> Iterator[str]:
    for name in (name for pipeline in ahead for name in pipeline.processors):
        if is_sampler(name) and samplers_removed:
            yield (
                f"'{name}' was taken out. Traces with no LLM step, and all logs, now pass in full; "
                "sampling.rules can thin out those traces."
            )
        elif is_sampler(name):
            yield (
                f"WARNING: '{name}' samples ahead of the gateway, so failures, writes and handoffs "
                "that it drops are lost. Use --remove-samplers to take it out."
            )
        elif kind_of(name) == "filter":
            yield f"'{name}' runs ahead of the gateway, which cannot keep what it drops."
        elif kind_of(name) == "remotetap":
            yield f"WARNING: '{name}' shows raw data to whoever connects to it."


def _on_metric_connectors(topology: Topology) -> Iterator[str]:
    raw = {e for p in topology.pipelines if p.signal in SPLICED_SIGNALS for e in p.exporters}
    into_metrics = {r for p in topology.pipelines if p.signal == "metrics" for r in p.receivers}
    for name in sorted(topology.connectors.keys() & raw & into_metrics):
        yield (
            f"'{name}' still counts all traffic, before redaction. Span names and the attributes "
            "that it makes into labels reach your metrics in clear."
        )
        for key, label in settings_in(topology.connectors[name]):
            if key in ("name", "key") and known_privacy(str(label)) in _CONTENT:
                yield f"WARNING: '{name}' copies {label}, which is private, into metrics."


def _on_exporters(topology: Topology) -> Iterator[str]:
    for name in (name for pipeline in topology.pipelines for name in topology.outlets(pipeline)):
        settings = {key: value for key, value in settings_in(topology.exporters[name]) if value}
        if kind_of(name) == "loadbalancing" or "partition_traces_by_id" in settings:
            yield (
                f"WARNING: '{name}' gathers traces for another tier. A gateway needs whole traces, "
                "so if this Collector has replicas, splice the tier behind it instead."
            )
        for key in _ROUTES_BY_ATTRIBUTE:
            if key in settings:
                yield f"'{name}' routes by an attribute ({key}). List it in redaction.keep."


def _on_queues(topology: Topology) -> Iterator[str]:
    def has_memory_queue(name: str) -> bool:
        queue = dict(settings_in(topology.exporters[name])).get("sending_queue")
        given = dict(settings_in(queue))
        is_safe = given.get("storage") or given.get("wait_for_result")
        queues_by_default = kind_of(name) in ("otlp", "otlpgrpc", "otlphttp", "kafka", "zipkin")
        return bool(given.get("enabled", queues_by_default or given)) and not is_safe

    outlets = dict.fromkeys(name for p in topology.pipelines for name in topology.outlets(p))
    if names := ", ".join(f"'{name}'" for name in outlets if has_memory_queue(name)):
        yield (
            f"A queue in memory ({names}) is lost in a crash or a long outage. With "
            "`sending_queue: {enabled: false}` there, kept data waits in the gateway's disk outbox."
        )


def _on_gateways(gateways: list[Gateway]) -> Iterator[str]:
    for gateway in gateways:
        for lane in gateway.lanes:
            for twin in lane.twins:
                yield (
                    f"'{twin.name}' carries the same data as another pipeline, so the gateway gets "
                    "it once, and gives it back to the exporters of both."
                )
    if len(gateways) > 1:
        shares = "; ".join(
            f"{gateway.name}: {', '.join(p.name for lane in gateway.lanes for p in lane.pipelines)}"
            for gateway in gateways
        )
        yield (
            f"Run {len(gateways)} gateways, with one key: these pipelines give different data to "
            f"different exporters ({shares}). Each judges and counts only what it sees."
        )
    ports = ", ".join(str(port) for gateway in gateways for port in gateway.ports)
    yield f"The splice uses 127.0.0.1, ports {ports}; --first-port moves them."
    if any(lane.signal == "logs" for gateway in gateways for lane in gateway.lanes):
        yield (
            "Logs are redacted too, so their text becomes digests. To keep it readable for "
            "services whose logs hold no LLM content, list them in redaction.screen_only.services."
        )
