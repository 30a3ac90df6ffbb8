"""The sampling policy: which rule takes a trace, and at what threshold."""

from collections.abc import Callable
from functools import lru_cache
from itertools import takewhile
from typing import Any, Final

from tracekeep.conventions.vocabulary import Role, vocabulary
from tracekeep.processors.classify import facts
from tracekeep.processors.classify.classifier import text_of
from tracekeep.processors.config.sampling import NON_LLM, ROUTINE, Builtin, Rule, Sampling
from tracekeep.processors.memo import Memo
from tracekeep.processors.model import Attributes, Origin
from tracekeep.processors.sampling.conditions import SPAN_NAME, STATUS, Conditions, Predicate
from tracekeep.processors.sampling.target import TargetRate
from tracekeep.processors.sampling.threshold import threshold_for
from tracekeep.processors.sampling.trace import Seen, Trace

_CLASS_BY_BUILTIN: Final = {
    Builtin.FAILURE: facts.FAILURE,
    Builtin.HANDOFF: facts.HANDOFF,
    Builtin.WRITE: facts.WRITE,
    Builtin.UNFINISHED: facts.UNFINISHED,
}
_STATUS_NAMES: Final = {1: "ok", 2: "error"}
_ALWAYS: Final = Predicate(lambda _bits, _measures: True, True)


class _CompiledRule:
    def __init__(self, rule: Rule, conditions: Conditions) -> None:
        self.name = rule.name
        self.rate = rule.rate
        self.holds, self.lasting = conditions.compile(rule.when) if rule.when else _ALWAYS
        self.group_keys = rule.target.by if rule.target else []
        self.target = TargetRate(rule.target.per_second) if rule.target else None


class Rules:
    def __init__(
        self, config: Sampling, digest: Callable[[Any], str], findings: Callable[[Trace], set[str]]
    ) -> None:
        self._findings = lru_cache(maxsize=1)(findings)  # several rules may ask about one trace
        self._conditions = Conditions(digest, self._findings)
        self.use_findings = any(rule.when and rule.when.names_a_finding() for rule in config.rules)
        self._rules = [_CompiledRule(rule, self._conditions) for rule in config.rules]
        self._builtins = [
            (n.value, c) for n, c in _CLASS_BY_BUILTIN.items() if n not in config.disable
        ]
        self._routine = (ROUTINE, threshold_for(config.routine_rate))
        self._group_keys = {key for rule in self._rules for key in rule.group_keys}
        self._session_keys = vocabulary().roles[Role.SESSION] if config.by == "session" else []
        bits = self._conditions.attribute_bits
        self._profile_bits: Final[Memo[facts.Profile, int]] = Memo(
            lambda profile: bits(facts.inferred_attributes(profile))
        )
        self._origin_bits: Final[Memo[Origin, int]] = Memo(lambda o: bits(o.resource), limit=256)
        self._field_bits: Final[Memo[tuple[str, int], int]] = Memo(
            lambda fields: bits(
                {SPAN_NAME: fields[0], STATUS: _STATUS_NAMES.get(fields[1], "unset")}
            )
        )
        # These can keep a trace before it ends, as no rule before them could thin it out.
        certain = takewhile(lambda rule: rule.rate == 1, self._rules)
        self._eager = [rule for rule in certain if rule.lasting]
        self.kept_classes = sum(classes for _, classes in self._builtins)
        self.watch_spans = bool(self._rules or self._session_keys)
        self.keeps_all = config.routine_rate == 1 and all(rule.rate == 1 for rule in self._rules)

    def watch(
        self,
        trace: Trace,
        span: Seen,
        name: str,
        status: int,
        attributes: Attributes,
        origin: Origin,
    ) -> None:
        """Notes on the trace what the rules will want to know of this span."""
        if trace.session is None:
            for key in self._session_keys:
                if attributes.get(key):
                    trace.session = text_of(attributes[key])
                    break
        if not self._rules:
            return
        trace.start, trace.end = min(trace.start, span.start), max(trace.end, span.end)
        bits = self._conditions.attribute_bits(attributes) | self._profile_bits[span.profile]
        bits |= self._origin_bits[origin] | self._field_bits[name[:1024], status]
        trace.bits |= self._conditions.with_span_bits(bits, span)
        for key in self._group_keys:
            value = attributes.get(key, origin.resource.get(key))
            if value is not None:
                trace.group = {key: str(value)[:128], **(trace.group or {})}

    def builtin(self, classes: int) -> str | None:
        for name, kept in self._builtins:
            if classes & kept:
                return name
        return None

    def eager_match(self, trace: Trace) -> str | None:
        for rule in self._eager:
            if rule.holds(trace.bits, trace):
                return rule.name
        return None

    def choose(self, trace: Trace, now: float) -> tuple[str, int]:
        """The rule and its threshold, for a trace that no built-in keeps."""
        for rule in self._rules:
            if rule.holds(trace.bits, trace):
                if rule.target is None:
                    return rule.name, threshold_for(rule.rate or 0)
                group = tuple([(trace.group or {}).get(key) for key in rule.group_keys])
                return rule.name, threshold_for(rule.target.rate(group, now))
        return self._routine if trace.classes & facts.LLM else (NON_LLM, 0)
