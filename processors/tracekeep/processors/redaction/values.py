"""Redacts attribute values, each by the treatment that its key has."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, Final

from tracekeep.conventions import enums
from tracekeep.conventions.vocabulary import Privacy
from tracekeep.processors.config.redaction import Redaction
from tracekeep.processors.memo import Memo
from tracekeep.processors.model import Attributes
from tracekeep.processors.redaction.digest import WITHHELD, Digester, canonical, is_digest
from tracekeep.processors.redaction.messages import MessageShaper
from tracekeep.processors.redaction.names import reads_as_free_text
from tracekeep.processors.redaction.policy import KeyPolicy, Treatment
from tracekeep.processors.redaction.screening import Screen, is_card_number
from tracekeep.processors.redaction.stack_traces import frames

MAX_STRUCTURAL_BYTES: Final = 2048
MAX_KEPT_BYTES: Final = 2**20
MAX_KEPT_DEPTH: Final = 16

_SMALLEST_CARD_NUMBER: Final = 2 * 10**14
_is_label: Final = re.compile(r'"?[\w.:/@+<>$-]{1,128}"?', re.ASCII).fullmatch
_is_code: Final = re.compile(r'"?[a-z0-9_.]{1,64}"?').fullmatch

Handler = Callable[[Any], Any]


class ValueRedactor:
    """With `screen_only`, text under unknown keys is screened instead of digested."""

    def __init__(
        self,
        config: Redaction,
        digester: Digester,
        screen: Screen,
        *,
        screen_only: bool,
        max_kept: int = MAX_KEPT_BYTES,
    ) -> None:
        self.digest = digester.digest
        self._screen = screen
        self._max_kept = max_kept
        self._policy = KeyPolicy(config)
        self._screened: Final = Memo(self._screen_structural)
        self._handlers: Final = Memo(self._handler_for)
        self.shaper = MessageShaper(self.digest, self._screened.__getitem__)
        self.unknown: Handler = self._kept if screen_only else self._single_number
        self._by_treatment: dict[Privacy | Treatment, Handler] = {
            Privacy.MESSAGES: self.shaper.conversation,
            Privacy.STACK_TRACE: self._stack_trace,
            Privacy.CONTENT: self._content,
            Privacy.CODE: partial(self._token, _is_code),
            Privacy.LABEL: partial(self._token, _is_label),
            Privacy.STRUCTURAL: self.structural,
            Treatment.KEEP: self._kept,
            Treatment.UNKNOWN: self.unknown,
        }

    def attributes(self, attributes: Attributes) -> dict[str, Any]:
        handlers = self._handlers
        redacted = {}
        for key, value in attributes.items():
            safe_key, handler = handlers[key]
            try:
                redacted[safe_key] = handler(value)
            except Exception:
                redacted[safe_key] = WITHHELD
        return redacted

    def treatment(self, key: str) -> Privacy | Treatment:
        return self._policy(key)

    def _handler_for(self, key: str) -> tuple[str, Handler]:
        if reads_as_free_text(self._screen.without_markers(key)):
            return self.digest(key), self._content
        treatment = self._policy(key)
        if treatment is Treatment.ENUM:
            members = {member.value.lower() for member in enums.BY_ATTRIBUTE[key]}
            return key, partial(self._token, lambda text: text.lower() in members)
        return self._screen(key), self._by_treatment[treatment]

    def _content(self, value: Any) -> Any:
        return value if value is None or value == "" else self.digest(value)

    def _single_number(self, value: Any) -> Any:
        if isinstance(value, float):
            return value
        if isinstance(value, int) and (
            -(2**63) <= value < _SMALLEST_CARD_NUMBER
            or (0 < value < 2**63 and not is_card_number(str(value)))
        ):
            return value
        return self._content(value)

    def _screen_structural(self, text: str) -> str:
        screened = self._screen(text) if len(text) <= MAX_STRUCTURAL_BYTES else text
        return screened if len(screened) <= MAX_STRUCTURAL_BYTES else self.digest(text)

    def structural(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._screened[value]
        if _is_short_list_of_text(value):
            return tuple([self._screened[text] for text in value])
        return self._single_number(value)

    def _token(self, is_token: Callable[[str], Any], value: Any) -> Any:
        if isinstance(value, str) and is_token(value) and self._screened[value] == value:
            return value
        return self._single_number(value)

    def _kept(self, value: Any) -> Any:
        size = len(value) if isinstance(value, str) else len(canonical(value))
        return self._screen_all(value, 0) if size <= self._max_kept else self.digest(value)

    def _screen_all(self, value: Any, depth: int) -> Any:
        if isinstance(value, str):
            return self._screen(value)
        if depth < MAX_KEPT_DEPTH and isinstance(value, (list, tuple)):
            return tuple([self._screen_all(item, depth + 1) for item in value])
        if depth < MAX_KEPT_DEPTH and isinstance(value, dict):
            return {
                self._screen(str(key)): (
                    self._content(item)
                    if self._policy(str(key)) in (Privacy.CONTENT, Privacy.MESSAGES)
                    else self._screen_all(item, depth + 1)
                )
                for key, item in value.items()
            }
        return self._single_number(value)

    def _stack_trace(self, value: Any) -> Any:
        """The frames, then the digest of the whole on a line of its own."""
        if not isinstance(value, str) or not value:
            return self._content(value)
        last_line = value.rpartition("\n")[2]
        whole = last_line if is_digest(last_line) else self.digest(value)
        return "\n".join([*(self._screened[frame] for frame in frames(value)), whole])


def _is_short_list_of_text(value: Any) -> bool:
    return (
        isinstance(value, (list, tuple))
        and len(value) <= 128
        and all(isinstance(item, str) for item in value)
    )
