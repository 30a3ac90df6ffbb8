"""Reads the shape that redaction leaves of a model call's messages: tool calls and results."""

import re
from typing import Any, Final

from msgspec import Struct

from tracekeep.conventions import words
from tracekeep.conventions.vocabulary import Role
from tracekeep.processors.classify.layout import Layout
from tracekeep.processors.memo import Memo
from tracekeep.processors.model import Span
from tracekeep.processors.redaction.digest import parsed

_MAX_DEPTH: Final = 6
_ID_FIELDS: Final = ("tool_call_id", "toolCallId", "call_id", "tool_use_id", "id")
_NAME_FIELDS: Final = ("name", "toolName", "tool_name")
_ARGUMENT_FIELDS: Final = ("arguments", "args", "input")
_RESULT_FIELDS: Final = ("content", "response", "result", "output")
_CONTAINERS: Final = frozenset({"parts", "content", "tool_calls", "message", "messages"})
_SEQUENCES: Final = (list, tuple)
_INDEXED: Final = re.compile(
    r"(llm\.input_messages|gen_ai\.prompt|llm\.output_messages|gen_ai\.completion)"
    r"\.([0-9]+)\.(?:message\.)?(?:tool_calls\.([0-9]+)\.)?(?:.*\.)?(\w+)"
)
_indexed: Final = Memo(_INDEXED.fullmatch, limit=16384)


class Request(Struct, frozen=True, array_like=True, gc=False):
    """A tool call that a model asked for."""

    tool: str
    call_id: str | None
    arguments: str | None


class Conversation(Struct, array_like=True, gc=False):
    # Whether the prompt's messages can be told apart, and none is known to be missing.
    is_legible: bool = False
    # The call ids and digests of the tool results in the prompt.
    results: set[str] = set()
    has_result_without_id: bool = False
    # Earlier calls that the prompt repeats, and those that the answer asks for.
    recalled: list[Request] = []
    requested: list[Request] = []


def conversation_of(span: Span, layout: Layout) -> Conversation:
    prompt = _messages(span.attributes[layout.input]) if layout.input else []
    answer = [each for key in layout.outputs for each in _messages(span.attributes[key])]
    is_whole = bool(prompt)
    if not prompt or (not answer and layout.keys[Role.REQUESTED_TOOL]):
        scattered_prompt, scattered_answer = _scattered(span)
        prompt, answer = prompt or scattered_prompt, answer or scattered_answer
    is_whole = is_whole or not (span.dropped_attributes or span.dropped_events)
    found = Conversation(is_legible=bool(prompt) and is_whole)
    for message in prompt:
        _read_prompt_message(found, message)
    for message in answer:
        _gather(message, found.requested, [])
    return found


def _messages(value: Any) -> list[dict[str, Any]]:
    node = parsed(value)
    if isinstance(node, dict):
        node = node.get("messages")
    is_list = isinstance(node, _SEQUENCES)
    return [message for message in node if isinstance(message, dict)] if is_list else []


def _scattered(span: Span) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The prompt and the answer of libraries that use an attribute or an event for each part."""
    sides: tuple[dict[str, dict[str, Any]], ...] = ({}, {})
    for key, value in span.attributes.items():
        if match := _indexed[key]:
            prefix, index, call, field = match.groups()
            side = sides["output" in prefix or "completion" in prefix]
            if call is None:
                side.setdefault(index, {})[field] = value
            else:
                side.setdefault(f"{index}.{call}", {"type": "tool_call"})[field] = value
    prompt, answer = list(sides[0].values()), list(sides[1].values())
    for event in span.events:
        role = event.name.removeprefix("gen_ai.").removesuffix(".message")
        if role in words.ROLES:
            prompt.append({"role": role, **event.attributes})
    return prompt, answer


def _read_prompt_message(found: Conversation, message: dict[str, Any]) -> None:
    results: list[dict[str, Any]] = []
    _gather(message, found.recalled, results)
    has_id = False
    for result in results:
        if call_id := _text(result, _ID_FIELDS):
            found.results.add(call_id)
            has_id = True
        if digest := _text(result, _RESULT_FIELDS):
            found.results.add(digest)
    # Redaction digests a list of parts in a shape that it doesn't know, so a result can hide there.
    if (results and not has_id) or isinstance(message.get("parts"), str):
        found.has_result_without_id = True


def _gather(
    node: dict[str, Any],
    requests: list[Request],
    results: list[dict[str, Any]],
    is_call: bool = False,
    depth: int = 0,
) -> None:
    """Finds the tool calls and the tool results in a message and its parts."""
    kind = str(node.get("type"))
    if is_call or kind in words.TOOL_CALL_PARTS:
        if request := _request(node):
            requests.append(request)
    elif kind in words.TOOL_RESULT_PARTS or str(node.get("role", kind)) in words.TOOL_ROLES:
        results.append(node)
    for field, inner in node.items() if depth < _MAX_DEPTH else ():
        if field in _CONTAINERS and not isinstance(inner, str):
            for part in inner if isinstance(inner, _SEQUENCES) else (inner,):
                if isinstance(part, dict):
                    _gather(part, requests, results, field == "tool_calls", depth + 1)


def _request(part: dict[str, Any]) -> Request | None:
    function = part["function"] if isinstance(part.get("function"), dict) else part
    tool = _text(function, _NAME_FIELDS)
    if tool is None:
        return None
    return Request(tool, _text(part, _ID_FIELDS), _text(function, _ARGUMENT_FIELDS))


def _text(node: dict[str, Any], fields: tuple[str, ...]) -> str | None:
    for field in fields:
        value = node.get(field)
        if value and isinstance(value, str):
            return value
    return None
