"""Redacts log records on their way to the processors of every logger provider in the process.

Providers are often made after `protect()`, or by a vendor's SDK, so the guard sits in the SDK's
dispatcher classes and not in one provider.
"""

import gc
from typing import Any, Final

from tracekeep.processors.errors import TracekeepError
from tracekeep.processors.notices import warn_of_fault
from tracekeep.processors.sdk.lifecycle import take_queued
from tracekeep.processors.sdk.logs import LogRedactor, api, export, sdk, writable

_DISPATCHERS: Final = (
    sdk.SynchronousMultiLogRecordProcessor,
    sdk.ConcurrentMultiLogRecordProcessor,
)
_ADD_NOTHING: Final = (export.BatchLogRecordProcessor, export.SimpleLogRecordProcessor)


def guard_logs(redact: LogRedactor | None) -> None:
    """Without a redactor, no record gets through."""
    provider = api.get_logger_provider()
    dispatcher = getattr(provider, "_multi_log_record_processor", None)
    if dispatcher is not None and type(dispatcher).on_emit not in [d.on_emit for d in _DISPATCHERS]:
        raise TracekeepError(f"cannot protect logs that go through {type(dispatcher).__name__}")

    def on_emit(self: Any, log_record: Any) -> None:
        if redact is None:
            return
        is_safe = False
        for processor in self._log_record_processors:
            if not is_safe:
                record = redact(log_record)
                if record is None:
                    return
                log_record = writable(record)
            try:
                processor.on_emit(log_record)
            except Exception as error:
                warn_of_fault(type(processor).__name__, error)
            # Any other processor may have added something private.
            is_safe = type(processor) in _ADD_NOTHING

    for dispatcher_class in _DISPATCHERS:
        dispatcher_class.on_emit = on_emit  # type: ignore[method-assign]
    # Nothing lists the providers that exist already, but each processor refers to its class.
    batching = export.BatchLogRecordProcessor
    for processor in gc.get_referrers(batching):
        for queued in take_queued(processor) if type(processor) is batching else ():
            if record := redact and redact(queued):
                processor.on_emit(writable(record))
