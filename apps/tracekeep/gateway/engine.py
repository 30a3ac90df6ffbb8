"""Runs requests through the core. When `export` returns, what must be kept is on the disk."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Final

from google.protobuf.message import DecodeError

from tracekeep.conventions.enums import PartialReason
from tracekeep.exporters.framing import MalformedError, Request, count_records, halves
from tracekeep.exporters.json_reading import read_json
from tracekeep.exporters.outbox import StoredVerdict
from tracekeep.exporters.protobuf import read_request, scoped_records
from tracekeep.exporters.wire import WireIntake, read_held
from tracekeep.gateway.admission import Admission
from tracekeep.gateway.dispatch import Dispatch
from tracekeep.gateway.refusals import BusyError, InvalidError, OversizedError, RefusalError
from tracekeep.processors.config import Config
from tracekeep.processors.config.exporters import Signal
from tracekeep.processors.delivery.sender import MAX_BATCH_BYTES, Parcel
from tracekeep.processors.keys import Key
from tracekeep.processors.notices import warn_of_fault
from tracekeep.processors.pipeline import Pipeline, gateway_limits
from tracekeep.processors.sampling.trace import Memory, Trace, Verdict

MAX_RECORDS: Final = 200_000

# The lock is given up between slices, so that a huge request holds up no other for long.
_SLICE: Final = 1024


class Engine:
    """Any thread may call it."""

    def __init__(
        self, config: Config, key: Key, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.admission = Admission(config.gateway)
        self.requests: Counter[tuple[str, str]] = Counter()
        self.is_open = True
        self._pipeline = Pipeline(config, key, gateway_limits(config), read_held)
        self._sampler = self._pipeline.sampler
        self._intake = WireIntake(config.writes, self._sampler)
        self._clock = clock
        self._lock = threading.Lock()
        self._newly_kept: dict[Any, Trace] = {}
        self._sampler.on_keep = lambda trace: self._newly_kept.__setitem__(trace.id, trace)
        self.totals = self._pipeline.totals
        self._dispatch = Dispatch(config, self.totals)
        for stored in self._dispatch.outbox.verdicts():
            verdict = Verdict(True, stored.rule, 0, stored.randomness, bool(stored.by_session))
            partial = PartialReason(stored.partial) if stored.partial else None
            self._sampler.remember(stored.trace_id, Memory(verdict, stored.classes, False, partial))

    @property
    def is_ready(self) -> bool:
        return self.is_open and self._dispatch.has_room

    @contextmanager
    def counted(self, signal: Signal) -> Iterator[None]:
        """Counts a request's outcome, and lets only a `RefusalError` out."""
        try:
            try:
                yield
            except MalformedError as error:
                raise InvalidError(str(error)) from None
            except DecodeError:
                raise InvalidError(f"not valid OTLP/protobuf {signal}") from None
            except RefusalError:
                raise
            except Exception as error:
                warn_of_fault(f"a request with {signal}", error)
                raise BusyError("the gateway met an internal fault") from None
        except RefusalError as refusal:
            self.requests[signal, refusal.outcome] += 1
            raise
        self.requests[signal, "accepted"] += 1

    def export(
        self, signal: Signal, body: bytes, *, compressed: bool, is_json: bool = False
    ) -> int:
        """Returns how many records were malformed and left out."""
        if not self.is_ready:
            raise BusyError(
                "the outbox is full" if self.is_open else "the gateway is shutting down"
            )
        rejected = 0
        with self.admission.opened(body, compressed=compressed, is_json=is_json) as plain:
            if signal == "metrics":
                self._take_metrics(plain, is_json)
            elif is_json:
                self._take_records(signal, read_json(plain or b"{}").get(signal, []))
            elif signal == "logs":
                _check_count(count_records(Request.FromString(plain)))
                self._take_records(signal, read_request(signal, plain))
            else:
                rejected = self._take_encoded_spans(Request.FromString(plain))
        if not self._dispatch.save():
            raise BusyError("the outbox cannot be written")
        return rejected

    def tick(self) -> None:
        with self._turn():
            pass  # every turn ends with the sampler's tick
        self._dispatch.save()

    def reconfigure(self, config: Config) -> None:
        with self._lock:
            self._pipeline.reconfigure(config, gateway_limits(config))
            self._intake = WireIntake(config.writes, self._sampler)

    def close(self, deadline: float) -> None:
        """Decides everything held, and delivers for as long as that works."""
        with self._turn() as now:
            self.is_open = False
            self._sampler.close(now)
        self._dispatch.close(deadline)

    @contextmanager
    def _turn(self) -> Iterator[float]:
        """Gives one thread the core, and then passes what it released to the dispatch."""
        with self._lock:
            if not self.is_open:
                raise BusyError("the gateway is shutting down")
            now = self._clock()
            try:
                yield now
                # With each request, so that the next finds freed memory while it is still warm.
                self._sampler.tick(now)
            finally:
                self._publish()

    def _publish(self) -> None:
        if self._sampler.released:
            for kept in self._pipeline.redacted(self._sampler.take_released()):
                self._dispatch.add_records("traces", kept.must_keep, must_keep=True)
                self._dispatch.add_records("traces", kept.routine, must_keep=False)
        if self._newly_kept:
            self._dispatch.add_verdicts([_stored(trace) for trace in self._newly_kept.values()])
            self._newly_kept.clear()

    def _take_encoded_spans(self, request: Any) -> int:
        groups = list(scoped_records(request))
        total, rejected = sum(len(records) for _, records in groups), 0
        _check_count(total)
        slices = [
            (origin, records, start)
            for origin, records in groups
            for start in range(0, len(records), _SLICE)
        ]
        slices.reverse()
        while slices:
            with self._turn() as now:
                taken = 0
                while slices and taken < _SLICE:
                    origin, records, start = slices.pop()
                    rejected += self._intake.accept(origin, records, start, start + _SLICE, now)
                    taken += len(records) - start
        if rejected and rejected == total:
            raise InvalidError("the spans are malformed, have invalid ids or are nested too deeply")
        return rejected

    def _take_records(self, signal: Signal, records: list[Any]) -> None:
        _check_count(len(records))
        for start in range(0, len(records), _SLICE):
            with self._turn() as now:
                if signal == "logs":
                    logs = [
                        self._pipeline.accept_log(each, now)
                        for each in records[start : start + _SLICE]
                    ]
                    self._dispatch.add_records("logs", logs, must_keep=False)
                else:
                    for span in records[start : start + _SLICE]:
                        self._pipeline.accept_span(span, now)

    def _take_metrics(self, body: bytes, is_json: bool) -> None:
        from tracekeep.exporters.metrics import read_metrics, redact_metrics

        request = read_metrics(body, is_json=is_json)
        redact_metrics(request, self._pipeline.redactor)
        redacted = request.SerializeToString()
        self._dispatch.add_parcels(
            "metrics", _fitting(redacted, count_records(Request.FromString(redacted)))
        )


def _fitting(body: bytes, count: int) -> list[Parcel]:
    if len(body) > MAX_BATCH_BYTES and count > 1:
        return [parcel for half in halves(body) for parcel in _fitting(*half)]
    return [Parcel(body, len(body), count)] if count else []


def _check_count(records: int) -> None:
    if records > MAX_RECORDS:
        raise OversizedError(f"the request has more than {MAX_RECORDS:,} records")


def _stored(trace: Trace) -> StoredVerdict:
    verdict = trace.verdict
    assert verdict is not None
    assert isinstance(trace.id, bytes)
    partial = trace.partial and trace.partial.value
    return StoredVerdict(
        trace.id, verdict.rule, verdict.randomness, verdict.by_session, trace.classes, partial
    )
