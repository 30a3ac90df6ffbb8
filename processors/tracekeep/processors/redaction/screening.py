"""Finds secrets and personal data in text that is otherwise allowed to leave."""

from collections.abc import Callable, Mapping
from typing import Any, Final, NamedTuple

from tracekeep.processors.config.fields import compile_pattern
from tracekeep.processors.redaction.digest import DIGEST_PATTERN, Digester

# A match inside one of these would cut it in two, and hide what the rest is.
_WIDE: Final = (
    ("private-key", r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*"),
    ("url-query", r"^(?:[\w+]+:/)?/[^\n?#]*[?#](?P<secret>[^\n]+)"),  # a value may be unquoted
    ("url-query", r"(?:\s|:/)/[^\s?#]*[?#](?P<secret>\S+)"),
)
# With a group named `secret`, only that group is replaced.
BUILT_IN: Final = {
    "url-credentials": r"://(?P<secret>[^\s/?#]+)@",
    "email": r"[\pL\pN._%+-]+(?:@|%40)[\pL\pN-]+(?:\.[\pL\pN-]+)*\.\pL{2,}",
    "jwt": r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
    "authorization": r"(?i:\bbearer)\s+(?P<secret>[\w.~+/=-]{8,})",
    "basic-authorization": r"\bBasic\s+(?P<secret>[A-Za-z0-9+/]{14,}={0,2})",
    "api-key": (
        r"\b(?:sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{16,}|(?:AKIA|ASIA)[0-9A-Z]{16}|AIza[\w-]{30,}"
        r"|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abeprs]-[\w-]{10,}"
        r"|(?:hf|gsk|npm|r8|whsec)_[A-Za-z0-9]{24,}|(?:lsv2|pylf)_\w{24,}|xai-\w{32,}"
        r"|ya29\.[\w-]{20,})"
    ),
    "webhook": r"hooks\.slack\.com/\w+/(?P<secret>[\w/]+)",
    "password": (
        r"(?i)(?:password|passwd|pwd|secret|token|api[_-]?key|access[_-]?key)"
        r"""(?:\s*=|["']?:\s|["']:)\s*(?P<secret>"[^"]+"|'[^']+'|[^\s"',;&]+)"""
    ),
    "card-number": (
        r"(?:^|[^\w.-]|\pL[-_.])"
        r"(?P<secret>[2-6]\d{3}(?:\d{9,15}|(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{4,5}))\b"
    ),
    "us-ssn": r"(?:^|[^\w-])(?P<secret>\d{3}-\d{2}-\d{4})\b",
    "phone": r"(?:^|[^\w.])(?P<secret>\+[1-9](?:[ .-]?\(?\d\)?){8,14})\b",
    "iban": r"\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?\b",
}

# Replacing one match can expose another beside it. Past this many rounds, the rest is digested.
_MAX_ROUNDS: Final = 64


def is_card_number(text: str) -> bool:
    digits = [int(char) for char in reversed(text) if char.isdigit()]
    luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return 13 <= len(digits) <= 19 and text[0] in "23456" and luhn % 10 == 0


def _is_iban(text: str) -> bool:
    compact = text.replace(" ", "")
    return int("".join(str(int(char, 36)) for char in compact[4:] + compact[:4])) % 97 == 1


_CHECKSUMS: Final[dict[str, Callable[[str], bool]]] = {
    "card-number": is_card_number,
    "iban": _is_iban,
}


_Place = tuple[int, int, str]  # start, end, and the rule's name


class _Rule(NamedTuple):
    name: str
    regex: Any
    checksum: Callable[[str], bool] | None = None

    def places(self, text: bytes) -> list[_Place]:
        group = self.regex.groupindex.get(b"secret", 0)
        found = (match.span(group) for match in self.regex.finditer(text))
        return [
            (a, b, self.name)
            for a, b in found
            if a < b and (not self.checksum or self.checksum(text[a:b].decode()))
        ]


class Screen:
    """Replaces each match by `[<rule> <digest>]`. Screening twice changes nothing more."""

    def __init__(self, patterns: Mapping[str, str], digester: Digester) -> None:
        self._digester = digester
        # The user's patterns and the wide ones are matched together, and the rest one by one.
        self._stages = [
            [_Rule(name, compile_pattern(p.encode())) for name, p in (*patterns.items(), *_WIDE)],
            *(
                [_Rule(name, compile_pattern(pattern.encode()), _CHECKSUMS.get(name))]
                for name, pattern in BUILT_IN.items()
            ),
        ]
        rules = [rule for stage in self._stages for rule in stage]
        either = b"|".join(b"(?:%s)" % rule.regex.pattern for rule in rules)
        self._suspect = compile_pattern(either.replace(b"(?P<secret>", b"(?:")).search
        names = "|".join(rf"\Q{rule.name}\E" for rule in rules)
        self._markers = compile_pattern(
            rf"\[(?:{names}) {DIGEST_PATTERN}\]|{DIGEST_PATTERN}".encode()
        )

    def __call__(self, text: str) -> str:
        encoded = text.encode(errors="replace")
        if self._suspect(encoded) is None:
            return text if text.isascii() else encoded.decode()
        markers = [(match.span(), match[0]) for match in self._markers.finditer(encoded)]
        return self._join(encoded, markers, 0).decode()

    def without_markers(self, text: str) -> str:
        return str(self._markers.sub(b"", text.encode(errors="replace")).decode())

    def _join(self, text: bytes, markers: list[tuple[tuple[int, int], bytes]], depth: int) -> bytes:
        """The text with the markers in place, and what lies between them screened."""
        pieces, position = [], 0
        for (start, end), marker in markers:
            pieces += [self._screen(text[position:start], depth), marker]
            position = end
        return b"".join([*pieces, self._screen(text[position:], depth)])

    def _screen(self, text: bytes, depth: int) -> bytes:
        if not text or self._suspect(text) is None:
            return text
        if depth == _MAX_ROUNDS:
            return self._digester.digest(text).encode()
        for stage in self._stages:
            if places := _merged([place for rule in stage for place in rule.places(text)]):
                digest = self._digester.digest
                markers = [
                    ((a, b), f"[{name} {digest(text[a:b])}]".encode()) for a, b, name in places
                ]
                return self._join(text, markers, depth + 1)
        return text


def _merged(places: list[_Place]) -> list[_Place]:
    """Those that overlap become one, named after the first."""
    merged: list[_Place] = []
    for start, end, name in sorted(places, key=lambda place: place[0]):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]), merged[-1][2])
        else:
            merged.append((start, end, name))
    return merged
