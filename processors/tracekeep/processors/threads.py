"""Real threads, whether or not gevent patches the process, before or after they start.

`threading` looks its locks up each time it waits, so a later patch would change them under a
running thread; and a gRPC call in a greenlet would stall every other one.
"""

import contextlib
import sys
import time
from collections.abc import Callable
from typing import Any

from opentelemetry import context


def _original(name: str) -> Any:
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original("_thread", name) if monkey else getattr(sys.modules["_thread"], name)


new_lock = _original("allocate_lock")
# A finalizer can log, or end a span, on a thread that is already inside our code.
new_reentrant_lock = _original("RLock")
thread_id = _original("get_ident")


def start_thread(run: Callable[[], None]) -> None:
    """The thread doesn't hold up exit, and instrumentors leave its requests alone."""

    def untraced() -> None:
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        run()

    _original("start_new_thread")(untraced, ())


def wait_until(condition: Callable[[], bool], deadline: float) -> bool:
    """Polls, since sleeping is the one wait that suits threads and greenlets alike."""
    pause = 0.0002
    while not condition():
        left = deadline - time.monotonic()
        if left <= 0:
            return False
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, 0.01)
    return True


class Bell:
    """Wakes one waiting thread. Ringing never blocks, so finalizers and signal handlers may."""

    def __init__(self) -> None:
        self._silent = new_lock()
        self._silent.acquire()

    def ring(self) -> None:
        if self._silent.locked():
            with contextlib.suppress(RuntimeError):  # another thread rang first
                self._silent.release()

    def wait(self, seconds: float) -> None:
        self._silent.acquire(True, max(0.0, seconds))
