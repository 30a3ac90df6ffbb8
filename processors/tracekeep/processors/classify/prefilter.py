"""Says, with one RE2 search, whether a payload could hold an outcome.

Only then is it parsed, and only what parsing finds counts: text that imitates a flag costs time,
but is never taken for one. Every alternative begins with a quote, which RE2 skips to quickly.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any, Final

import msgspec

from tracekeep.conventions import words
from tracekeep.conventions.enums import StepKind
from tracekeep.processors.classify.payloads import ERROR_WORDS, NAME_FIELDS
from tracekeep.processors.classify.tools import ToolJudge
from tracekeep.processors.config.fields import compile_pattern

# Put before each payload, so that its start can be matched. An encoded string has a tag and a
# length before its text, and any other encoded value is taken as notable.
_START: Final = '"\0'
_AT_START: Final = rf"\x00(?:(?:\n[\x80-\xff]*[\x00-\x7f])?\s*(?:{ERROR_WORDS}|\{{')|[\x2a\x32])"
_MOST_JOINED: Final = 2**20
_TURN_MARKS: Final[dict[type, tuple[Any, Any, Any]]] = {
    str: ('"user"', ('{"role": ', '{"role":'), "tool"),
    bytes: (b'"user"', (b'{"role": ', b'{"role":'), b"tool"),
}

# The Responses API repeats the tools on offer in each answer. Its calls have no such fields.
_defines_a_tool: Final = re.compile(
    rb'"name":\s?"[^"]{1,128}",\s?"(?:description":|parameters":\s?\{"properties":)'
    rb'|"name":\s?"[^"]{1,128}",\s?"parameters":\s?\{"type":\s?"object"'
).match

_encode: Final = msgspec.json.Encoder(enc_hook=str).encode


def _either(options: Iterable[str]) -> str:
    return "|".join(sorted(options))


class Prefilter:
    def __init__(self, tools: ToolJudge) -> None:
        finishes = _either({*words.FAILED_FINISHES, *words.PAUSED_FINISHES}).replace("_", "[_-]")
        # A tool's JSON result is often a string inside the prompt's JSON, hence the backslashes.
        colon = r'\\?":\s*'
        outcomes = [
            rf'(?:{_either(words.FINISH_FIELDS)}|status){colon}\\?"(?i:{finishes}|error|denied)',
            rf"(?:isError|is_error){colon}true|(?:success|ok){colon}false",
            rf'error{colon}(?:\\?"[^"\\]|[{{\[]\s*[^\s}}\]]|true|[1-9])|refusal{colon}"[^"]',
            rf'(?:{_either(words.APPROVAL_PARTS)}|tool-error|error-text|error-json|__interrupt__)"',
            rf"approvals{colon}\[\s*\{{",
            ERROR_WORDS,
            _AT_START,
        ]
        calls = rf'(?:{_either(NAME_FIELDS)})":\s*"{tools.notable_names}'
        self._search = _searcher(outcomes)
        self._search_with_calls = _searcher([*outcomes, calls])

    def is_notable(self, payload: Any, kind: StepKind | None) -> bool:
        """Takes text, a structure, or a value still encoded as protobuf."""
        try:
            if isinstance(payload, str):
                text = payload.encode(errors="replace")
            else:
                text = payload if isinstance(payload, bytes) else _encode(payload)
        except (TypeError, ValueError, RecursionError, RuntimeError):
            return True
        search = self._search_with_calls if kind is StepKind.GENERATION else self._search
        return search(_START.encode() + text)

    def are_quiet(self, payloads: list[Any]) -> bool:
        """True if none of the payloads is notable: one search in place of many."""
        if not payloads:
            return True
        try:
            if sum(map(len, payloads)) > _MOST_JOINED:
                return False
            if type(payloads[0]) is bytes:
                text = _START.encode().join([b"", *payloads])
            else:
                text = _START.join(["", *payloads]).encode(errors="replace")
        except TypeError:  # not all of them are text
            return False
        return not self._search_with_calls(text)


def current_turn(prompt: Any) -> Any:
    """A prompt from the user's last message on, where that is easy to find. News is only there."""
    marks = _TURN_MARKS.get(type(prompt))
    if marks is None:
        return prompt
    user, role, tool = marks
    start = prompt.rfind(user)
    if start < 0 or not prompt.endswith(role, 0, start):
        return prompt
    turn = prompt[start:]
    # Some libraries put tool results in a user message, and the call is then before it.
    return prompt if turn.find(tool, 0, 200) >= 0 else turn


def _searcher(alternatives: list[str]) -> Callable[[bytes], bool]:
    search = compile_pattern(f'"(?:{"|".join(alternatives)})'.encode(), any_bytes=True).search

    def finds(text: bytes) -> bool:
        match, offers_end = search(text), 0
        while match and _defines_a_tool(text, place := match.start()):
            if place >= offers_end:  # the first in its payload
                if text.find(b'"tools":', text.rfind(_START.encode(), 0, place), place) < 0:
                    return True
                offers_end = text.find(_START.encode(), place) % (len(text) + 1)
            match = search(text, place + 1)
        return match is not None

    return finds
