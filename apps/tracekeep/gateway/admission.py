"""What both receivers check before a request reaches the engine: token, size and compression."""

import hmac
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from isal import isal_zlib

from tracekeep.gateway.refusals import BusyError, InvalidError, OversizedError, UnauthenticatedError
from tracekeep.processors.config.gateway import Gateway

# Parsing takes far more memory for a million empty objects than their few bytes suggest.
MAX_OBJECTS: Final = 2_000_000

_USUAL_BYTES: Final = 8 * 2**20
_GZIP_OR_ZLIB: Final = 32 + 15
_RAW_DEFLATE: Final = -15
_MAX_GZIP_MEMBERS: Final = 1000


def is_compressed(body: bytes) -> bool:
    """Neither a gzip nor a zlib header can begin an OTLP request."""
    return body[:2] == b"\x1f\x8b" or (body[:1] == b"\x78" and int.from_bytes(body[:2]) % 31 == 0)


class Admission:
    def __init__(self, config: Gateway) -> None:
        self.max_bytes = config.max_request
        self._tokens = [token.get_secret_value().encode() for token in config.tokens]
        self._large = threading.Lock()

    def check_token(self, authorization: str) -> None:
        scheme, _, token = authorization.partition(" ")
        given = token.strip().encode(errors="replace")
        is_known = [hmac.compare_digest(given, each) for each in self._tokens]
        if self._tokens and not (scheme.lower() == "bearer" and any(is_known)):
            raise UnauthenticatedError("a valid bearer token is needed")

    def check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise OversizedError(
                f"the request is larger than the limit of {self.max_bytes:,} bytes"
            )

    @contextmanager
    def opened(self, body: bytes, *, compressed: bool, is_json: bool) -> Iterator[bytes]:
        """The plain body. Unusually large requests take turns, which bounds their memory."""
        usual = min(_USUAL_BYTES, self.max_bytes)
        plain = _inflate(body, usual) if compressed else body
        if len(plain) <= usual:
            yield plain
            return
        if not self._large.acquire(timeout=1):
            raise BusyError("another large request is being read")
        try:
            plain = _inflate(body, self.max_bytes) if compressed else body
            self.check_size(len(plain))
            empties = [b"{"] if is_json else [b"\x0a\x00", b"\x12\x00"]
            if sum(map(plain.count, empties)) > MAX_OBJECTS:
                raise OversizedError(f"the request has more than {MAX_OBJECTS:,} parts")
            yield plain
        finally:
            self._large.release()


def _inflate(body: bytes, limit: int) -> bytes:
    """Stops one byte past the limit."""
    window = _GZIP_OR_ZLIB if is_compressed(body) else _RAW_DEFLATE
    members, room = [], limit + 1
    while body and room:
        inflater = isal_zlib.decompressobj(window)
        try:
            members.append(inflater.decompress(body, room))
        except isal_zlib.error:  # type: ignore[misc]
            raise InvalidError("the body is not valid gzip or deflate data") from None
        room -= len(members[-1])
        if room and (not inflater.eof or len(members) > _MAX_GZIP_MEMBERS):
            raise InvalidError("the compressed body is cut short")
        body = inflater.unused_data
    return b"".join(members)
