"""The destination that the standard `OTEL_EXPORTER_OTLP_*` variables describe."""

import os
from typing import Any, Final

from opentelemetry.util.re import parse_env_headers
from pydantic import ValidationError

from tracekeep.processors.config.exporters import Exporter, Signal
from tracekeep.processors.config.loading import describe
from tracekeep.processors.errors import ConfigError

_PREFIX: Final = "OTEL_EXPORTER_OTLP_"
# The specification counts this timeout in milliseconds and Python's SDK in seconds.
_LONGEST_IN_SECONDS: Final = 120


def exporter_from_environment(signal: Signal) -> Exporter:
    def for_signal(name: str) -> str:
        return os.environ.get(f"{_PREFIX}{signal.upper()}_{name}", "").strip()

    def setting(name: str) -> str:
        return for_signal(name) or os.environ.get(_PREFIX + name, "").strip()

    protocol = setting("PROTOCOL").lower()
    endpoint = setting("ENDPOINT") or f"http://localhost:{4318 if 'http' in protocol else 4317}"
    if "://" not in endpoint:
        endpoint = f"{'http' if setting('INSECURE').lower() == 'true' else 'https'}://{endpoint}"
    files = {"ca_file": "CERTIFICATE", "cert_file": "CLIENT_CERTIFICATE", "key_file": "CLIENT_KEY"}
    settings: dict[str, Any] = {
        "endpoint": endpoint,
        "protocol": protocol or None,
        "append_path": not for_signal("ENDPOINT"),
        "headers": dict(parse_env_headers(setting("HEADERS"), liberal=True)),
        "compression": setting("COMPRESSION").lower().replace("deflate", "gzip") or "none",
    }
    if endpoint.startswith("https:"):
        settings["tls"] = {name: setting(variable) or None for name, variable in files.items()}
    if timeout := setting("TIMEOUT"):
        in_milliseconds = timeout.isdecimal() and int(timeout) > _LONGEST_IN_SECONDS
        settings["timeout"] = f"{timeout}ms" if in_milliseconds else timeout
    try:
        return Exporter.model_validate(settings)
    except ValidationError as errors:
        error = errors.errors()[0]
        variable = str(error["loc"][0]).upper() if error["loc"] else "*"
        raise ConfigError(f"{_PREFIX}{variable}: {describe(error)}") from None
