"""Reads outcomes that show only inside content: finish reasons, tool calls and tool errors."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Final

import msgspec

from tracekeep.conventions import taxonomy, words
from tracekeep.conventions.enums import StepKind, StepOutcome, WriteSource
from tracekeep.processors.classify.signals import Signals
from tracekeep.processors.redaction.digest import parsed

_MAX_DEPTH: Final = 12

ERROR_WORDS: Final = (
    r"(?:(?:[A-Z][\w.]{0,64})?(?:Error|Exception)[:(]|ERROR\b|error:"
    r"|Error (?:executing|calling|in)\b"
    r"|An error occurred|Traceback \(most|(?:Tool|Function)(?: execution| call)? (?:failed|error)"
    r"|Failed to |(?:Permission|Access) denied)"
)
REPR_FLAG: Final = r"\{'.{0,200}?(?:is_?[eE]rror': True|status': 'error'|error': ')"
_reads_as_error: Final = re.compile(rf'\s{{0,8}}"?(?:{ERROR_WORDS}|{REPR_FLAG})', re.DOTALL).match
_reads_as_denial: Final = re.compile(
    r"(?i)permission denied|access denied|forbidden|unauthori[sz]ed|not (?:allowed|permitted)"
).search

# Subtrees that hold what was offered or asked for, not what happened.
_NOT_OUTCOMES: Final = frozenset({
    *("tools", "functions", "tool_choice", "arguments", "args", "input", "inputs", "parameters"),
    *("metadata", "instructions", "logprobs", "validated_args", "invalid_tool_calls"),
})  # fmt: skip
_RESULT_FIELDS: Final = ("content", "response", "result", "output", "parts", "text", "value")
NAME_FIELDS: Final = ("name", "toolName", "tool_name")
_CALL_FIELDS: Final = frozenset({"tool_calls", "function_call", "functionCall", "toolUse"})
_OUTPUT_ITEMS: Final = ("message", "reasoning", "function_call")

_encode: Final = msgspec.json.Encoder(enc_hook=str).encode


def read_output(signals: Signals, payload: Any) -> None:
    node = parsed(payload)
    if signals.kind is StepKind.TOOL:
        read_tool_result(signals, node)
    else:
        _read_answer(signals, node)


def read_input(signals: Signals, payload: Any) -> None:
    """Only results that came after the model's last words are news; older ones were judged then."""
    messages = parsed(payload)
    if isinstance(messages, dict):
        messages = messages.get("messages") or messages.get("input")
    if not isinstance(messages, list | tuple):
        return
    has_results = False
    for message in reversed(messages):
        results = [part for part in (message, *_parts(message)) if _is_tool_result(part)]
        if not results and not has_results:
            return
        for result in results:
            has_results = True
            read_tool_result(signals, result)
        if not results:
            calls = list(_requested_tools(message, False, 0))
            for tool in calls:
                signals.called(tool, WriteSource.CALLED)
            if not calls:
                return


def read_tool_result(signals: Signals, node: Any, depth: int = 0) -> None:
    """Looks for an error flag on the result and its wrappers, but not in the rows that it holds."""
    node = parsed(node)
    if isinstance(node, str):
        if _reads_as_error(node):
            signals.tool_failed(_reason_in(node))
    elif depth > _MAX_DEPTH:
        return
    elif isinstance(node, dict):
        if _label(node, "error").startswith(words.PAUSED_RESULTS):
            signals.paused()
        elif _is_flagged(node):
            signals.tool_failed(_reason_in(_encode(node)[:2000].decode(errors="ignore")))
        for field in (*_RESULT_FIELDS, "data", "kwargs"):
            if field in node:
                read_tool_result(signals, node[field], depth + 1)
    elif isinstance(node, list | tuple):
        for part in node:
            if isinstance(part, dict) and (part.get("type") == "text" or _is_tool_result(part)):
                read_tool_result(signals, part, depth + 1)


def _is_flagged(result: dict[Any, Any]) -> bool:
    return bool(
        result.get("isError") is True
        or result.get("is_error") is True
        or result.get("success") is False
        or result.get("ok") is False
        or result.get("error")
        or str(result.get("status")).lower() in ("error", "failed", "denied")
        or result.get("type") in ("tool-error", "error-text", "error-json")
    )


def _reason_in(text: str) -> str:
    if _reads_as_denial(text, 0, 2000):
        return "permission_denied"
    name = re.match(r"\W*([\w.]{1,128})[:(]", text)
    return (name and taxonomy.reason_for_error(name[1])) or "error"


def _label(node: dict[Any, Any], field: str) -> str:
    value = node.get(field)
    return value if isinstance(value, str) else ""


def _parts(message: Any) -> Sequence[Any]:
    parts = isinstance(message, dict) and (message.get("parts") or message.get("content"))
    return parts if isinstance(parts, list | tuple) else ()


def _is_tool_result(node: Any) -> bool:
    return isinstance(node, dict) and (
        _label(node, "role") in words.TOOL_ROLES
        or _label(node, "type") == "tool"
        or _label(node, "type") in words.TOOL_RESULT_PARTS
    )


def _current_turn(items: Sequence[Any]) -> Sequence[Any]:
    """An agent's state repeats the conversation; earlier turns were earlier traces."""
    for index in range(len(items) - 1, -1, -1):
        item = items[index]
        if (
            isinstance(item, dict)
            and (_label(item, "role") or _label(item, "type")) in words.USER_ROLES
        ):
            return items[index:]
    return items


def _requested_tools(node: Any, is_call: bool, depth: int) -> Iterator[str]:
    if depth > _MAX_DEPTH:
        return
    if isinstance(node, list | tuple):
        for item in node:
            yield from _requested_tools(item, is_call, depth + 1)
    elif isinstance(node, dict):
        is_call = is_call or _label(node, "type") in words.TOOL_CALL_PARTS or "toolCallId" in node
        if is_call:
            yield from filter(None, (_label(node, field) for field in NAME_FIELDS))
        for key, value in node.items():
            if key not in _NOT_OUTCOMES and isinstance(value, dict | list | tuple):
                inner = key in _CALL_FIELDS or (is_call and key == "function")
                yield from _requested_tools(value, inner, depth + 1)


def _outcome_nodes(node: Any, depth: int) -> Iterator[dict[Any, Any]]:
    if depth > _MAX_DEPTH:
        return
    if isinstance(node, list | tuple):
        for item in _current_turn(node):
            yield from _outcome_nodes(item, depth + 1)
    elif isinstance(node, dict):
        yield node
        if not _is_tool_result(node):
            for key, value in node.items():
                if key not in _NOT_OUTCOMES and isinstance(value, dict | list | tuple):
                    yield from _outcome_nodes(value, depth + 1)


def _finishes(node: dict[Any, Any]) -> list[str]:
    # Of a Responses call, Langfuse keeps only the output items, and each has its own status.
    is_cut_item = node.get("status") == "incomplete" and _label(node, "type") in _OUTPUT_ITEMS
    has_status = is_cut_item or "incomplete_details" in node
    fields = ["status"] if has_status else node.keys() & words.FINISH_FIELDS
    return [finish for field in fields if (finish := _label(node, field))]


def _read_answer(signals: Signals, output: Any) -> None:
    for node in _outcome_nodes(output, 0):
        if _is_tool_result(node):
            read_tool_result(signals, node)
            continue
        for finish in _finishes(node):
            signals.finished(finish)
        if _label(node, "refusal"):
            signals.failed("refused")
        awaits_approval = node.get("__interrupt__") or ("calls" in node and node.get("approvals"))
        if awaits_approval or _label(node, "type") in words.APPROVAL_PARTS:
            signals.paused()
    if signals.kind is StepKind.GENERATION:
        for tool in _requested_tools(output, False, 0):
            signals.called(tool, WriteSource.REQUESTED)


def finish_reasons(payload: Any) -> tuple[str, ...]:
    """Those in a model's output that we know, as anything else could be content."""
    known = {*words.FAILED_FINISHES, *words.ORDINARY_FINISHES}
    found = (finish for node in _outcome_nodes(parsed(payload), 0) for finish in _finishes(node))
    return tuple(dict.fromkeys(f for f in found if f.lower().replace("-", "_") in known))


def result_outcome(payload: Any) -> StepOutcome:
    """Whether a tool or a retriever, which did not fail, found anything."""
    node = parsed(payload)
    for _ in range(_MAX_DEPTH):
        if not isinstance(node, dict):
            break
        wrappers = ("documents", "results", *_RESULT_FIELDS, "data", "kwargs")
        field = next((field for field in wrappers if field in node), None)
        if field is None:
            break
        node = parsed(node[field])
    # Comparing anything else, such as an array, may raise.
    is_plain = isinstance(node, str | list | tuple | dict | None)
    is_empty = is_plain and node in (None, "", "null", [], (), {})
    return StepOutcome.EMPTY if is_empty else StepOutcome.OK
