"""The `gateway` section."""

import ipaddress
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, ByteSize, Field, SecretStr, field_validator, model_validator

from tracekeep.processors.config.fields import File, ListOf, Seconds, Secret, Section, Size

MIN_TOKEN_LENGTH = 16


def host_and_port(address: str) -> tuple[str, int]:
    parts = urlsplit(f"//{address}")
    if not parts.hostname or not parts.port or parts.path:
        raise ValueError("write an address as host:port, such as 127.0.0.1:4317")
    return parts.hostname, parts.port


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _address(value: Any) -> str | None:
    text = str(value).strip().lower()
    if text in ("none", "false", "off"):
        return None
    text = f"127.0.0.1:{text}" if text.isdecimal() else text
    host_and_port(text)
    return text


Address = Annotated[
    str | None, BeforeValidator(_address, json_schema_input_type=str | int | bool | None)
]


class ServerTls(Section):
    cert_file: File
    """The gateway's certificate chain."""
    key_file: File
    """Its private key."""
    client_ca_file: File | None = None
    """With it, senders must show a certificate that this authority signed."""


class Outbox(Section):
    directory: File | None = None
    """By default, `outbox` in the data directory. Each gateway needs its own."""
    size: Size = ByteSize(2**30)
    """When it is full, routine data goes first, and then senders are told to retry."""


class Gateway(Section):
    grpc: Address = "127.0.0.1:4317"
    """Where to take OTLP/gRPC, or `off`."""
    http: Address = "127.0.0.1:4318"
    """Where to take OTLP/HTTP and serve `/metrics`, `/healthz` and `/readyz`, or `off`."""
    tls: ServerTls | None = None
    tokens: ListOf[Secret] = []
    """Bearer tokens that senders must show. `${NAME}` takes an environment variable."""
    allow_unauthenticated: bool = False
    """Listen beyond loopback with neither tokens nor client certificates."""
    root_wait: Seconds = 10.0
    """Quiet time after a trace's root, before a routine verdict. Replay uses it too."""
    dry_run: bool = False
    """Redact and mark verdicts, but drop nothing."""
    held: Size = ByteSize(512 * 2**20)
    """Memory for spans that wait for a verdict."""
    max_request: Size = ByteSize(64 * 2**20)
    """The largest request, after decompression."""
    outbox: Outbox = Field(default_factory=Outbox)

    @field_validator("tokens")
    @classmethod
    def _are_hard_to_guess(cls, tokens: list[SecretStr]) -> list[SecretStr]:
        if any(len(token.get_secret_value()) < MIN_TOKEN_LENGTH for token in tokens):
            raise ValueError(f"a token needs {MIN_TOKEN_LENGTH} characters or more")
        return tokens

    @model_validator(mode="after")
    def _listens_safely(self) -> Self:
        if not self.addresses:
            raise ValueError("'grpc' and 'http' are both off")
        if self.grpc == self.http:
            raise ValueError("'grpc' and 'http' need different ports")
        is_guarded = (
            self.tokens or (self.tls and self.tls.client_ca_file) or self.allow_unauthenticated
        )
        for address in self.addresses:
            if not is_guarded and not is_loopback(host_and_port(address)[0]):
                raise ValueError(
                    f"{address} is beyond loopback and has no authentication; set 'tokens' or "
                    "'tls.client_ca_file', or say 'allow_unauthenticated: true'"
                )
        return self

    @property
    def addresses(self) -> list[str]:
        return [address for address in (self.grpc, self.http) if address]
