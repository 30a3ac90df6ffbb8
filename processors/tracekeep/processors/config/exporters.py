"""The `exporters` section: where kept spans and redacted logs go."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from tracekeep.processors.config.fields import (
    Expanded,
    File,
    ListOf,
    Lower,
    MapOf,
    Name,
    Seconds,
    Secret,
    Section,
)

Signal = Literal["traces", "logs", "metrics"]
Protocol = Annotated[
    Literal["grpc", "http/protobuf", "http/json"],
    BeforeValidator(lambda name: "http/protobuf" if name == "http" else name),
    Lower,
]


class ClientTls(Section):
    ca_file: File | None = None
    """Certificates to trust, in place of the system's."""
    cert_file: File | None = None
    """Our certificate, for mutual TLS."""
    key_file: File | None = None
    """Its private key."""

    @model_validator(mode="after")
    def _files_are_usable(self) -> Self:
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("'cert_file' and 'key_file' go together")
        for name, file in self:
            if file and not file.is_file():
                raise ValueError(f"{name}: there is no file {file}")
        return self


class Exporter(Section):
    endpoint: Expanded | None = None
    """An OTLP address. `https://` means TLS. Over HTTP, `/v1/traces` or its twin is appended."""
    file: File | None = None
    """In place of an endpoint: a file to append to (`.jsonl` or `.pb`, and `.gz` to compress)."""
    name: Name | None = None
    """The label in metrics and logs. By default the host and port, or the file's name."""
    protocol: Protocol | None = None
    """By default `grpc`, or `http/protobuf` for port 4318 or an address with a path."""
    append_path: bool = True
    """With `false`, an HTTP endpoint is used exactly as given."""
    headers: MapOf[Secret] = {}
    """Sent with each request. `${NAME}` takes an environment variable."""
    compression: Annotated[Literal["gzip", "none"], Lower] = "gzip"
    """Of each request."""
    timeout: Seconds = Field(default=10.0, gt=0)
    """For each attempt."""
    tls: ClientTls = Field(default_factory=ClientTls)
    signals: ListOf[Annotated[Signal, Lower]] = ["traces", "logs", "metrics"]
    """What this destination takes."""

    @field_validator("endpoint")
    @classmethod
    def _is_an_address(cls, endpoint: str | None) -> str | None:
        if endpoint is None:
            return None
        address = urlsplit(endpoint.strip())
        if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
            raise ValueError("write the endpoint as http://host:port or https://host:port")
        if address.username:
            raise ValueError("put credentials in 'headers', not in the endpoint")
        return address.geturl()

    @field_validator("headers")
    @classmethod
    def _are_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
                raise ValueError("a header's name may hold only letters, digits and . _ -")
            if not re.fullmatch(r"[ -~]*", value.get_secret_value()):
                raise ValueError(f"the header {name} may hold only printable ASCII")
        return headers

    @model_validator(mode="after")
    def _has_one_destination(self) -> Self:
        if (self.endpoint is None) == (self.file is None):
            raise ValueError("an exporter needs either 'endpoint' or 'file'")
        if any(file for _, file in self.tls) and not (self.endpoint or "").startswith("https:"):
            raise ValueError("'tls' needs an https:// endpoint")
        return self

    @property
    def label(self) -> str:
        return self.name or (self.file.name if self.file else urlsplit(self.endpoint or "").netloc)

    @property
    def wire_protocol(self) -> str:
        address = urlsplit(self.endpoint or "")
        looks_like_http = address.port == 4318 or address.path.strip("/")
        return self.protocol or ("http/protobuf" if looks_like_http else "grpc")

    def url(self, signal: Signal) -> str:
        address = urlsplit(self.endpoint or "")
        base = re.sub(r"(/v1/(traces|logs|metrics))?/*$", "", address.path, count=1)
        return address._replace(
            path=f"{base}/v1/{signal}" if self.append_path else address.path
        ).geturl()
