"""Finds the secret key, the same way for every part of the product."""

import contextlib
import hmac
import logging
import os
import secrets
import tempfile
from functools import cache
from pathlib import Path
from typing import Final

import platformdirs

from tracekeep.processors.config import Config
from tracekeep.processors.errors import ConfigError

MIN_KEY_LENGTH: Final = 32

logger = logging.getLogger("tracekeep")


class Key:
    def __init__(self, secret: str, source: str = "the key") -> None:
        if len(secret) < MIN_KEY_LENGTH:
            raise ConfigError(
                f"{source} has {len(secret)} characters; a key needs {MIN_KEY_LENGTH} or more"
            )
        self.secret = os.fsencode(secret)
        self.id = self.derive("key id")[:4].hex()

    def derive(self, purpose: str) -> bytes:
        """32 bytes by HKDF-SHA256, so that no digest, whatever its text, reveals them."""
        extracted = hmac.digest(b"tracekeep", self.secret, "sha256")
        return hmac.digest(extracted, purpose.encode() + b"\x01", "sha256")

    def __repr__(self) -> str:
        return f"Key(id={self.id})"


def data_directory() -> Path:
    home = os.environ.get("TRACEKEEP_HOME")
    return Path(home).expanduser() if home else platformdirs.user_data_path("tracekeep")


def explicit_key(config: Config) -> Key | None:
    """The key from `TRACEKEEP_KEY` or `key.file`, which several hosts can share."""
    if secret := os.environ.get("TRACEKEEP_KEY", "").strip():
        return Key(secret, "TRACEKEEP_KEY")
    return _read(config.key.file) if config.key.file else None


def lasting_key(config: Config) -> Key:
    """A key that the next process will find too."""
    try:
        return explicit_key(config) or _local_key()
    except OSError as error:
        raise ConfigError(
            f"cannot keep a key in {data_directory()} ({error.strerror}); "
            "set TRACEKEEP_KEY, or TRACEKEEP_HOME to a writable folder"
        ) from None


def process_key(config: Config) -> Key:
    """The lasting key or, where none can be written, a random one for this process."""
    try:
        return explicit_key(config) or _local_key()
    except OSError:
        return _random_key()


def retired_keys(config: Config) -> list[Key]:
    return [_read(file) for file in config.key.retired_files]


@cache
def _random_key() -> Key:
    logger.warning(
        "cannot keep a key in %s, so this process uses a random key and its digests will match "
        "no other's; set TRACEKEEP_KEY",
        data_directory(),
    )
    return Key(secrets.token_hex(32))


def _read(file: Path) -> Key:
    try:
        return Key(file.read_text(encoding="utf-8-sig").strip(), f"the key in {file}")
    except OSError as error:
        raise ConfigError(f"cannot read the key file {file}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"the key file {file} is not UTF-8 text") from None


def _local_key() -> Key:
    file = data_directory() / "key"
    if not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Linking a finished file lets exactly one of several racing processes win.
        with tempfile.NamedTemporaryFile("w", dir=file.parent, encoding="ascii") as draft:
            draft.write(secrets.token_hex(32) + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, file)
    return _read(file)
