"""Why a request is refused. The message goes to the sender, and quotes none of its data."""

from typing import ClassVar, Final

RETRY_AFTER_SECONDS: Final = 1


class RefusalError(Exception):
    outcome: ClassVar[str]
    http_status: ClassVar[int]
    grpc_code: ClassVar[int]


class InvalidError(RefusalError):
    outcome, http_status, grpc_code = "malformed", 400, 3


class UnsupportedError(RefusalError):
    outcome, http_status, grpc_code = "unsupported", 415, 12


class OversizedError(RefusalError):
    outcome, http_status, grpc_code = "too_large", 413, 8


class UnauthenticatedError(RefusalError):
    outcome, http_status, grpc_code = "unauthenticated", 401, 16


class BusyError(RefusalError):
    """The only one that a sender should retry."""

    outcome, http_status, grpc_code = "retry_later", 503, 14
