"""The settings that join one gateway to the Collector, on both sides."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

from tracekeep.collector.lanes import Lane
from tracekeep.collector.topology import CannotSpliceError, Topology

_MAX_WAYS_BACK: Final = 16  # a gateway's limit on exporters
_BLOCK: Final = re.compile(
    r"^# BEGIN (tracekeep[-\d]*\.yaml)\n((?:#.*\n)*?)# END \1$", re.MULTILINE
)

_EXPORTER: Final = """\
# To the gateway. Never give this queue a `storage`: it holds raw text.
{name}:
  endpoint: 127.0.0.1:{port}
  tls: {{insecure: true}}
  compression: none
  timeout: 30s
  retry_on_failure: {{initial_interval: 1s, max_interval: 5s, max_elapsed_time: 0s}}  # for ever
  sending_queue:
    block_on_overflow: true  # push back on senders; don't drop
    # Splits what would pass the gateway's limit on one request.
    batch: {{sizer: bytes, min_size: 1, max_size: 33554432, flush_timeout: 200ms}}
"""

_RECEIVER: Final = """\
# Back from the gateway, redacted and sampled. Nothing else should send here.
{name}:
  protocols:
    grpc:
      endpoint: 127.0.0.1:{port}
"""

_DESTINATION: Final = """\
  - name: "{label}"
    endpoint: http://127.0.0.1:{port}
    protocol: grpc
    compression: none
    signals: [{signals}]
"""

_SCREEN_ONLY: Final = """\
redaction:
  screen_only:
    services: []  # those whose logs hold no LLM content, such as [nginx, "billing-*"]
"""


@dataclass(frozen=True)
class WayBack:
    """Each exporter has its own, so one backend's outage neither stalls another nor doubles it."""

    exporter: str
    signals: list[str]
    label: str
    name: str
    port: int

    @property
    def receiver(self) -> str:
        return f"otlp/{self.name}"

    def receiver_yaml(self) -> str:
        return _RECEIVER.format(name=self.receiver, port=self.port)


class Gateway:
    def __init__(
        self, number: int, lanes: list[Lane], topology: Topology, ports: Iterator[int]
    ) -> None:
        self.number, self.lanes = number, lanes
        self.name = "tracekeep" if number == 1 else f"tracekeep-{number}"
        # Newer Collectors renamed this exporter, and still take the old name with a warning.
        is_newer = any(name.startswith(("otlp_grpc", "otlp_http")) for name in topology.exporters)
        self.exporter = f"{'otlp_grpc' if is_newer else 'otlp'}/{self.name}"
        self.grpc_port, self.http_port = next(ports), next(ports)
        self.ways_back = list(self._ways_back(topology, ports))

    def _ways_back(self, topology: Topology, ports: Iterator[int]) -> Iterator[WayBack]:
        signals: dict[str, list[str]] = {}
        for lane in self.lanes:
            for exporter in dict.fromkeys(e for p in lane.pipelines for e in topology.outlets(p)):
                signals.setdefault(exporter, []).append(lane.signal)
        if len(signals) > _MAX_WAYS_BACK:
            raise CannotSpliceError(f"a gateway serves at most {_MAX_WAYS_BACK} exporters")
        labels: set[str] = set()
        for exporter, taken in signals.items():
            label = re.sub(r"[^\w.]+", "-", exporter, flags=re.ASCII)[:48]
            while label in labels:
                label += "_"
            labels.add(label)
            name = self.name if len(signals) == 1 else f"{self.name}/{label}"
            yield WayBack(exporter, taken, label, name, next(ports))

    @property
    def ports(self) -> list[int]:
        return [self.grpc_port, self.http_port, *(way.port for way in self.ways_back)]

    def exporter_yaml(self) -> str:
        return _EXPORTER.format(name=self.exporter, port=self.grpc_port)

    def config_yaml(self) -> str:
        text = (
            "gateway:\n"
            f"  grpc: 127.0.0.1:{self.grpc_port}\n"
            f"  http: 127.0.0.1:{self.http_port}  # also /metrics, /healthz and /readyz\n"
        )
        if self.number > 1:
            text += f"  outbox: {{directory: outbox-{self.number}}}  # beside this file\n"
        text += "exporters:\n" + "".join(
            _DESTINATION.format(label=way.label, port=way.port, signals=", ".join(way.signals))
            for way in self.ways_back
        )
        return text + (_SCREEN_ONLY if self.lanes[-1].signal == "logs" else "")

    def config_comment(self) -> str:
        file = f"{self.name}.yaml"
        heading = f"The gateway's own config. Run it with: tracekeep serve --config {file}"
        lines = [heading, f"BEGIN {file}", *self.config_yaml().splitlines(), f"END {file}"]
        return "\n" + "".join(f"# {line}\n" for line in lines)


def embedded_configs(collector_config: str) -> list[str]:
    """The gateways' configs, read back from their comment blocks."""
    return [re.sub(r"(?m)^# ?", "", block) for _, block in _BLOCK.findall(collector_config)]
