"""The `store`, `vault` and `handoffs` sections."""

from tracekeep.processors.config.fields import Section


class Store(Section):
    traces: bool = False
    """Whether kept spans are stored too."""


class Vault(Section):
    @property
    def enabled(self) -> bool:
        return False


class Handoffs(Section):
    pass
