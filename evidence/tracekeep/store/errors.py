"""What the store refuses. Importing this needs no extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from tracekeep.processors.errors import TracekeepError
from tracekeep.store.records import TicketStatus, WriteRecord


class StoreError(TracekeepError):
    """The database cannot be reached, read or written."""


class MissingExtraError(TracekeepError):
    """The `store` extra is not installed."""


class NotFoundError(TracekeepError):
    """There is no such ticket, token, write or original."""


class UnreadableError(TracekeepError):
    """The key for an encrypted value is not at hand, or the value was changed."""


class TicketStatusError(TracekeepError):
    """The ticket's status does not allow this: someone else was first, or it is too early."""

    def __init__(self, message: str, status: TicketStatus | None = None) -> None:
        super().__init__(message)
        self.status = status


class RepeatedWriteError(TracekeepError):
    """An earlier try at this run began the same write, and it may have happened."""

    def __init__(self, message: str, earlier: WriteRecord | None = None) -> None:
        super().__init__(message)
        self.earlier = earlier


@contextmanager
def needing_extra(who_needs: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'{who_needs} {error.name}; install with: pip install ".[store]"'
        ) from None
