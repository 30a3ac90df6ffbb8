"""The thread that empties one queue into one sender, with retries."""

import random
import time
from typing import Final

from tracekeep.processors.delivery.queue import Queue
from tracekeep.processors.delivery.sender import (
    DeniedError,
    Parcel,
    RefusedError,
    Sender,
    TooLargeError,
    TryAgainError,
)
from tracekeep.processors.notices import warn, warn_of_fault
from tracekeep.processors.threads import Bell, start_thread, wait_until
from tracekeep.processors.totals import Totals

_LINGER: Final = 0.25
_WORTH_A_REQUEST: Final = 2**18
_FIRST_WAIT: Final = 0.1
_LONGEST_WAIT: Final = 5.0
_LONGEST_REQUESTED_WAIT: Final = 300.0
_UNSURE_ATTEMPTS: Final = 8
_CLOSING_PATIENCE: Final = 5.0

# The global generator is the application's: it may be seeded, and trace ids come from it.
_jitter: Final = random.SystemRandom()


class Courier:
    def __init__(
        self,
        name: str,
        signal: str,
        sender: Sender,
        queue: Queue,
        totals: Totals,
        *,
        outlasts_denial: bool = False,
    ) -> None:
        """With `outlasts_denial`, must-keep parcels wait until someone mends the credentials."""
        self._outlasts_denial = outlasts_denial
        self.name = name
        self.signal = signal
        self.sender = sender
        self.losses = 0
        self.is_failing = False
        self._queue = queue
        self._totals = totals
        self._bell = Bell()
        self._running = True
        self._retry_at = 0.0
        self._progress_at = self._linger_until = self._flush_until = 0.0
        totals.gauges["tracekeep.queued", (name, signal)] = lambda: queue.bytes
        start_thread(self._run)

    def wake(self) -> None:
        if self._queue.bytes >= _WORTH_A_REQUEST:
            self._linger_until = 0.0
        self._bell.ring()

    def send_now(self) -> None:
        self._linger_until, self._flush_until = 0.0, time.monotonic() + _LINGER
        self._bell.ring()

    def stop(self) -> None:
        self._running = False
        self._bell.ring()

    def hurry(self) -> None:
        """Ends a back-off, for a last attempt before exit."""
        self._retry_at = 0.0
        self._progress_at = time.monotonic()
        self.send_now()

    def drain(self, deadline: float) -> None:
        """After `hurry`, waits for as long as deliveries succeed."""

        def is_over() -> bool:
            return not self._queue.bytes or time.monotonic() > self._progress_at + _CLOSING_PATIENCE

        wait_until(is_over, deadline)

    def count_loss(self, parcel: Parcel, cause: str, count: int | None = None) -> None:
        count = parcel.count if count is None else count
        self.losses += count
        self._totals.lost(self.name, self.signal, cause, parcel.must_keep, count)
        warn("%s: gave up %d records of %s (%s)", self.name, count, self.signal, cause)

    def _run(self) -> None:
        failures = 0
        while self._running:
            pause = max(self._retry_at, self._linger_until) - time.monotonic()
            try:
                batch = self._queue.take() if pause <= 0 else []
                if batch:
                    failures = self._attempt(batch, failures)
                else:
                    self._bell.wait(pause if pause > 0 else 60)
            except Exception as error:
                warn_of_fault(f"the queue for {self.name}", error)
                self._retry_at = time.monotonic() + 1

    def _attempt(self, batch: list[Parcel], failures: int) -> int:
        """Returns how many attempts in a row have failed."""
        try:
            self._deliver(batch)
        except TryAgainError as error:
            self.is_failing = True
            warn("%s: %s; trying again", self.name, error)
            gives_up = error.may_be_final and failures + 1 >= _UNSURE_ATTEMPTS
            for parcel in batch if gives_up else ():
                self.count_loss(parcel, "export_failed")
            self._queue.done(put_back=not gives_up)
            backoff = min(_FIRST_WAIT * 2 ** min(failures, 10), _LONGEST_WAIT)
            requested = min(error.after or 0, _LONGEST_REQUESTED_WAIT)
            self._retry_at = time.monotonic() + (requested or backoff * _jitter.uniform(0.8, 1.2))
            return 0 if gives_up else failures + 1
        self.is_failing = False
        self._progress_at = time.monotonic()
        self._queue.done()
        if self._queue.bytes < _WORTH_A_REQUEST and self._progress_at > self._flush_until:
            # A request costs the same CPU as many spans, so let some gather.
            self._linger_until = self._progress_at + _LINGER
        return 0

    def _deliver(self, batch: list[Parcel]) -> None:
        try:
            rejected = self.sender.send(batch)
        except (TooLargeError, RefusedError) as error:
            is_vital = self._outlasts_denial and any(parcel.must_keep for parcel in batch)
            if is_vital and isinstance(error, DeniedError):
                raise TryAgainError(str(error), _LONGEST_WAIT) from None
            self._isolate(batch, error)
        except TryAgainError:
            raise
        except Exception as error:
            warn_of_fault(f"sending to {self.name}", error)
            raise TryAgainError(type(error).__name__, may_be_final=True) from None
        else:
            sent = sum(parcel.count for parcel in batch)
            rejected = min(rejected, sent)
            self._totals.add("tracekeep.exported", (self.name, self.signal), sent - rejected)
            if rejected:
                self.count_loss(batch[0], "rejected", rejected)

    def _isolate(self, batch: list[Parcel], error: Exception) -> None:
        """Halves what was too large, so that one record cannot take the others with it."""
        halves = []
        if isinstance(error, TooLargeError):
            middle = len(batch) // 2
            pieces = [] if middle else self.sender.split(batch[0])
            halves = [batch[:middle], batch[middle:]] if middle else [[piece] for piece in pieces]
        for half in halves:
            self._deliver(half)
        if not halves:
            warn("%s refused a request: %s", self.name, error)
            for parcel in batch:
                self.count_loss(
                    parcel, "too_large" if isinstance(error, TooLargeError) else "refused"
                )
