"""What calling a tool means, going by its name."""

import re
from enum import Enum, auto
from typing import Final

from tracekeep.conventions import words
from tracekeep.conventions.enums import HandoffState
from tracekeep.processors.config.fields import glob_matcher, glob_pattern
from tracekeep.processors.config.root import Writes
from tracekeep.processors.memo import Memo
from tracekeep.processors.words import split_words

_PASSING_VERBS: Final = ("transfer", "handoff", "delegate", "escalate")
_IN_SPAN_NAME: Final = re.compile(
    r"(?:(?:MCP send )?tools/call |execute_tool |[Tt]ool: |Calling (?:[\w<>]+\.)*)?"
    r"([A-Za-z_][\w./:-]{0,127}?)(?:\.tool)?(?: |$)"
)
_PLAIN_WORD: Final = re.compile(r"(?:[A-Z]?[a-z]*|[A-Z]+)[.:]?")
_NAMESPACE_END: Final = re.compile(r"__|[./:]")


class Effect(Enum):
    NONE = auto()
    WRITE = auto()
    TRANSFER = auto()


class ToolJudge:
    def __init__(self, config: Writes) -> None:
        self.is_listed = glob_matcher(config.tools, ignore_case=True)
        self.has_patterns = bool(config.tools)
        self._is_ignored = glob_matcher(config.ignore, ignore_case=True)
        self.effects: Final = Memo(self._effect)
        notable = "|".join(sorted({*words.MUTATING_VERBS, *_PASSING_VERBS, *words.HANDOFF_TOOLS}))
        listed = [glob_pattern(glob).replace(".*", '[^"]*') for glob in config.tools]
        # Matches the start of every name that has an effect, and of a few more.
        self.notable_names = "(?i:{})".format("|".join([f'[^"]*(?:{notable})', *listed]))

    def in_span_name(self, name: str) -> str | None:
        """A sentence's first word is no tool's name, and could be private, unless it writes."""
        match = _IN_SPAN_NAME.match(name)
        if match is None:
            return None
        begins_a_sentence = match.end() < len(name) and _PLAIN_WORD.fullmatch(match[1])
        return None if begins_a_sentence and self.effects[match[1]] is Effect.NONE else match[1]

    def _effect(self, name: str) -> Effect | HandoffState:
        if self.is_listed(name):
            return Effect.WRITE
        if name in words.HANDOFF_TOOLS:
            return words.HANDOFF_TOOLS[name]
        name_words = split_words(name)
        if name_words[1:2] == ["to"] and name_words[0] in _PASSING_VERBS:
            if "agent" not in name_words and not words.MONEY_WORDS.isdisjoint(name_words):
                return Effect.WRITE
            to_a_person = (
                not words.HUMAN_WORDS.isdisjoint(name_words) and "resources" not in name_words
            )
            return HandoffState.NEEDS_OPERATOR if to_a_person else Effect.TRANSFER
        # In `mcp__search__delete_index`, `search` names a server and is no verb.
        mutates = any(_mutates(split_words(part)) for part in _NAMESPACE_END.split(name))
        return Effect.WRITE if mutates and not self._is_ignored(name) else Effect.NONE


def _mutates(name_words: list[str]) -> bool:
    """`get_refund_policy` reads, since its first verb does; `get_or_create_user` writes."""
    reading = False
    for word in name_words:
        if word in words.MUTATING_VERBS and not reading:
            return True
        reading = word in words.READING_VERBS or (reading and word not in words.CONJUNCTIONS)
    return False
