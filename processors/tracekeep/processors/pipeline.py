"""The core, assembled: classify, hold, decide, then annotate and redact what is kept."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Final, NamedTuple

from msgspec.structs import replace

from tracekeep.conventions import attributes as keys
from tracekeep.conventions.findings import FindingKind
from tracekeep.processors.classify.annotation import annotated
from tracekeep.processors.classify.classifier import Classifier
from tracekeep.processors.classify.facts import LLM, Profile, inferred_attributes
from tracekeep.processors.config import Config
from tracekeep.processors.config.sampling import NON_LLM, ROUTINE
from tracekeep.processors.keys import Key
from tracekeep.processors.model import STATUS_ERROR, LogRecord, Span, has_remote_parent
from tracekeep.processors.notices import warn_of_fault
from tracekeep.processors.plug_ins import plug_in
from tracekeep.processors.redaction.digest import Digester, RecordingDigester
from tracekeep.processors.redaction.redactor import Redactor
from tracekeep.processors.sampling import threshold
from tracekeep.processors.sampling.rules import Rules
from tracekeep.processors.sampling.sampler import Limits, Sampler
from tracekeep.processors.sampling.trace import Release, Seen, Trace
from tracekeep.processors.sizes import record_size
from tracekeep.processors.totals import Totals

_BATCH_SPANS: Final = 512
_DEFAULT_RULES: Final = (None, ROUTINE, NON_LLM)


class Kept(NamedTuple):
    """Redacted spans, ready for export."""

    must_keep: list[Span]
    routine: list[Span]


def gateway_limits(config: Config) -> Limits:
    """For spans that come from outside, where nothing says which are still open."""
    gateway = config.gateway
    return Limits(gateway.held, gateway.root_wait, config.sampling.max_wait, False, gateway.dry_run)


class Pipeline:
    """Not thread-safe, and does no I/O.

    An adapter may feed `sampler` with spans in its own form, which `read` then turns into a `Span`.
    """

    def __init__(
        self,
        config: Config,
        key: Key,
        limits: Limits,
        read: Callable[[Any], Span] | None = None,
    ) -> None:
        self._read = read
        self._digester = Digester(key)
        self._recorder = RecordingDigester(key) if config.vault.enabled else None
        self.totals = Totals()
        self.sampler = Sampler(self._take_policy(config), limits, self, self.totals)
        self.totals.gauges["tracekeep.held", ()] = lambda: self.sampler.bytes

    def reconfigure(self, config: Config, limits: Limits) -> None:
        """Traces in progress are judged by the new rules, from their first span."""
        sampler = self.sampler
        sampler.rules, sampler.limits = self._take_policy(config), limits
        for trace in sampler.traces.values():
            trace.bits, trace.group, trace.session = 0, None, None
            for seen in trace.held if sampler.rules.watch_spans else ():
                with suppress(Exception):  # `redacted` will meet the same fault, and count it
                    span = self.span_of(seen)
                    sampler.rules.watch(
                        trace, seen, span.name, span.status, span.attributes, span.origin
                    )

    def _take_policy(self, config: Config) -> Rules:
        self.classifier = Classifier(config.writes)
        self.redactor = Redactor(config.redaction, self._digester)
        self._span_redactor = (
            Redactor(config.redaction, self._recorder) if self._recorder else self.redactor
        )
        self.totals.safe_label = self.redactor.name
        self._findings = config.findings
        return Rules(config.sampling, self._digester.digest, self._kinds_found)

    def _kinds_found(self, trace: Trace) -> set[str]:
        """Findings read redacted spans, so only a rule that names one pays for them."""
        try:
            spans = [self.redactor.span(self._annotated(seen, seen.profile)) for seen in trace.held]
            return set(plug_in("findings", "kinds")(spans, self._findings))
        except Exception as error:
            warn_of_fault("looking for findings", error)
            return set(FindingKind)  # when in doubt, keep

    def accept_span(self, span: Span, now: float) -> None:
        sampler = self.sampler
        seen = self._classified(span)
        trace = sampler.trace(span.trace_id, now)
        if span.trace_state:
            trace.take_trace_state(span.trace_state)
        if sampler.rules.watch_spans:
            sampler.rules.watch(trace, seen, span.name, span.status, span.attributes, span.origin)
        sampler.ended(trace, seen)

    def accept_log(self, record: LogRecord, now: float) -> LogRecord:
        """Returns the record redacted. If it reports a failure or a write, its trace is kept."""
        profile = self.classifier.log(record)
        if record.trace_id and profile.classes & ~LLM:
            self.sampler.noted(self.sampler.trace(record.trace_id, now), record.span_id, profile)
        return redacted_log(record, profile, self.redactor)

    def take(self) -> Kept:
        """The spans that verdicts have released since the last call."""
        whole = Kept([], [])
        for kept in self.redacted(self.sampler.take_released()):
            whole.must_keep.extend(kept.must_keep)
            whole.routine.extend(kept.routine)
        return whole

    def redacted(self, releases: list[Release]) -> Iterator[Kept]:
        """A batch at a time, letting go of the originals. The sampler may be in use meanwhile."""
        kept = Kept([], [])
        releases.reverse()
        while releases:
            release = releases.pop()
            for seen in release.spans:
                try:
                    span = self._finished(seen, release)
                except Exception as error:
                    warn_of_fault("redacting a span", error)
                    self.totals.lost("", "traces", "unreadable", release.must_keep, 1)
                    continue
                (kept.must_keep if release.must_keep else kept.routine).append(span)
                if len(kept.must_keep) + len(kept.routine) >= _BATCH_SPANS:
                    yield kept
                    kept = Kept([], [])
        yield kept

    def shrink(self, span: Seen) -> None:
        if self._recorder:  # the vault needs the originals, so this would free nothing
            return
        try:
            span.payload = self._redacted(span, span.profile)
            span.size = record_size(span.payload)
        except Exception as error:  # `take` will meet the same fault, and count the loss
            warn_of_fault("redacting a span", error)

    def snapshot(self, payload: Any) -> Seen | None:
        try:
            assert self._read is not None
            seen = self._classified(self._read(payload))
        except Exception as error:
            warn_of_fault("reading an open span", error)
            return None
        seen.is_open = True
        return seen

    def span_of(self, seen: Seen) -> Span:
        payload = seen.payload
        if isinstance(payload, Span):
            return payload
        assert self._read is not None
        return self._read(payload)

    def _classified(self, span: Span) -> Seen:
        classifier, attributes = self.classifier, span.attributes
        layout = classifier.layout(attributes)
        error = span.status_message if span.status == STATUS_ERROR else None
        return Seen(
            span,
            record_size(span),
            span.span_id,
            span.parent_id or None,
            not span.parent_id or has_remote_parent(span.flags, span.kind),
            span.start,
            span.end,
            classifier.span(layout, span.name, attributes, error, span.events),
            classifier.usage(layout, attributes),
        )

    def _annotated(self, seen: Seen, profile: Profile) -> Span:
        span = self.span_of(seen)
        layout = self.classifier.layout(span.attributes)
        return replace(span, attributes=annotated(span.attributes, layout, profile, seen.usage))

    def _redacted(self, seen: Seen, profile: Profile) -> Span:
        redacted = self._span_redactor.span(self._annotated(seen, profile))
        if self._recorder:
            redacted.originals = self._recorder.take_originals()
        return redacted

    def _finished(self, seen: Seen, release: Release) -> Span:
        # Redacting a shrunk span again changes nothing.
        span = self._redacted(seen, _in_its_trace(seen, release))
        attributes, verdict = span.attributes, release.verdict
        earlier_rule = attributes.get(keys.SAMPLING_RULE)
        # A dry run keeps everything, so that is each span's true chance.
        least = 0 if self.sampler.limits.dry_run else verdict.threshold
        stamp = threshold.stamped(span.trace_state, span.trace_id, least, verdict.randomness)
        if not verdict.keep:
            attributes[keys.SAMPLING_WOULD_DROP] = True
        if earlier_rule in _DEFAULT_RULES or stamp != span.trace_state:
            attributes[keys.SAMPLING_RULE] = verdict.rule
        span.trace_state = stamp
        if verdict.by_session:
            attributes[keys.SAMPLING_BY_SESSION] = True
        if release.partial:
            attributes[keys.SAMPLING_PARTIAL] = True
            attributes.setdefault(keys.SAMPLING_PARTIAL_REASON, release.partial.value)
        if seen.is_open:
            attributes[keys.SAMPLING_OPEN] = True
        return span


def _in_its_trace(seen: Seen, release: Release) -> Profile:
    """The span's profile, with what other spans and log records said about it."""
    profile = seen.profile
    note = release.notes.get(seen.span_id) if release.notes else None
    if note is not None and profile.throttled:
        return note
    if profile.failure_is_vague and release.first_failure:
        profile = replace(profile, failure=release.first_failure)
    if note is not None:
        fields = ("failure", "write", "write_tool", "handoff")
        profile = replace(profile, **{f: getattr(profile, f) or getattr(note, f) for f in fields})
    return profile


def redacted_log(record: LogRecord, profile: Profile, redactor: Redactor) -> LogRecord:
    """What content told us is written down first, so that a later pass finds it too."""
    is_gen_ai = (record.event_name or str(record.attributes.get("event.name"))).startswith(
        "gen_ai."
    )
    if profile.classes & ~LLM and is_gen_ai:
        found = inferred_attributes(replace(profile, kind=None))
        record = replace(record, attributes=record.attributes | found | record.attributes)
    return redactor.log(record)
