"""Tells the name of a span, an event or an attribute from free text that was put in its place."""

import re
from collections.abc import Iterable
from typing import Final

MAX_NAME_LENGTH: Final = 256

_PLACEHOLDER: Final = re.compile(r"\{[A-Za-z_][\w.\[\]]*=?(?:![rsa])?(?::[\w.]*)?\}[a-z]{0,2}")
# Scripts from Thai onwards (Chinese, Japanese, emoji) can put a sentence in one word.
_NAME_WORD: Final = re.compile(r"[^\x00-\x1f!?,;\"'`=\u0e00-\U0010ffff]*")
_PLAIN_WORD: Final = re.compile(r"(?![A-Z]+$)[^\W\d_]+[.:]?")
_ID_LIKE: Final = re.compile(r"(?=[a-f]{0,5}[0-9])[0-9a-f]{6}")
_OPERATION: Final = re.compile(r"[A-Za-z][A-Za-z_./:]{0,39}")
_STANDARD_OPERATIONS: Final = frozenset(
    {"chat", "generate_content", "text_completion", "embeddings"}
)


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
    plain = sum(1 for word in words if _PLAIN_WORD.fullmatch(word))
    # A template was written by a programmer, so it may be wordier.
    return len(words) > 8 if placeholders else plain > 3 or len(words) > 5


def operation_word(name: str) -> str:
    """The first word, if it looks like an operation."""
    word = name[:64].partition(" ")[0]
    return word if word != name and _OPERATION.fullmatch(word) else ""
