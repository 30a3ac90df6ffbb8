"""Keyed digests, written `tk1:<key id>:<128 bits of HMAC-SHA256>:<size in bytes>`."""

import hmac
import re
from typing import Any, Final

import msgspec

from tracekeep.processors.keys import Key

DIGEST_PREFIX: Final = "tk1:"
DIGEST_PATTERN: Final = r"tk1:[0-9a-f]{8}:[0-9a-f]{32}:[0-9]{1,10}"
WITHHELD: Final = "tk1:withheld"

_exact_digest: Final = re.compile(f"{DIGEST_PATTERN}|{WITHHELD}").fullmatch
_starts_like_json: Final = re.compile(r'[ \t\r\n]{0,64}[\[{"]').match
_MAY_NOT_BE_PLAIN: Final = frozenset('t[{" \t\r\n')
_decode_json: Final = msgspec.json.Decoder().decode
_encode_sorted: Final = msgspec.json.Encoder(enc_hook=str, order="sorted").encode


def is_digest(value: object) -> bool:
    return isinstance(value, str) and _exact_digest(value) is not None


def parsed(value: Any) -> Any:
    """What JSON text stands for; any other value as it is."""
    if isinstance(value, str) and _starts_like_json(value):
        try:
            return _decode_json(value)
        except (ValueError, RecursionError):
            return value
    return value


def canonical(value: Any) -> bytes:
    """The same bytes for the same content, whether it came as JSON text or as a structure."""
    if isinstance(value, str):
        inner = parsed(value)
        text: str = value
        return text.encode(errors="surrogatepass") if inner is value else canonical(inner)
    encoded: bytes = value if isinstance(value, bytes) else _encode_sorted(value)
    return encoded


class Digester:
    def __init__(self, key: Key) -> None:
        self._prefix = f"{DIGEST_PREFIX}{key.id}:"
        self._keyed = hmac.new(key.secret, digestmod="sha256")

    def digest(self, value: Any) -> str:
        """A value that is a digest already stays as it is."""
        try:
            if type(value) is str and value[:1] not in _MAY_NOT_BE_PLAIN:
                return self.digest_bytes(value.encode(errors="surrogatepass"))
            return value if is_digest(value) else self.digest_bytes(canonical(value))
        except Exception:
            return WITHHELD

    def digest_bytes(self, content: bytes) -> str:
        keyed = self._keyed.copy()
        keyed.update(content)
        return f"{self._prefix}{keyed.hexdigest()[:32]}:{len(content)}"


class RecordingDigester(Digester):
    """Also remembers what it digested, for the vault."""

    def __init__(self, key: Key) -> None:
        super().__init__(key)
        self._originals: dict[str, bytes] = {}

    def digest_bytes(self, content: bytes) -> str:
        digest = super().digest_bytes(content)
        self._originals[digest] = content
        return digest

    def take_originals(self) -> dict[str, bytes]:
        originals, self._originals = self._originals, {}
        return originals
