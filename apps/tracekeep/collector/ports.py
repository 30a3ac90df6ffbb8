"""Finds ports that a Collector's config leaves free."""

import os
import re
from collections.abc import Iterator
from typing import Final

from tracekeep.collector.topology import CannotSpliceError

FIRST_PORT: Final = 14317
_LAST_PORT: Final = 65535
# What common components, and the Collector's own metrics, open when given no endpoint.
_DEFAULT_PORTS: Final = frozenset(
    {1777, 2000, 2003, 4317, 4318, 5778, 5779, 6831, 6832, 8006, 8086, 8088, 8125, 8126, 8888}
    | {8889, 9090, 9411, 9943, 12001, 13132, 13133, 14250, 14268, 16685, 16686, 55678, 55679}
)


def free_ports(config: str, first: int) -> Iterator[int]:
    """Any number in the config may be a port, and so may any in the variables that it names."""
    variables = [os.environ.get(name, "") for name in re.findall(r"\$\{(?:env:)?(\w+)", config)]
    numbers = re.findall(r"(?<!\d)\d{4,5}(?!\d)", " ".join([config, *variables]))
    taken = _DEFAULT_PORTS | set(map(int, numbers))
    yield from (port for port in range(first, _LAST_PORT + 1) if port not in taken)
    raise CannotSpliceError(f"too few free ports from {first} up; choose a lower --first-port")
