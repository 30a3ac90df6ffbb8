"""Lets the application's own exporters and processors stand as destinations."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, Final

from msgspec.structs import replace

from tracekeep.processors.delivery.sender import MAX_BATCH_BYTES, Parcel, TryAgainError
from tracekeep.processors.notices import warn_of_fault
from tracekeep.processors.sizes import record_size

# Well below the 2,048 at which the stock batch processor starts to drop.
_MAX_RECORDS: Final = 512


class _SdkSender:
    def __init__(self, convert: Callable[[Any], Any], close: Callable[[], object]) -> None:
        self._convert = convert
        self._close = close

    def pack(self, records: Sequence[Any]) -> list[Parcel]:
        parcels = [Parcel([], 0, 0)]
        for record in records:
            size, last = record_size(record), parcels[-1]
            if last.count >= _MAX_RECORDS or (last.count and last.size + size > MAX_BATCH_BYTES):
                parcels.append(last := Parcel([], 0, 0))
            has_originals = getattr(record, "originals", None)
            last.body.append(replace(record, originals=None) if has_originals else record)
            last.size += size
            last.count += 1
        return parcels

    def split(self, parcel: Parcel) -> list[Parcel]:
        return []

    def after_fork(self) -> None:
        """The SDK's exporters and processors see to that themselves."""

    def close(self) -> None:
        self._close()

    def _records(self, parcels: Sequence[Parcel]) -> list[Any]:
        return [self._convert(record) for parcel in parcels for record in parcel.body]


class ExporterSender(_SdkSender):
    def __init__(
        self,
        exporter: Any,
        convert: Callable[[Any], Any],
        close: Callable[[], object] | None = None,
    ) -> None:
        super().__init__(convert, close or exporter.shutdown)
        self._exporter = exporter

    def send(self, parcels: Sequence[Parcel]) -> int:
        result = self._exporter.export(self._records(parcels))
        if getattr(result, "name", None) == "FAILURE":
            raise TryAgainError("the exporter reported a failure", may_be_final=True)
        return 0


class ProcessorSender(_SdkSender):
    """For a processor that we can't see into. It is flushed often, so its queue never overflows."""

    def __init__(self, processor: Any, convert: Callable[[Any], Any]) -> None:
        super().__init__(convert, processor.shutdown)
        self._processor = processor

    def send(self, parcels: Sequence[Parcel]) -> int:
        # Our thread suppresses instrumentation, and Logfire drops a span that ends so.
        return contextvars.Context().run(self._hand_over, self._records(parcels))

    def _hand_over(self, records: list[Any]) -> int:
        rejected = 0
        for position, span in enumerate(records, 1):
            try:
                self._processor.on_end(span)
                if position % _MAX_RECORDS == 0 or position == len(records):
                    self._processor.force_flush(30_000)
            except Exception as error:
                warn_of_fault(type(self._processor).__name__, error)
                rejected += 1
        return rejected
