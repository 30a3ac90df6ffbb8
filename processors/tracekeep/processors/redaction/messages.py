"""Digests a conversation part by part, keeping its roles, part types, tool names and call ids."""

import re
from collections.abc import Callable
from typing import Any, Final

import msgspec

from tracekeep.conventions import words
from tracekeep.processors.redaction.digest import parsed

MAX_PARTS: Final = 5000
_MAX_DEPTH: Final = 5

_TOOL_PARTS: Final = (
    words.TOOL_CALL_PARTS | words.TOOL_RESULT_PARTS | words.APPROVAL_PARTS | words.TOOL_ROLES
)
_TYPES: Final = _TOOL_PARTS | words.OTHER_PARTS | words.ROLES
_FINISHES: Final = {*words.FAILED_FINISHES, *words.PAUSED_FINISHES, *words.ORDINARY_FINISHES}
_KNOWN_VALUES: Final = {
    "role": words.ROLES,
    "type": _TYPES,
    "status": {"success", "error", "completed", "incomplete"},
    "finish_reason": _FINISHES | {finish.replace("_", "-") for finish in _FINISHES},
}
_TOOL_LABELS: Final = frozenset(
    {"name", "toolName", "tool_name", "id", "call_id", "tool_call_id", "toolCallId", "tool_use_id"}
)
_CONTAINERS: Final = frozenset(
    {"parts", "content", "tool_calls", "function", "message", "messages"}
)
_LISTS: Final = (list, tuple)
_REST: Final = "other"
_PAYLOADS: Final = _CONTAINERS | {
    *("text", "arguments", "args", "input", "response", "result", "output", _REST)
}
_is_label: Final = re.compile(r"[\w.:/-]{1,128}", re.ASCII).fullmatch


def _is_conversation(node: Any) -> bool:
    if type(node) not in _LISTS or not 0 < len(node) <= MAX_PARTS:
        return False
    for item in node:
        if type(item) is not dict:
            return False
    kind, role = node[0].get("type"), node[0].get("role")
    return (isinstance(kind, str) and kind in _TYPES) or (
        isinstance(role, str) and role in words.ROLES
    )


class MessageShaper:
    def __init__(self, digest: Callable[[Any], str], screen: Callable[[str], str]) -> None:
        self._digest = digest
        self._screen = screen

    def conversation(self, value: Any) -> Any:
        """JSON text stays text and a structure stays one. What is no conversation is digested."""
        node = parsed(value)
        shaped: Any
        if _is_conversation(node):
            shaped = self._parts(node, False, 0)
        elif isinstance(node, dict) and _is_conversation(node.get("messages")):
            shaped = self.message(node)
        else:
            return self._digest(value)
        return msgspec.json.encode(shaped).decode() if isinstance(value, str) else shaped

    def message(
        self, node: dict[Any, Any], of_tool: bool = False, depth: int = 0
    ) -> dict[str, Any]:
        shaped: dict[str, Any] = {}
        rest = {}
        for key, value in node.items():
            if type(value) is str:
                if key in _PAYLOADS:
                    shaped[key] = self._digest(value)
                elif value in _KNOWN_VALUES.get(key, ()) or self._is_tool_label(key, node, of_tool):
                    shaped[key] = value
                else:
                    rest[str(key)] = value
            elif value is None:
                continue
            elif key in _PAYLOADS:
                shaped[key] = self._payload(key, value, depth)
            elif key in ("index", "is_error") and isinstance(value, int) and 0 <= value < 128:
                shaped[key] = value
            else:
                rest[str(key)] = value
        if rest:
            if _REST in shaped:
                rest[_REST] = node[_REST]
            shaped[_REST] = self._digest(rest)
        return shaped

    def _payload(self, key: str, value: Any, depth: int) -> Any:
        if key in _CONTAINERS and depth < _MAX_DEPTH:
            if key in ("function", "message") and isinstance(value, dict):
                return self.message(value, key == "function" and depth > 0, depth + 1)
            if _is_conversation(value):
                return self._parts(value, key == "tool_calls", depth + 1)
        return self._digest(value)

    def _parts(self, parts: Any, of_tool: bool, depth: int) -> tuple[dict[str, Any], ...]:
        return tuple([self.message(part, of_tool, depth) for part in parts])

    def _is_tool_label(self, key: Any, node: dict[Any, Any], of_tool: bool) -> bool:
        """A tool's name or a call's id. On any other message, `name` is a person's."""
        of_tool = (
            of_tool or str(node.get("role")) in _TOOL_PARTS or str(node.get("type")) in _TOOL_PARTS
        )
        value = node[key]
        return (
            of_tool
            and key in _TOOL_LABELS
            and bool(_is_label(value))
            and self._screen(value) == value
        )
