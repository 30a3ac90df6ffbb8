"""What a destination must provide. Senders are plug-ins, in the `tracekeep.senders` group."""

from collections.abc import Sequence
from typing import Any, Final, Protocol

from msgspec import Struct

# Stock gRPC servers refuse 4 MiB.
MAX_BATCH_BYTES: Final = 3 * 2**20


class Parcel(Struct):
    """Some records, in the form that their sender needs."""

    body: Any
    size: int
    count: int
    must_keep: bool = False


class SendError(Exception):
    """The message is logged, so it must not quote a record or a server's answer."""


class TryAgainError(SendError):
    def __init__(
        self, cause: str, after: float | None = None, *, may_be_final: bool = False
    ) -> None:
        super().__init__(cause)
        self.after = after
        # The sender cannot tell a passing fault from a lasting one, so attempts are limited.
        self.may_be_final = may_be_final


class TooLargeError(SendError):
    pass


class RefusedError(SendError):
    pass


class DeniedError(RefusedError):
    """The fault is in our credentials or the address, not in the data."""


class Sender(Protocol):
    def pack(self, records: Sequence[Any]) -> list[Parcel]:
        """Each parcel is at most `MAX_BATCH_BYTES`."""

    def split(self, parcel: Parcel) -> list[Parcel]:
        """Smaller parcels with the same records, or none if that can't be done."""

    def send(self, parcels: Sequence[Parcel]) -> int:
        """Returns how many records the other side rejected, or raises a `SendError`."""

    def after_fork(self) -> None:
        """Forgets connections, which belong to the parent."""

    def close(self) -> None: ...
