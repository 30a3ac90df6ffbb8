"""Reads the shape that redaction leaves of a model call's messages: tool calls and results."""

import re
from collections.abc import Iterator
from typing import Any, Final

from msgspec import Struct

from tracekeep.conventions import words
from tracekeep.processors.classify.layout import Layout
from tracekeep.processors.memo import Memo
from tracekeep.processors.model import Span
from tracekeep.processors.redaction.digest import is_digest, parsed

_MAX_DEPTH: Final = 6
_ID_FIELDS: Final = ("tool_call_id", "toolCallId", "call_id", "tool_use_id", "id")
_NAME_FIELDS: Final = ("name", "toolName", "tool_name")
_ARGUMENT_FIELDS: Final = ("arguments", "args", "input")
_RESULT_FIELDS: Final = ("content", "response", "result", "output")
_CONTAINERS: Final = ("parts", "content", "tool_calls", "message", "messages")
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
    if not prompt or not answer:
        scattered_prompt, scattered_answer = _scattered(span)
        prompt, answer = prompt or scattered_prompt, answer or scattered_answer
    is_whole = is_whole or not (span.dropped_attributes or span.dropped_events)
    found = Conversation(is_legible=bool(prompt) and is_whole)
    for message in prompt:
        _read_prompt_message(found, message)
    found.requested = [
        request
        for message in answer
        for part, is_call in _parts(message, False, 0)
        if is_call and (request := _request(part))
    ]
    return found


def _messages(value: Any) -> list[dict[str, Any]]:
    node = parsed(value)
    if isinstance(node, dict):
        node = node.get("messages")
    is_list = isinstance(node, list | tuple)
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
    results = []
    for part, is_call in _parts(message, False, 0):
        if is_call:
            if request := _request(part):
                found.recalled.append(request)
        elif (
            _text(part, ("role", "type")) in words.TOOL_ROLES
            or _text(part, ("type",)) in words.TOOL_RESULT_PARTS
        ):
            results.append(part)
    ids = {call_id for part in results if (call_id := _text(part, _ID_FIELDS))}
    found.results |= ids
    found.results.update(filter(None, (_text(part, _RESULT_FIELDS) for part in results)))
    # Redaction digests a list of parts in a shape that it doesn't know, so a result can hide there.
    if (results and not ids) or is_digest(message.get("parts")):
        found.has_result_without_id = True


def _parts(
    node: dict[str, Any], is_call: bool, depth: int
) -> Iterator[tuple[dict[str, Any], bool]]:
    yield node, is_call or _text(node, ("type",)) in words.TOOL_CALL_PARTS
    for field in _CONTAINERS if depth < _MAX_DEPTH else ():
        inner = node.get(field)
        if inner is not None and not isinstance(inner, str):
            for part in inner if isinstance(inner, list | tuple) else (inner,):
                if isinstance(part, dict):
                    yield from _parts(part, field == "tool_calls", depth + 1)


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
