"""Decides, from its key alone, what may become of a value."""

import re
from enum import Enum, auto
from functools import cache
from typing import Final

from tracekeep.conventions import enums, words
from tracekeep.conventions.vocabulary import Privacy, generic_key, vocabulary
from tracekeep.processors.config.fields import glob_matcher
from tracekeep.processors.config.redaction import Redaction
from tracekeep.processors.words import split_words

_CONTENT: Final = (Privacy.MESSAGES, Privacy.STACK_TRACE, Privacy.CONTENT)


class Treatment(Enum):
    """For keys that no vocabulary settles."""

    KEEP = auto()  # the user listed it
    ENUM = auto()  # one of our own; its members pass
    UNKNOWN = auto()  # single numbers pass; text only from a screen-only source


@cache
def _globs() -> list[tuple[re.Pattern[str], Privacy]]:
    listed = vocabulary().privacy.items()
    return [
        (re.compile(re.escape(key).replace(r"\*", ".*"), re.DOTALL), privacy)
        for rank in Privacy
        for key, privacy in listed
        if privacy is rank and "*" in key
    ]


def known_privacy(key: str) -> Privacy | None:
    generic = generic_key(key)
    exact = vocabulary().privacy.get(generic)
    return exact or next((privacy for glob, privacy in _globs() if glob.fullmatch(generic)), None)


def _identifies_a_person(key: str) -> bool:
    key_words = split_words(key)
    last = key_words[-2:-1] if key_words[-1:] in (["id"], ["number"], ["no"]) else key_words[-1:]
    return not words.PERSONAL_WORDS.isdisjoint(key_words) or any(
        word.removesuffix("id") in words.PERSON_NOUNS or word == "uid" for word in last
    )


class KeyPolicy:
    def __init__(self, config: Redaction) -> None:
        self._always_digested = glob_matcher(config.digest)
        self._kept = glob_matcher(config.keep)
        # `gen_ai.*` must not open every prompt: a glob opens content only if it lies within it.
        self._kept_content = glob_matcher(
            [glob for glob in config.keep if known_privacy(glob) in _CONTENT]
        )

    def __call__(self, key: str) -> Privacy | Treatment:
        if self._always_digested(key):
            return Privacy.CONTENT
        known = known_privacy(key)
        if self._kept_content(key) if known in _CONTENT else self._kept(key):
            return Treatment.KEEP
        if key in enums.BY_ATTRIBUTE:
            return Treatment.ENUM
        return known or (Privacy.CONTENT if _identifies_a_person(key) else Treatment.UNKNOWN)
