"""Runs the core in process.

Ending a span appends it to an inbox. When spans come fast, the thread that ends one sorts the
inbox itself: most traces are then dropped while still in the CPU's cache, and before the garbage
collector has looked at them. Everything else, redaction included, is the worker's.
"""

import time
from collections import deque
from collections.abc import Callable
from typing import Any, Final

from tracekeep.processors.config import Config
from tracekeep.processors.delivery.destinations import Destinations
from tracekeep.processors.keys import Key
from tracekeep.processors.notices import warn_of_fault
from tracekeep.processors.pipeline import Pipeline
from tracekeep.processors.sampling.sampler import Limits
from tracekeep.processors.sdk.inbox import Inbox
from tracekeep.processors.sdk.spans import from_sdk
from tracekeep.processors.threads import Bell, new_lock, start_thread, thread_id, wait_until

_TICK_SECONDS: Final = 0.1
_LINGER_SECONDS: Final = 0.5
_MOST_SORTED_BY_CALLER: Final = 400 * 1024
_BACKLOG_FOR_A_LOAN: Final = 2**20
_LOAN_SECONDS: Final = 0.01
_LONGEST_STALL_SECONDS: Final = 2.0


class Worker:
    def __init__(
        self, config: Config, key: Key, clock: Callable[[], float], inspect: Callable[[Any], None]
    ) -> None:
        """`inspect` is shown a recent span now and then."""
        limits = Limits(config.memory.held, _LINGER_SECONDS, config.sampling.max_wait, True)
        self.pipeline = Pipeline(config, key, limits, from_sdk)
        self.destinations = Destinations("traces", config.memory.queue, self.pipeline.totals)
        self.inbox = Inbox(
            self.pipeline, self._attend, min(_MOST_SORTED_BY_CALLER // 2, config.memory.held // 8)
        )
        self._commands: deque[tuple[Callable[[float], None], list[bool]]] = deque()
        self._backlog_limit = config.memory.held // 2
        self._publishing_bytes = 0
        self._next_loan = _BACKLOG_FOR_A_LOAN
        self._inspect = inspect
        self._clock = clock
        self._sorting = new_lock()
        self._bell = Bell()
        self._caught_up = Bell()
        self._running = True
        self._thread = 0
        start_thread(self._run)

    def _attend(self) -> None:
        """Called on the application's thread, when the inbox is filling."""
        sampler = self.pipeline.sampler
        is_light = sampler.bytes <= sampler.limits.held_bytes and not sampler.rules.use_findings
        if is_light and self.inbox.bytes <= _MOST_SORTED_BY_CALLER and self._sorting.acquire(False):
            try:
                now = self._clock()
                self.inbox.sort(now)
                sampler.finish_ready(now)
            finally:
                self._sorting.release()
        else:
            self._bell.ring()
        if self._backlog() > min(self._next_loan, self._backlog_limit):
            self._lend()

    def flush(self, deadline: float) -> bool:
        decided = self._command(self.pipeline.sampler.flush, deadline)
        return decided and self.destinations.flush(deadline)

    def close(self, deadline: float, *, close_senders: bool = True) -> None:
        self.inbox.is_open = False
        self._command(self.pipeline.sampler.close, deadline)
        self._stop()
        self.destinations.close(deadline, close_senders=close_senders)

    def abandon(self) -> None:
        """In a forked child: what is held is the parent's to decide."""
        self._stop()
        self.destinations.abandon()

    def _backlog(self) -> int:
        return self.inbox.bytes + self.pipeline.sampler.released_bytes + self._publishing_bytes

    def _lend(self) -> None:
        """Waits briefly, to lend the worker the interpreter.

        It gives up the GIL in RE2 and in hashing, and a busy application would keep it from
        getting it back for milliseconds each time.
        """
        self._bell.ring()
        if not self._running or thread_id() == self._thread:
            return
        if self._backlog() > self._backlog_limit:
            deadline = time.monotonic() + _LONGEST_STALL_SECONDS
            wait_until(lambda: self._backlog() <= self._backlog_limit, deadline)
        else:
            self._next_loan = self._backlog() + _BACKLOG_FOR_A_LOAN
            self._caught_up.wait(0)
            self._caught_up.wait(_LOAN_SECONDS)

    def _stop(self) -> None:
        self._running = False
        self._bell.ring()

    def _command(self, act: Callable[[float], None], deadline: float) -> bool:
        done: list[bool] = []
        self._commands.append((act, done))
        self._bell.ring()
        return wait_until(lambda: bool(done), deadline)

    def _run(self) -> None:
        self._thread = thread_id()
        while self._running:
            try:
                self._work()
                if span := self.inbox.take_recent():
                    self._inspect(span)
            except Exception as error:
                warn_of_fault("sampling", error)
            self._next_loan = _BACKLOG_FOR_A_LOAN
            self._caught_up.ring()
            self._bell.wait(_TICK_SECONDS)

    def _work(self) -> None:
        sampler = self.pipeline.sampler
        commands = [self._commands.popleft() for _ in range(len(self._commands))]
        with self._sorting:
            now = self._clock()
            self.inbox.sort(now)
            sampler.tick(now)
            for act, _ in commands:
                act(now)
            self._publishing_bytes = sampler.released_bytes
            releases = sampler.take_released()
        try:
            for kept in self.pipeline.redacted(releases):
                self.destinations.put(kept.must_keep, must_keep=True)
                self.destinations.put(kept.routine, must_keep=False)
        finally:
            self._publishing_bytes = 0
        for _, done in commands:
            done.append(True)
