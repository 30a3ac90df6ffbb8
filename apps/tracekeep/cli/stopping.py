"""For commands that run until they are told to stop."""

import signal
import threading
from collections.abc import Iterator
from itertools import count, takewhile


def until_stopped(seconds: float) -> Iterator[int]:
    """Ticks until Ctrl-C or SIGTERM, which are caught from this call on."""
    stopping = threading.Event()
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: stopping.set())
    return takewhile(lambda _: not stopping.wait(seconds), count())
