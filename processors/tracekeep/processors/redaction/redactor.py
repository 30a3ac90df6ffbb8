"""Redacts whole spans and log records: every field that can hold text."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeVar

from msgspec.structs import replace

from tracekeep.conventions.vocabulary import Privacy, Role, vocabulary
from tracekeep.processors.config.fields import glob_matcher
from tracekeep.processors.config.redaction import Redaction
from tracekeep.processors.memo import Memo
from tracekeep.processors.model import Attributes, Event, LogRecord, Origin, Span
from tracekeep.processors.redaction.digest import Digester
from tracekeep.processors.redaction.names import operation_word, reads_as_free_text
from tracekeep.processors.redaction.policy import Treatment
from tracekeep.processors.redaction.screening import Screen
from tracekeep.processors.redaction.stack_traces import without_message
from tracekeep.processors.redaction.values import ValueRedactor
from tracekeep.processors.sizes import record_size

R = TypeVar("R", Span, LogRecord)

MAX_RECORD_BYTES: Final = 2 * 2**20

# Their attributes or body are one message of a conversation.
_is_message_event: Final = re.compile(r"gen_ai\.(choice|[a-z]+\.message)").fullmatch
_is_trace_state_entry: Final = re.compile(r"[a-z0-9][a-z0-9_*/@-]{0,255}=[!-~]{1,256}").fullmatch
# Its randomness may happen to look like a card number.
_is_sampling_entry: Final = re.compile(r"ot=(?:;?(?:th|rv):[0-9a-f]{1,14}){1,2}").fullmatch
_NAMING_KEYS: Final = (
    *(key for role in (Role.MODEL, Role.TOOL) for key in vocabulary().roles[role]),
    *("gen_ai.agent.name", "gen_ai.workflow.name", "gen_ai.agent.id", "gen_ai.data_source.id"),
    *("agent.name", "http.route", "db.query.summary", "messaging.destination.name"),
)


class Redactor:
    """Never raises for a value and never changes its input. Running it twice changes nothing."""

    def __init__(self, config: Redaction, digester: Digester) -> None:
        self.digest = digester.digest
        self.screen = Screen(config.patterns, digester)
        self._closed = ValueRedactor(config, digester, self.screen, screen_only=False)
        self._screening = ValueRedactor(config, digester, self.screen, screen_only=True)
        self._frugal = ValueRedactor(config, digester, self.screen, screen_only=False, max_kept=256)
        self._can_be_large = bool(
            config.keep or config.screen_only.services or config.screen_only.scopes
        )
        self._screened_service = glob_matcher(config.screen_only.services)
        self._screened_scope = glob_matcher(config.screen_only.scopes)
        self._origins: Final = Memo(self._redact_origin, limit=256)
        self._plain_names: Final = Memo(self._plain_name)
        self._trace_states: Final = Memo(self._redact_trace_state)

    def span(self, span: Span) -> Span:
        return self._fitted(self._span, span)

    def log(self, record: LogRecord) -> LogRecord:
        return self._fitted(self._log, record)

    def _fitted(self, redact: Callable[[R, Origin, ValueRedactor], R], record: R) -> R:
        """Text that may leave in clear is digested after all, if no backend would take it."""
        origin, values = self._origins[record.origin]
        redacted = redact(record, origin, values)
        if self._can_be_large and record_size(redacted) > MAX_RECORD_BYTES:
            return redact(record, origin, self._frugal)
        return redacted

    def _span(self, span: Span, origin: Origin, values: ValueRedactor) -> Span:
        attributes = values.attributes(span.attributes)
        message = span.status_message
        return replace(
            span,
            origin=origin,
            name=self.name(span.name, attributes),
            attributes=attributes,
            status_message=message
            and values.attributes({"exception.message": message}).popitem()[1],
            trace_state=span.trace_state and self._trace_states[span.trace_state],
            events=[self._event(event, values) for event in span.events],
            links=[
                replace(
                    link,
                    attributes=values.attributes(link.attributes),
                    trace_state=self._trace_states[link.trace_state],
                )
                for link in span.links
            ],
        )

    def _log(self, record: LogRecord, origin: Origin, values: ValueRedactor) -> LogRecord:
        event_name = record.event_name or str(record.attributes.get("event.name", ""))
        body = record.body
        if _is_message_event(event_name) and isinstance(body, dict):
            body = values.shaper.message(body, event_name == "gen_ai.tool.message")
        elif event_name.startswith("gen_ai.") and body:
            body = self.digest(body)
        else:
            body = values.unknown(body)
        severity = record.severity_text
        return replace(
            record,
            origin=origin,
            body=body,
            attributes=self._event_attributes(event_name, record.attributes, values),
            event_name=self.name(record.event_name),
            severity_text=severity
            if re.fullmatch(r"[\w ]{0,12}", severity)
            else self.digest(severity),
        )

    def attributes(self, attributes: Attributes) -> dict[str, Any]:
        return self._closed.attributes(attributes)

    def screened_attributes(self, attributes: Attributes) -> dict[str, Any]:
        """Text passes after screening, except under the keys known to hold content."""
        return self._screening.attributes(attributes)

    def origin(self, origin: Origin) -> Origin:
        return self._origins[origin][0]

    def name(self, name: str, redacted_attributes: Attributes | None = None) -> str:
        plain = self._plain_names[name]
        if plain is not None:
            return plain
        known = [(redacted_attributes or {}).get(key) for key in _NAMING_KEYS]
        if not self._is_free_text(name, [text for text in known if text and isinstance(text, str)]):
            return self.screen(name)
        word = operation_word(name)
        return f"{word if self.screen(word) == word else ''} {self.digest(name)}".lstrip()

    def _plain_name(self, name: str) -> str | None:
        """The name as it leaves, unless it reads as free text."""
        return None if self._is_free_text(name, []) else self.screen(name)

    def _is_free_text(self, name: str, known: list[str]) -> bool:
        """Screened too, as that is what a second pass would judge."""
        unmarked = self.screen.without_markers
        return reads_as_free_text(unmarked(name), known) or reads_as_free_text(
            unmarked(self.screen(name)), known
        )

    def _event(self, event: Event, values: ValueRedactor) -> Event:
        attributes = self._event_attributes(event.name, event.attributes, values)
        return Event(self.name(event.name), event.time, attributes, event.dropped_attributes)

    def _event_attributes(
        self, name: str, attributes: Attributes, values: ValueRedactor
    ) -> dict[str, Any]:
        if _is_message_event(name):
            return self._message_attributes(name, attributes, values)
        message, stack = attributes.get("exception.message"), attributes.get("exception.stacktrace")
        if isinstance(message, str) and isinstance(stack, str) and "\n" in message:
            is_kept = values.treatment("exception.stacktrace") is not Privacy.STACK_TRACE
            cleaned = f"{without_message(stack, message)}\n{self.digest(stack)}"
            attributes = {**attributes, "exception.stacktrace": stack if is_kept else cleaned}
        return values.attributes(attributes)

    def _message_attributes(
        self, name: str, attributes: Attributes, values: ValueRedactor
    ) -> dict[str, Any]:
        """Bare keys such as `content` and `id` are a message's fields here, not unknown keys."""
        fields = {
            key: value
            for key, value in attributes.items()
            if key in ("role", "id", "content", "message", "tool_calls")
            and values.treatment(key) is Treatment.UNKNOWN
        }
        others = {key: value for key, value in attributes.items() if key not in fields}
        shaped = values.shaper.message(fields, name.endswith("tool.message"))
        return dict(sorted((values.attributes(others) | shaped).items()))

    def _redact_origin(self, origin: Origin) -> tuple[Origin, ValueRedactor]:
        screened = self._screened_service(origin.service) or self._screened_scope(origin.scope_name)
        # A resource is shared by all scopes, so only its service can open it.
        of_resource = self._screening if self._screened_service(origin.service) else self._closed
        values = self._screening if screened else self._closed
        redacted = Origin(
            of_resource.attributes(origin.resource),
            self.name(origin.scope_name),
            self.name(origin.scope_version),
            values.attributes(origin.scope_attributes),
            self.name(origin.resource_schema_url),
            self.name(origin.scope_schema_url),
        )
        return redacted, values

    def _redact_trace_state(self, trace_state: str) -> str:
        entries: Sequence[str] = [entry.strip() for entry in trace_state.split(",")[:32]]
        return ",".join(
            entry
            for entry in entries
            if _is_sampling_entry(entry)
            or (_is_trace_state_entry(entry) and self.screen(entry) == entry)
        )
