"""Where the console listens, and the names under which it answers."""

import ipaddress
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from tracekeep.processors.config.analysis import Console
from tracekeep.processors.errors import ConfigError

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")


class Address(NamedTuple):
    host: str
    port: int
    public_url: str | None

    @classmethod
    def of(cls, settings: Console) -> Self:
        host, _, port = settings.listen.lower().rpartition(":")
        address = cls(host, int(port), settings.url)
        if not address.is_loopback and not settings.url:
            raise ConfigError(
                f"the console would listen on {host}, beyond loopback; "
                "set console.url to the address that browsers use"
            )
        return address

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def url(self) -> str:
        return self.public_url or f"http://{self.host}:{self.port}"

    @property
    def origins(self) -> set[str]:
        """Any other name may be someone else's, pointed at this machine."""
        hosts = (self.host, *_LOOPBACK_NAMES) if self.is_loopback else ()
        urls = {self.url, *(f"http://{host}:{self.port}" for host in hosts)}
        return {url.removesuffix(":443" if url.startswith("https") else ":80") for url in urls}

    @property
    def hosts(self) -> set[str]:
        return {urlsplit(origin).netloc for origin in self.origins}
