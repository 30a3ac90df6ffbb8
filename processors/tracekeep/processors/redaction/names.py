"""Tells the name of a span, an event or an attribute from free text that was put in its place."""

import re
from collections.abc import Iterable
from typing import Final

from tracekeep.conventions.words import MUTATING_VERBS, OPERATION_WORDS, READING_VERBS

MAX_NAME_LENGTH: Final = 256

_PLACEHOLDER: Final = re.compile(r"\{[A-Za-z_][\w.\[\]]*=?(?:![rsa])?(?::[\w.]*)?\}[a-z]{0,2}")
# Scripts from Thai onwards (Chinese, Japanese, emoji) can put a sentence in one word.
_NAME_WORD: Final = re.compile(r"[^\x00-\x1f!?,;\"'`=\u0e00-\U0010ffff]*")
_PLAIN_WORD: Final = re.compile(r"(?![A-Z]+$)[^\W\d_]+[.:]?")
_ID_LIKE: Final = re.compile(r"(?=[a-f]{0,5}[0-9])[0-9a-f]{6}")
_IDENTIFIER: Final = re.compile(r"(?=.{,40}$)[A-Za-z]+(?:[_./][A-Za-z]+)+:?")
_STANDARD_OPERATIONS: Final = frozenset(
    {"chat", "generate_content", "text_completion", "embeddings"}
)
_OPERATION_WORDS: Final = _STANDARD_OPERATIONS | MUTATING_VERBS | READING_VERBS | OPERATION_WORDS


def reads_as_free_text(name: str, known: Iterable[str] = ()) -> bool:
    """`known` are values that leave in clear anyway, such as the model's or the agent's name."""
    if len(name) > MAX_NAME_LENGTH:
        return True
    rest, placeholders = _PLACEHOLDER.subn("", name)
    for value in sorted(known, key=len, reverse=True):
        rest = re.sub(rf"(?<!\S)['\"]?{re.escape(value)}['\"]?(?!\S)", "_", rest)
    words = [word for word in rest.split(" ") if word]
    if not all(_NAME_WORD.fullmatch(word) for word in words):
        return True
    if len(words) == 2 and words[0] in _STANDARD_OPERATIONS and not words[1].isdigit():
        return bool(_ID_LIKE.search(re.sub(r"[-@]20[0-9]{6}", "", words[1])))
    if any(_ID_LIKE.search(word) for word in words[1:]):
        return True
    if _ends_in_a_value(words):
        return True
    plain = sum(1 for word in words if _PLAIN_WORD.fullmatch(word))
    # A template was written by a programmer, so it may be wordier.
    return len(words) > 8 if placeholders else plain > 3 or len(words) > 5


def _ends_in_a_value(words: list[str]) -> bool:
    """As in `question: lost card` and `lookup Jane Doe`."""
    if len(words) < 3 or not all(_PLAIN_WORD.fullmatch(word) for word in words[-2:]):
        return False
    is_proper_name = words[0].islower() and words[-2].istitle() and words[-1].istitle()
    return is_proper_name or any(word.endswith(":") for word in words[:-2])


def operation_word(name: str) -> str:
    """The first word, if it names a known operation, alone or as in `rag.answer`."""
    word = name[:64].partition(" ")[0]
    parts = re.split(r"[_./:]", word.lower()) if _IDENTIFIER.fullmatch(word) else []
    is_operation = not _OPERATION_WORDS.isdisjoint([word.lower().rstrip(":"), *parts])
    return word if word != name and is_operation else ""
