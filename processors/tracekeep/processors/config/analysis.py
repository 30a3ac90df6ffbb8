"""The `findings` and `console` sections."""

from tracekeep.processors.config.fields import Section


class Findings(Section):
    pass


class Console(Section):
    pass
