"""The vault's key pair, for HPKE (RFC 9180) with X25519, HKDF-SHA256 and AES-256-GCM.

It is random, not derived from the lasting key: the hosts that write have that one.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Final, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from tracekeep.processors.config.evidence import PUBLIC_KEY_PREFIX
from tracekeep.processors.errors import ConfigError
from tracekeep.store.errors import UnreadableError

READING_KEY_PREFIX: Final = "tkv1-reading-"

_VERSION: Final = b"\x01"
_SUITE: Final = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


def _context(digest: str) -> bytes:
    """Binds a ciphertext to its digest, so that two cannot be swapped."""
    return f"tracekeep vault 1 {digest}".encode()


class PublicKey:
    def __init__(self, text: str) -> None:
        raw = bytes.fromhex(text.removeprefix(PUBLIC_KEY_PREFIX))
        self.text = text
        self.id = hashlib.sha256(raw).hexdigest()[:16]
        self._key = X25519PublicKey.from_public_bytes(raw)

    def seal(self, digest: str, original: bytes) -> bytes:
        return _VERSION + _SUITE.encrypt(original, self._key, _context(digest))


class ReadingKey:
    def __init__(self, text: str, source: str = "the reading key") -> None:
        if not re.fullmatch(f"{READING_KEY_PREFIX}[0-9a-f]{{64}}", text):
            raise ConfigError(f"{source} is not a reading key from `tracekeep vault init`")
        self._key = X25519PrivateKey.from_private_bytes(bytes.fromhex(text[-64:]))
        self.public = PublicKey(PUBLIC_KEY_PREFIX + self._key.public_key().public_bytes_raw().hex())

    @classmethod
    def create(cls, file: Path) -> Self:
        """Writes a new key to a file that only its owner can read. Never overwrites."""
        text = READING_KEY_PREFIX + X25519PrivateKey.generate().private_bytes_raw().hex()
        try:
            descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError as error:
            raise ConfigError(f"cannot create {file}: {error.strerror}") from None
        with os.fdopen(descriptor, "w", encoding="ascii") as written:
            written.write(text + "\n")
            written.flush()
            os.fsync(descriptor)
        return cls(text)

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            with file.open(encoding="utf-8-sig", errors="replace") as opened:
                return cls(opened.read(1024).strip(), str(file))
        except OSError as error:
            raise ConfigError(f"cannot read the reading key {file}: {error.strerror}") from None

    def unseal(self, digest: str, sealed: bytes) -> bytes:
        if sealed[:1] != _VERSION:
            raise UnreadableError("the original is damaged, or from a newer tracekeep")
        try:
            return _SUITE.decrypt(sealed[1:], self._key, _context(digest))
        except (InvalidTag, ValueError):
            raise UnreadableError("the original is damaged, or was changed") from None


def reading_keys(files: Iterable[Path]) -> list[ReadingKey]:
    """Those in `files` and in `TRACEKEEP_READING_KEY`."""
    keys = [ReadingKey.read(file) for file in files]
    if text := os.environ.get("TRACEKEEP_READING_KEY", "").strip():
        keys.append(ReadingKey(text, "TRACEKEEP_READING_KEY"))
    return keys
