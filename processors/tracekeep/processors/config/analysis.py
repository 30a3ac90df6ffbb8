"""The `findings` and `console` sections."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from tracekeep.conventions.findings import FindingKind
from tracekeep.processors.config.fields import ListOf, Lower, MapOf, Rate, Seconds, Secret, Section


class RepeatedTool(Section):
    calls: int = Field(default=6, ge=2)
    """How many calls of one tool."""
    within: Seconds = Field(default=20.0, gt=0)
    """From the start of the first to the start of the last."""


class BlindRetry(Section):
    repeats: int = Field(default=1, ge=1)
    """How often the call is repeated after the failure."""


class DeniedLoop(Section):
    calls: int = Field(default=3, ge=2)
    """How many calls, from the first refusal on."""


class EmptyRetrieval(Section):
    tools: ListOf[str] = ["*search*", "*retriev*", "*lookup*"]
    """Globs of the tools that count as retrievals, beside retriever steps."""


class ExternalWait(Section):
    share: Rate = Field(default=0.8, gt=0)
    """The part of the wall time spent waiting."""
    min_duration: Seconds = 10.0
    """Shorter runs are left alone."""


class Findings(Section):
    repeated_tool: RepeatedTool = Field(default_factory=RepeatedTool)
    blind_retry: BlindRetry = Field(default_factory=BlindRetry)
    denied_loop: DeniedLoop = Field(default_factory=DeniedLoop)
    empty_retrieval: EmptyRetrieval = Field(default_factory=EmptyRetrieval)
    external_wait: ExternalWait = Field(default_factory=ExternalWait)
    disable: ListOf[Annotated[FindingKind, Lower]] = []
    """Findings to switch off."""


def listening_address(address: str) -> str:
    match = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", address)
    if not match or int(match[1]) > 65535:
        raise ValueError("not a host and a port; write 127.0.0.1:4319")
    return address


def _origin(url: str) -> str:
    if not re.fullmatch(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5})?/?", url):
        raise ValueError("write a scheme and a host, with no path: https://traces.example.com")
    return url.rstrip("/").lower()


def _trace_link(url: str) -> str:
    if not re.match(r"https?://[^/]", url) or "{trace_id}" not in url:
        raise ValueError("write an http or https address with {trace_id} in it")
    return url


class Proxy(Section):
    """A single sign-on proxy, which names the user in a header."""

    secret: Secret
    """The proxy sends it as `X-Tracekeep-Proxy-Secret`, so that nothing else can name a user."""
    user_header: str = Field(default="X-Forwarded-User", pattern=r"^[A-Za-z0-9-]+$")
    groups_header: str = Field(default="X-Forwarded-Groups", pattern=r"^[A-Za-z0-9-]+$")
    """Holds the user's groups, with commas between them."""
    deciders: ListOf[str] = []
    """Globs of the users who may decide. Everyone else can only view."""
    decider_groups: ListOf[str] = []
    """Groups whose members may decide."""

    @model_validator(mode="after")
    def _secret_is_long(self) -> Self:
        if len(self.secret.get_secret_value()) < 16:
            raise ValueError("'secret' needs 16 characters or more")
        return self


class Console(Section):
    listen: Annotated[str, AfterValidator(listening_address)] = "127.0.0.1:4319"
    """Port 0 takes any free port."""
    url: Annotated[str, AfterValidator(_origin)] | None = None
    """The address that browsers use, if it is not the one listened on. Other hosts are refused."""
    session: Seconds = Field(default=43200.0, gt=0)
    """How long a login by link lasts."""
    proxy: Proxy | None = None
    """With it, the proxy logs people in and no links are made."""
    links: MapOf[Annotated[str, AfterValidator(_trace_link)]] = {}
    """Links to a trace in other tools, by label. `{trace_id}` is filled in."""
