"""Classifies spans and log records. The usual span costs a few look-ups and a payload search."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Final

from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import StepKind, WriteSource
from tracekeep.conventions.vocabulary import Meaning, Role, vocabulary
from tracekeep.processors.classify import payloads
from tracekeep.processors.classify.facts import Profile, Usage
from tracekeep.processors.classify.layout import Layout, Places, meaningful
from tracekeep.processors.classify.prefilter import Prefilter, current_turn
from tracekeep.processors.classify.signals import Signals, member
from tracekeep.processors.classify.tools import ToolJudge
from tracekeep.processors.classify.usage import count, usage_in_json
from tracekeep.processors.config.root import Writes
from tracekeep.processors.memo import Memo, memo_by_keys
from tracekeep.processors.model import SEVERITY_ERROR, Attributes, Event, LogRecord
from tracekeep.processors.redaction.digest import parsed

_MAX_PROFILES: Final = 8192
_MAX_CACHED_LABELS: Final = 2048
_TEXTS: Final = (str, bytes)
_ENCODED_EMPTY: Final = b"\n\0"
# A member of an enum is slow to look up.
_GENERATION, _EMBEDDING, _RETRIEVER = StepKind.GENERATION, StepKind.EMBEDDING, StepKind.RETRIEVER
_TRANSFER_SPAN: Final = re.compile(r"(?i)(agent[_ ])?handoff(: \S+ (→|->)| to (?!(a )?human))")


def _as_is(value: Any) -> Any:
    return value


def text_of(value: Any) -> str:
    """A label as text. Some libraries put JSON quotes around theirs."""
    return str(parsed(value)) if isinstance(value, str) and value[:1] == '"' else str(value)


class Classifier:
    """`decode` turns a value from the form that an adapter holds it in to a plain one."""

    def __init__(self, writes: Writes, decode: Callable[[Any], Any] = _as_is) -> None:
        self._decode = decode
        self._tools = ToolJudge(writes)
        prefilter = Prefilter(self._tools)
        self._is_notable = prefilter.is_notable
        self.are_quiet = prefilter.are_quiet
        self._layouts_by_meaningful: Final = memo_by_keys(Layout)
        self._layouts: Final = memo_by_keys(self._layout_for)
        self._counts: Final[Memo[Any, int]] = Memo(lambda value: count(decode(value)), limit=16384)
        self._profiles: dict[Any, Profile] = {}

    def layout(self, attributes: Attributes) -> Layout:
        return self._layouts[tuple(attributes)]

    def glance(self, places: Places, name: str, values: Any, to_search: list[Any]) -> Profile:
        """What a span's labels say. Its payloads are added to `to_search`.

        That is the whole answer for a span with no error and no event, if those `are_quiet`.
        """
        labels = (places.layout, places.labels(values), name)
        try:
            profile = self._profiles[labels]
        except (KeyError, TypeError):
            profile = self._profile_by_labels(places.layout, name, places.by_key(values), labels)
        kind = profile.kind
        if kind is not _EMBEDDING and kind is not _RETRIEVER:
            for place in places.outputs:
                to_search.append(values[place])
            if kind is _GENERATION and places.input:
                to_search.append(current_turn(values[places.input]))
        return profile

    def _layout_for(self, present: tuple[str, ...]) -> Layout:
        return self._layouts_by_meaningful[meaningful(present)]

    def span(
        self,
        layout: Layout,
        name: str,
        attributes: Attributes,
        error: str | None,
        events: Sequence[Event],
    ) -> Profile:
        """`error` is the message of an ERROR status."""
        if error is None and not events:
            to_search: list[Any] = []
            profile = self.glance(layout.places, name, attributes, to_search)
            for payload in to_search:
                if self._is_notable(payload, profile.kind):
                    break
            else:
                return profile
        signals = self._read_labels(layout, name, attributes, self._decode)
        self._read_payloads(signals, layout, attributes, self._decode)
        for event in events:
            self._read_event(signals, event.name, event.attributes, None)
        if error is not None:
            signals.error("", error)
        return signals.profile()

    def log(self, record: LogRecord) -> Profile:
        signals = Signals(self._tools)
        name = record.event_name or str(record.attributes.get("event.name", ""))
        if name.startswith("gen_ai.client.") or name == "gen_ai.choice":
            signals.kind = StepKind.GENERATION
        self._read_event(signals, name, record.attributes, record.body)
        signals.flagged = signals.flagged or record.severity >= SEVERITY_ERROR
        return signals.profile()

    def usage(self, layout: Layout, attributes: Attributes) -> Usage | None:
        return self.usage_at(layout.places, attributes) if layout.has_usage else None

    def usage_at(self, places: Places, values: Any) -> Usage | None:
        input_at, output_at, read_at, write_at, cost_at, id_at, json_at = places.counts
        usage = usage_in_json(self._decode(values[json_at])) if json_at else None
        if usage is None:
            counts = self._counts
            try:
                usage = Usage(
                    counts[values[input_at]] if input_at else 0,
                    counts[values[output_at]] if output_at else 0,
                    counts[values[read_at]] if read_at else 0,
                    counts[values[write_at]] if write_at else 0,
                )
            except TypeError:  # a list or a map is no count
                return None
        # Anthropic's own count leaves cached tokens out, and some instrumentors pass it on.
        if usage.input < usage.cache_read + usage.cache_write:
            usage.input += usage.cache_read + usage.cache_write
        if cost_at:
            cost = self._decode(values[cost_at])
            usage.cost = cost if isinstance(cost, float) and 0 < cost < 1e6 else None
        if id_at and type(response_id := values[id_at]) in _TEXTS and response_id != _ENCODED_EMPTY:
            usage.response_id = response_id
        return usage if usage.input or usage.output else None

    def _profile_by_labels(
        self, layout: Layout, name: str, attributes: Attributes, labels: Any
    ) -> Profile:
        profile = self._read_labels(layout, name, attributes, self._decode).profile()
        if len(self._profiles) >= _MAX_PROFILES:
            self._profiles.clear()
        if len(repr(labels[1:])) <= _MAX_CACHED_LABELS:
            try:
                self._profiles[labels] = profile
            except TypeError:  # a label that is a list or a map cannot be a cache key
                return profile
        return profile

    def _read_labels(
        self, layout: Layout, name: str, attributes: Attributes, decode: Callable[[Any], Any]
    ) -> Signals:
        def first(role: Role) -> str | None:
            values = (decode(attributes[key]) for key in layout.keys[role])
            return next(
                (text_of(value) for value in values if value and isinstance(value, str)), None
            )

        signals = Signals(self._tools)
        signals.kind = _kind(layout, attributes, decode)
        signals.model, signals.provider = first(Role.MODEL), first(Role.PROVIDER)
        self._read_outcomes(signals, layout, attributes, decode)
        tool = first(Role.TOOL)
        if signals.kind is None and tool and layout.keys[Role.TOOL][0].endswith("tool.name"):
            signals.kind = StepKind.TOOL
        if _TRANSFER_SPAN.match(name):
            signals.meant(Meaning.TRANSFER)
        elif signals.kind is StepKind.TOOL:
            signals.tool = tool or self._tools.in_span_name(name)
            signals.called(signals.tool or "", WriteSource.CALLED)
        elif signals.kind is None and layout.keys[Role.FUNCTION]:
            signals.called(self._tools.in_span_name(name) or "", WriteSource.CALLED)
        elif signals.kind is StepKind.GENERATION and tool:
            signals.called(tool, WriteSource.REQUESTED)
        if self._tools.is_listed(name):
            signals.wrote(signals.tool, WriteSource.CALLED)
        return signals

    def _read_outcomes(
        self, signals: Signals, layout: Layout, attributes: Attributes, decode: Callable[[Any], Any]
    ) -> None:
        def texts(role: Role) -> list[str]:
            values = (decode(attributes[key]) for key in layout.keys[role])
            return [text_of(value) for value in values if value]

        for key in layout.declaring_keys:
            value = decode(attributes[key])
            signals.declared(key, value if isinstance(value, bool) else text_of(value))
        for when, meaning in layout.marks:
            if all(text_of(decode(attributes[key])).lower() in when[key] for key in when):
                signals.meant(meaning)
        if layout.keys[Role.TRANSFER]:
            signals.meant(Meaning.TRANSFER)
        for reasons in texts(Role.FINISH_REASON):
            for reason in re.findall(r"[\w.-]+", reasons[:1000]):
                signals.finished(reason)
        for tool in texts(Role.REQUESTED_TOOL):
            signals.called(tool, WriteSource.REQUESTED)
        signals.http_status = max(map(count, texts(Role.HTTP_STATUS)), default=signals.http_status)
        names, messages = texts(Role.ERROR_TYPE), texts(Role.ERROR_MESSAGE)
        if names or messages:
            signals.error("".join(names[:1]), "".join(messages[:1]), is_error=bool(names))

    def _read_payloads(
        self, signals: Signals, layout: Layout, attributes: Attributes, decode: Callable[[Any], Any]
    ) -> None:
        kind = signals.kind
        if kind is StepKind.EMBEDDING or kind is StepKind.RETRIEVER:
            return
        for key in layout.outputs:
            if self._is_notable(attributes[key], kind):
                payloads.read_output(signals, decode(attributes[key]))
        if kind is StepKind.GENERATION and layout.input:
            prompt = attributes[layout.input]
            if self._is_notable(prompt, kind):
                payloads.read_input(signals, decode(prompt))

    def _read_event(self, signals: Signals, name: str, attributes: Attributes, body: Any) -> None:
        layout = self.layout(attributes)
        if not layout.is_blank:
            self._read_outcomes(signals, layout, attributes, _as_is)
            self._read_payloads(signals, layout, attributes, _as_is)
        if name == "exception":
            signals.error("", str(attributes.get("exception.message", "")))
        elif name == "gen_ai.choice":
            answer = body or attributes.get("message")
            if answer and self._is_notable(answer, signals.kind):
                payloads.read_output(signals, answer)
        elif name == "gen_ai.tool.message" and body:
            payloads.read_tool_result(signals, body)


def _kind(layout: Layout, attributes: Attributes, decode: Callable[[Any], Any]) -> StepKind | None:
    for key in layout.kind_keys:
        value = text_of(decode(attributes[key])).lower()
        if key == keys.STEP_KIND:
            kind: StepKind | None = member(StepKind, value)
        else:
            kinds = vocabulary().kinds[key]
            kind = kinds.get(value) or kinds.get("*")
        if kind:
            return kind
    return layout.implied_kind
