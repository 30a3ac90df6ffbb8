"""The `sampling` section."""

from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from tracekeep.processors.config.conditions import Condition
from tracekeep.processors.config.fields import ListOf, Lower, Name, Rate, Seconds, Section

ROUTINE = "routine"
NON_LLM = "non_llm"


class Builtin(StrEnum):
    """The built-in keeps, in the order in which they name a trace."""

    FAILURE = "failure"
    HANDOFF = "handoff"
    WRITE = "write"
    UNFINISHED = "unfinished"


class Target(Section):
    per_second: float = Field(gt=0, allow_inf_nan=False)
    """Traces to keep each second."""
    by: ListOf[str] = []
    """Attribute keys whose values share the target equally, so that rare values stay visible."""


class Rule(Section):
    name: Name
    """Written on kept spans as `tracekeep.sampling.rule`."""
    when: Condition | None = None
    """Without it, the rule takes every trace that reaches it."""
    rate: Rate | None = None
    """The share of matching traces to keep."""
    target: Target | None = None
    """In place of a rate."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.rate is None) == (self.target is None):
            raise ValueError("a rule needs either 'rate' or 'target'")
        if self.when is None and "when" in self.model_fields_set:
            raise ValueError("'when' is empty; leave it out to match every trace")
        if self.name in {*Builtin, ROUTINE, NON_LLM}:
            raise ValueError(f"'{self.name}' is the name of a built-in rule")
        return self


class Sampling(Section):
    routine_rate: Rate = 0.05
    """The share of routine LLM traces to keep."""
    by: Annotated[Literal["trace", "session"], Lower] = "trace"
    """With `session`, the traces of one conversation are kept or dropped together."""
    rules: ListOf[Rule] = Field(default=[], max_length=1000)
    """Tried in order after the built-in keeps. The first match wins."""
    disable: ListOf[Annotated[Builtin, Lower]] = []
    """Built-in keeps to switch off."""
    max_wait: Seconds = Field(default=900.0, gt=0)
    """Quiet time after which a trace that has not finished is decided anyway."""

    @field_validator("rules")
    @classmethod
    def _names_differ(cls, rules: list[Rule]) -> list[Rule]:
        names = [rule.name for rule in rules]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two rules are named '{repeated}'")
        return rules
