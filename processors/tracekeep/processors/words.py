"""Splits identifiers into words."""

import re
from typing import Final

_WORD: Final = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def split_words(identifier: str) -> list[str]:
    """`crm.updateURLList` gives crm, update, url, list."""
    return [word.lower() for word in _WORD.findall(identifier)]
