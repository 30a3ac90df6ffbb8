"""The `when` of a sampling rule."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from tracekeep.conventions.enums import FailureType, HandoffState, StepKind
from tracekeep.conventions.findings import FindingKind
from tracekeep.processors.config.fields import (
    NUMBER,
    ListOf,
    Lower,
    MapOf,
    Pattern,
    Section,
    Upper,
    parse_seconds,
)

_BOUNDS = {">": "above", ">=": "min", "<": "below", "<=": "max"}
_COMPARISON = re.compile(r"\s*(>=|<=|>|<|==?)\s*(.+)")

Scalar = bool | int | float | str


def _unambiguous(value: Any) -> Any:
    """YAML reads the version 1.10 as the number 1.1. The parser notes how wide it was written."""
    if isinstance(value, float) and getattr(value, "_width", 0) > len(str(value)):
        raise ValueError(f"YAML reads this as {value}; write that, or put the text in quotes")
    return value


Exact = Annotated[Scalar, BeforeValidator(_unambiguous)]


class Range(Section):
    """Bounds on a number. Also written as text: "> 30", ">= 400", "100..200"."""

    min: float | None = None
    max: float | None = None
    above: float | None = None
    below: float | None = None

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        lower = [bound for bound in (self.min, self.above) if bound is not None]
        upper = [bound for bound in (self.max, self.below) if bound is not None]
        if not lower and not upper:
            raise ValueError('a range needs a bound, such as "> 30"')
        if max(lower, default=-math.inf) > min(upper, default=math.inf):
            raise ValueError("the lower bound is above the upper bound")
        return self

    def holds(self, number: float) -> bool:
        return (
            (self.min is None or number >= self.min)
            and (self.max is None or number <= self.max)
            and (self.above is None or number > self.above)
            and (self.below is None or number < self.below)
        )


def _number(value: Any) -> float:
    text = str(value).strip().lower().removeprefix("$").replace("_", "")
    if not re.fullmatch(NUMBER, text):
        raise ValueError(f"{value} is not a number")
    return float(text)


def _range_reader(read: Callable[[Any], float]) -> BeforeValidator:
    def read_range(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {bound: read(number) for bound, number in value.items()}
        text = str(value)
        if match := _COMPARISON.fullmatch(text):
            bounds = [_BOUNDS[match[1]]] if match[1] in _BOUNDS else ["min", "max"]
            return dict.fromkeys(bounds, read(match[2]))
        low, dots, high = text.partition("..")
        if not dots:
            raise ValueError(f'{value} needs a comparison: write ">= {value}" or "== {value}"')
        return {"min": read(low), "max": read(high)}

    return BeforeValidator(read_range)


_TEXT_OR_MAPPING = WithJsonSchema({"type": ["string", "object"]})
NumberRange = Annotated[Range, _range_reader(_number), _TEXT_OR_MAPPING]
DurationRange = Annotated[Range, _range_reader(parse_seconds), _TEXT_OR_MAPPING]


class ValueTest(Section):
    """A test of one value. Every operator given must hold."""

    equals: Exact | None = None
    one_of: list[Exact] | None = Field(default=None, min_length=1)
    glob: str | None = None
    regex: Pattern | None = None
    range: NumberRange | None = None
    exists: bool | None = None

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        given = [value for _, value in self if value is not None]
        if not given:
            raise ValueError("give a value, or one of equals, one_of, glob, regex, range, exists")
        if self.exists is False and len(given) > 1:
            raise ValueError("'exists: false' cannot go with another operator")
        return self


def _shorthand(value: Any) -> Any:
    if value is None or isinstance(value, Mapping):
        return value
    if isinstance(value, list):
        return {"one_of": value}
    if isinstance(value, str):
        if re.fullmatch(rf"\s*([<>]=?|==|{NUMBER}\s*\.\.)\s*{NUMBER}\s*", value):
            return {"range": value}
        if "*" in value:
            return {"glob": value}
    return {"equals": value if isinstance(value, Scalar) else str(value)}


Test = Annotated[
    ValueTest, BeforeValidator(_shorthand, json_schema_input_type=Scalar | list[Scalar] | ValueTest)
]


class Condition(Section):
    """Every part given must hold, each on any span of the trace."""

    status: Annotated[Literal["error", "ok", "unset"], Lower] | None = None
    """A span has this status."""
    duration: DurationRange | None = None
    """Wall time from the first start to the last end."""
    span_count: NumberRange | None = None
    """Spans in the trace."""
    tokens: NumberRange | None = None
    """Input and output tokens, each counted once."""
    cost: NumberRange | None = None
    """Estimated US dollars."""
    service: Test | None = None
    """A span's service."""
    span_name: Test | None = None
    """A span's name, before redaction."""
    step_kind: ListOf[Annotated[StepKind, Lower]] = []
    """A span is a step of one of these kinds."""
    failure_type: ListOf[Annotated[FailureType, Upper]] = []
    """A span has a failure of one of these types."""
    handoff_state: ListOf[Annotated[HandoffState, Upper]] = []
    """A span is a handoff in one of these states."""
    finding: ListOf[Annotated[FindingKind, Lower]] = []
    """The trace has one of these findings."""
    transfer: bool | None = None
    """Control passes from one agent to another."""
    attributes: MapOf[Test] = {}
    """Attributes of a span or its resource, inferred `tracekeep.*` ones included."""
    span: "Condition | None" = None
    """Holds on one and the same span; duration, tokens and cost are then that span's."""
    all: list["Condition"] = []
    """All of these hold."""
    any: list["Condition"] = []
    """At least one of these holds."""
    not_: "Condition | None" = Field(default=None, alias="not")
    """This does not hold."""

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        for name in self.model_fields_set:
            if getattr(self, name) in (None, [], {}):
                raise ValueError(f"'{name.rstrip('_')}' is empty")
        if not self.model_fields_set:
            raise ValueError("the condition is empty")
        if self.span and self.span.names_a_finding():
            raise ValueError("a finding is about a whole trace, so it cannot be under 'span'")
        return self

    def names_a_finding(self) -> bool:
        inner = [*self.all, *self.any, *filter(None, [self.not_])]
        return bool(self.finding) or any(condition.names_a_finding() for condition in inner)
