"""Compiles a rule's `when`.

Each test of a single span gets a bit. A trace gathers the bits of its spans as they come, so no
span is read twice, and a condition is then a function of those bits and a few measures.
"""

from collections.abc import Callable
from typing import Any, Final, NamedTuple, Protocol

from tracekeep.conventions import attributes as keys
from tracekeep.processors.config.conditions import Condition, Range, ValueTest
from tracekeep.processors.config.fields import compile_pattern, glob_matcher
from tracekeep.processors.memo import Memo
from tracekeep.processors.model import Attributes

# Fields of a span are tested as attributes, under keys that no attribute can have.
SPAN_NAME: Final = "\0name"
STATUS: Final = "\0status"


class Measures(Protocol):
    def duration(self) -> float: ...
    def span_count(self) -> int: ...
    def tokens(self) -> int: ...
    def cost(self) -> float: ...


class Predicate(NamedTuple):
    holds: Callable[[int, Measures], bool]
    # Once true it stays true as more spans come, so the trace need not wait for them.
    lasting: bool


class Conditions:
    def __init__(self, digest: Callable[[Any], str], findings: Callable[[Any], set[str]]) -> None:
        self._digest = digest
        self._findings = findings
        self._next_bit = 1
        self._tests: dict[str, list[tuple[int, Callable[[Any], bool]]]] = {}
        self._bits_by_text: dict[str, Memo[str, int]] = {}
        self._on_one_span: list[tuple[int, Predicate]] = []

    def attribute_bits(self, attributes: Attributes) -> int:
        bits = 0
        for key in filter(attributes.__contains__, self._tests):
            value = attributes[key]
            bits |= self._bits_by_text[key][value] if type(value) is str else self._bits(key, value)
        return bits

    def with_span_bits(self, bits: int, span: Measures) -> int:
        """Adds the bits of the `span:` conditions that this span meets."""
        for bit, predicate in self._on_one_span:
            if predicate.holds(bits, span):
                bits |= bit
        return bits

    def compile(self, condition: Condition) -> Predicate:
        parts = [self._attribute(key, test) for key, test in _attribute_tests(condition)]
        if condition.span:
            inner = self.compile(condition.span)
            bit = self._new_bit()
            self._on_one_span.append((bit, inner))
            parts.append(Predicate(lambda bits, _: bits & bit != 0, True))
        for measure in ("duration", "span_count", "tokens", "cost"):
            if bounds := getattr(condition, measure):
                parts.append(_measured(measure, bounds))
        parts += map(self.compile, condition.all)
        if condition.any:
            parts.append(_combined(any, [self.compile(option) for option in condition.any]))
        if condition.not_:
            parts.append(_negated(self.compile(condition.not_)))
        if wanted := set(condition.finding):  # last, as it costs the most
            parts.append(Predicate(lambda _, trace: bool(wanted & self._findings(trace)), False))
        return _combined(all, parts)

    def _new_bit(self) -> int:
        bit, self._next_bit = self._next_bit, self._next_bit << 1
        return bit

    def _attribute(self, key: str, test: ValueTest) -> Predicate:
        bit = self._new_bit()
        self._tests.setdefault(key, []).append((bit, _value_test(test, self._digest)))
        self._bits_by_text[key] = Memo(lambda text: self._bits(key, text), limit=1024)
        found = Predicate(lambda bits, _: bits & bit != 0, True)
        return _negated(found) if test.exists is False else found

    def _bits(self, key: str, value: Any) -> int:
        items = (value or [None]) if isinstance(value, list | tuple) else [value]
        return sum(bit for bit, test in self._tests[key] if any(map(test, items)))


def _attribute_tests(condition: Condition) -> list[tuple[str, ValueTest]]:
    def one_of(values: list[Any]) -> ValueTest | None:
        return ValueTest(one_of=[str(value) for value in values]) if values else None

    transfer = None if condition.transfer is None else ValueTest(exists=condition.transfer)
    named = {
        STATUS: one_of([condition.status] if condition.status else []),
        SPAN_NAME: condition.span_name,
        "service.name": condition.service,
        keys.STEP_KIND: one_of(condition.step_kind),
        keys.FAILURE_TYPE: one_of(condition.failure_type),
        keys.HANDOFF_STATE: one_of(condition.handoff_state),
        keys.STEP_TRANSFER: transfer,
    }
    return [*((key, test) for key, test in named.items() if test), *condition.attributes.items()]


def _text(value: Any) -> str:
    """YAML and instrumentors disagree on types, so 200, 200.0 and "200" are all the same."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _in_range(bounds: Range, value: Any) -> bool:
    try:
        return not isinstance(value, bool) and bounds.holds(float(value))
    except (TypeError, ValueError, OverflowError):
        return False


def _value_test(test: ValueTest, digest: Callable[[Any], str]) -> Callable[[Any], bool]:
    def among(options: list[Any]) -> Callable[[Any], bool]:
        texts = {_text(option) for option in options}
        # The value may be in JSON quotes, or digested by a processor upstream.
        accepted = {form for text in texts for form in (text, f'"{text}"', digest(text))}
        return lambda value: _text(value) in accepted

    checks = []
    if test.equals is not None:
        checks.append(among([test.equals]))
    if test.one_of is not None:
        checks.append(among(test.one_of))
    if test.glob is not None:
        matches = glob_matcher([test.glob])
        checks.append(lambda value: matches(_text(value)))
    if test.regex is not None:
        search = compile_pattern(test.regex).search
        checks.append(lambda value: search(_text(value).encode(errors="replace")) is not None)
    if (bounds := test.range) is not None:
        checks.append(lambda value: _in_range(bounds, value))
    return lambda value: all(check(value) for check in checks)


def _measured(name: str, bounds: Range) -> Predicate:
    # Tokens and cost are known for sure only at the end, when repeats have been taken out.
    only_grows = name in ("duration", "span_count") and bounds.max is None and bounds.below is None
    return Predicate(lambda _, measures: bounds.holds(getattr(measures, name)()), only_grows)


def _negated(inner: Predicate) -> Predicate:
    return Predicate(lambda bits, measures: not inner.holds(bits, measures), False)


def _combined(combine: Callable[[Any], bool], parts: list[Predicate]) -> Predicate:
    if len(parts) == 1:
        return parts[0]
    return Predicate(
        lambda bits, measures: combine(part.holds(bits, measures) for part in parts),
        all(part.lasting for part in parts),
    )
