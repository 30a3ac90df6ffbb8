"""The `store`, `vault` and `handoffs` sections."""

import re
from typing import Final
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from tracekeep.processors.config.fields import Expanded, File, ListOf, Seconds, Secret, Section

PUBLIC_KEY_PREFIX: Final = "tkv1-public-"

_DAY: Final = 86400.0
_CENTURY: Final = 36500 * _DAY


class Store(Section):
    url: Secret | None = None
    """`postgresql://...` or `sqlite:///FILE`. By default, SQLite in the data directory."""
    traces: bool = False
    """Whether kept spans are stored too."""
    retention: Seconds = Field(default=14 * _DAY, gt=0, le=_CENTURY)
    """How long stored traces stay."""

    @field_validator("url")
    @classmethod
    def _names_a_database(cls, url: SecretStr | None) -> SecretStr | None:
        known = r"postgres(ql)?(\+psycopg)?://|sqlite:///(?!:memory:)."
        if url is not None and not re.match(known, url.get_secret_value()):
            raise ValueError("write the URL as postgresql://user@host/database or sqlite:///FILE")
        return url


class VaultRetention(Section):
    routine: Seconds = Field(default=7 * _DAY, ge=0, le=_CENTURY)
    """Originals of sampled traces. With 0 they are not stored."""
    must_keep: Seconds = Field(default=30 * _DAY, ge=0, le=_CENTURY)
    """Originals of failures, writes, handoffs and unfinished runs."""
    receipts: Seconds = Field(default=365 * _DAY, ge=0, le=_CENTURY)
    """The target, parameters, receipt and read-back of each write."""


class Vault(Section):
    public_key: Expanded | None = None
    """Switches the vault on. It can only encrypt; `tracekeep vault init` makes one."""
    reading_key_files: ListOf[File] = []
    """For `tracekeep reveal`. Keep these files off the hosts that write."""
    retention: VaultRetention = Field(default_factory=VaultRetention)

    @field_validator("public_key")
    @classmethod
    def _is_a_public_key(cls, key: str | None) -> str | None:
        if key is not None and not re.fullmatch(f"{PUBLIC_KEY_PREFIX}[0-9a-f]{{64}}", key):
            raise ValueError(
                f"expected the key that `tracekeep vault init` prints, {PUBLIC_KEY_PREFIX}..."
            )
        return key

    @property
    def enabled(self) -> bool:
        return self.public_key is not None


class Handoffs(Section):
    expire_after: Seconds | None = Field(default=None, gt=0, le=_CENTURY)
    """How long a ticket waits for a decision. By default, for ever."""
    webhook: Secret | None = None
    """Each new ticket is announced by a POST here, without its content."""
    webhook_secret: Secret | None = None
    """Signs each announcement, as Standard Webhooks describes."""

    @field_validator("webhook")
    @classmethod
    def _is_a_web_address(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None:
            address = urlsplit(url.get_secret_value())
            if address.scheme not in ("http", "https") or not address.hostname:
                raise ValueError("write the webhook as https://host/path")
        return url
