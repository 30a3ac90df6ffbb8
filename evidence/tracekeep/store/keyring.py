"""Encrypts rows with AES-256-GCM, under keys derived from the lasting key.

A sealed value is a version byte, the key's id, a random nonce and the ciphertext of some JSON.
"""

import json
import os
from typing import Any, Final, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tracekeep.processors.config import Config
from tracekeep.processors.keys import lasting_key, retired_keys
from tracekeep.processors.redaction.digest import Digester
from tracekeep.store.errors import UnreadableError

T = TypeVar("T")

_VERSION: Final = b"\x01"
_ID_END: Final = 5
_NONCE_END: Final = _ID_END + 12


class Keyring:
    def __init__(self, config: Config) -> None:
        self.current = lasting_key(config)
        self.keys = {key.id: key for key in (self.current, *retired_keys(config))}
        self.digest = Digester(self.current).digest
        self.digesters = [Digester(key) for key in self.keys.values()]
        self._ciphers = {id: AESGCM(key.derive("sealed rows 1")) for id, key in self.keys.items()}

    def digests(self, value: Any) -> list[str]:
        """Under the current key and each retired one, for finding older rows."""
        return [digester.digest(value) for digester in self.digesters]

    def seal(self, value: Any, place: str) -> bytes:
        """It opens only with the same `place`, so it cannot be moved to another row."""
        plain = json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()
        nonce = os.urandom(_NONCE_END - _ID_END)
        sealed = self._ciphers[self.current.id].encrypt(nonce, plain, place.encode())
        return _VERSION + bytes.fromhex(self.current.id) + nonce + sealed

    def unseal(self, sealed: bytes | None, place: str, kind: type[T]) -> T:
        if sealed is None:
            raise UnreadableError(f"{place} was erased")
        if sealed[:1] != _VERSION:
            raise UnreadableError(f"{place} is damaged, or from a newer tracekeep")
        key_id = sealed[1:_ID_END].hex()
        if key_id not in self._ciphers:
            raise UnreadableError(
                f"{place} is encrypted with key {key_id}, and ours is {self.current.id}; "
                "use the same key everywhere, or list the older one in key.retired_files"
            )
        try:
            nonce, ciphertext = sealed[_ID_END:_NONCE_END], sealed[_NONCE_END:]
            plain = self._ciphers[key_id].decrypt(nonce, ciphertext, place.encode())
        except (InvalidTag, ValueError):
            raise UnreadableError(f"{place} is damaged, or was changed") from None
        return msgspec.convert(json.loads(plain), kind)

    def unseal_for_listing(self, sealed: bytes | None, place: str) -> dict[str, Any]:
        """Empty if it cannot be read: one such row must not hide the others."""
        try:
            return self.unseal(sealed, place, dict)
        except UnreadableError:
            return {}
