"""Counts the model and tool calls that instrumentors record inside a run, as each one ends."""

from functools import cache
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from opentelemetry.context import Context, create_key, get_value
from opentelemetry.sdk.trace import ReadableSpan, Span

from tracekeep.conventions.enums import StepKind
from tracekeep.processors.classify.classifier import Classifier
from tracekeep.processors.classify.facts import MODEL_CALLS, Profile, Usage
from tracekeep.processors.classify.usage import count_once
from tracekeep.processors.config.root import Writes
from tracekeep.processors.model import STATUS_ERROR
from tracekeep.processors.notices import warn, warn_of_fault
from tracekeep.processors.prices import estimate_cost
from tracekeep.processors.sdk.span_processor import TrustedProcessor
from tracekeep.processors.sdk.spans import plain

if TYPE_CHECKING:
    from tracekeep.agent.scope import Scope

SCOPE: Final = create_key("tracekeep scope")
TRACER_NAME: Final = "tracekeep.agent"

_CALLS_REMEMBERED: Final = 128


class Node:
    """A span inside a run: a step's, the run's own, or an instrumentor's."""

    above: "Node | None" = None
    has_call_below = has_tool_below = False

    def mark_above(self, flag: str) -> None:
        node = self.above
        while node is not None and not getattr(node, flag):
            setattr(node, flag, True)
            node = node.above


class _Foreign(Node):
    def __init__(self, scope: "Scope", above: Node | None) -> None:
        self.scope = scope
        self.above = above


class _Call(NamedTuple):
    span_id: Node
    profile: Profile
    usage: Usage | None


class Tally:
    """A run's model calls, which a parent or a second instrumentor may report again.

    `open` are the instrumentors' spans that have not ended.
    """

    _tokens: int
    _cost: float

    def __init__(self) -> None:
        self.open: dict[int, Node] = {}
        self._forget()

    def add(
        self, node: Node, profile: Profile, usage: Usage | None, *, is_priced: bool
    ) -> tuple[int, float]:
        """The tokens and cost that this report adds."""
        self._calls[node] = _Call(node, profile, usage)
        link: Node | None = node
        while link is not None and link not in self._parents:
            self._parents[link] = link.above
            link = link.above
        tokens, cost = 0, 0.0
        for call, counted in count_once(list(self._calls.values()), self._parents):
            tokens += counted.input + counted.output
            cost += _cost(call.profile, counted) if is_priced else counted.cost or 0
        added = (tokens - self._tokens, cost - self._cost)
        self._tokens, self._cost = tokens, cost
        node.mark_above("has_call_below")
        if len(self._calls) > _CALLS_REMEMBERED and not self._may_be_repeated():
            self._forget()
        return added

    def _may_be_repeated(self) -> bool:
        return any(node.has_call_below for node in list(self.open.values()))

    def _forget(self) -> None:
        self._calls: dict[Node, _Call] = {}
        self._parents: dict[Node, Node | None] = {}
        self._tokens = 0
        self._cost = 0.0


def _cost(profile: Profile, usage: Usage) -> float:
    cost = estimate_cost(profile.model, profile.provider, usage)
    if cost is None:
        warn("a model has no known price, so its calls don't count against a budget's cost")
    return cost or 0.0


# The open spans of all runs, by span id.
open_spans: Final[dict[int, Any]] = {}


def forget_open_spans(tally: Tally) -> None:
    """When a run ends, so that a span that never does holds no memory."""
    for span_id in list(tally.open):
        open_spans.pop(span_id, None)
    tally.open.clear()


@cache
def _classifier() -> Classifier:
    return Classifier(Writes())


def read_call(span: Any, known: dict[str, Any]) -> tuple[Profile, Usage | None]:
    classifier, attributes = _classifier(), known | plain(getattr(span, "_attributes", None))
    layout = classifier.layout(attributes)
    # Kind, model and usage are all we need, so payloads are not searched.
    attributes.update(dict.fromkeys(filter(None, (*layout.outputs, layout.input)), ""))
    profile = classifier.span(layout, str(getattr(span, "name", "")), attributes, None, ())
    return profile, classifier.usage(layout, attributes)


class Meter(TrustedProcessor):
    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        try:
            origin = span._instrumentation_scope
            if origin is not None and origin.name == TRACER_NAME:
                return
            above = open_spans.get(span._parent.span_id) if span._parent else None
            scope: Any = get_value(SCOPE, parent_context) or get_value(SCOPE)
            scope = scope or (above.scope if isinstance(above, _Foreign) else above)
            if scope is None or not scope.run.is_open:
                return
            span_id, run = span.get_span_context().span_id, scope.run
            open_spans[span_id] = run.tally.open[span_id] = _Foreign(scope, above)
            present = span.attributes or {}
            span.set_attributes({key: id for key, id in run.stamp.items() if key not in present})
        except Exception as error:
            warn_of_fault("following a span in a run", error)

    def on_end(self, span: ReadableSpan) -> None:
        try:
            span_id = span._context.span_id if span._context else 0
            node = open_spans.pop(span_id, None)
            if type(node) is _Foreign:
                node.scope.run.tally.open.pop(span_id, None)
                _count(node, span)
        except Exception as error:
            warn_of_fault("counting a span against a budget", error)


def _count(node: _Foreign, span: ReadableSpan) -> None:
    scope, (profile, usage) = node.scope, read_call(span, {})
    is_new = False
    if usage is not None or profile.kind in MODEL_CALLS:
        is_new = profile.kind in MODEL_CALLS and not node.has_call_below
        is_new = is_new and scope.kind not in MODEL_CALLS
        scope.count_call(node, profile, usage)
    elif profile.kind is StepKind.TOOL:
        # One call may have a span from our step, the framework, and MCP.
        is_new = not node.has_tool_below and scope.kind is not StepKind.TOOL
        node.mark_above("has_tool_below")
        if is_new:
            scope.charge(tool_calls=1)
    if is_new and profile.kind:
        scope.run.history.add_span(span, profile, span.status.status_code.value == STATUS_ERROR)
