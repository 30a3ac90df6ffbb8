"""Loads the libraries' vocabularies: one TOML table each, in `vocabularies/`.

In a key, `#` stands for a list index, and `*` (in the privacy lists only) for any text.
"""

import re
import tomllib
from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tracekeep.conventions import attributes
from tracekeep.conventions.enums import StepKind

_INDEX = re.compile(r"(?<=\.)[0-9]+(?=\.|$)")


class Privacy(StrEnum):
    """What may leave under a key. Where lists overlap, an exact key wins, then this order."""

    MESSAGES = "messages"  # content that keeps the shape of a conversation
    STACK_TRACE = "stack_trace"  # content that keeps its frames
    CONTENT = "content"  # always digested, numbers too
    CODE = "code"  # a lower-case word passes
    LABEL = "label"  # a single token passes
    STRUCTURAL = "structural"  # text passes, screened


class Role(StrEnum):
    """What a key tells classification."""

    MODEL = "model"
    PROVIDER = "provider"
    TOOL = "tool"
    FUNCTION = "function"  # the span wraps a function, which may be a tool
    REQUESTED_TOOL = "requested_tool"
    TRANSFER = "transfer"
    FINISH_REASON = "finish_reason"
    ERROR_TYPE = "error_type"
    ERROR_MESSAGE = "error_message"
    HTTP_STATUS = "http_status"
    SESSION = "session"
    USER = "user"
    RESPONSE_ID = "response_id"
    INPUT_TOKENS = "input_tokens"
    OUTPUT_TOKENS = "output_tokens"
    CACHE_READ_TOKENS = "cache_read_tokens"
    CACHE_WRITE_TOKENS = "cache_write_tokens"
    USAGE = "usage"  # token counts as a JSON object
    COST = "cost"
    INPUT = "input"
    OUTPUT = "output"


class Meaning(StrEnum):
    """What a mark or an exception's name says about a span."""

    ERROR = "error"
    BLOCKED = "blocked"
    EVALUATION_FAILED = "evaluation_failed"
    PAUSED = "paused"
    CANCELLED = "cancelled"
    TRANSFER = "transfer"


class Mark(NamedTuple):
    """Attribute values, in lower case, that together have a meaning."""

    when: dict[str, list[str]]
    means: Meaning


@dataclass
class Vocabulary:
    """All libraries merged. Earlier entries take precedence."""

    privacy: dict[str, Privacy] = field(default_factory=dict)
    roles: dict[Role, list[str]] = field(default_factory=lambda: defaultdict(list))
    # Keys too plain to have a role, except on a span that also has the first key.
    roles_beside: list[tuple[str, Role, str]] = field(default_factory=list)
    kinds: dict[str, dict[str, StepKind]] = field(default_factory=dict)
    implied_kinds: dict[str, StepKind] = field(default_factory=dict)
    marks: list[Mark] = field(default_factory=list)
    errors: dict[str, Meaning] = field(default_factory=dict)

    def add(self, table: dict[str, Any]) -> None:
        for privacy, keys in table.pop("privacy", {}).items():
            self.privacy |= dict.fromkeys(_expand(keys), Privacy(privacy))
        for role, keys in table.pop("roles", {}).items():
            self.roles[Role(role)] += _expand(keys)
        for anchor, roles in table.pop("roles_beside", {}).items():
            self.roles_beside += [(anchor, Role(role), key) for role, key in roles.items()]
        for key, kinds in table.pop("kinds", {}).items():
            by_value = {value: StepKind(kind) for kind in kinds for value in kinds[kind].split()}
            self.kinds[key] = by_value
        for kind, keys in table.pop("implied_kinds", {}).items():
            self.implied_kinds |= dict.fromkeys(_expand(keys), StepKind(kind))
        for meaning, names in table.pop("errors", {}).items():
            self.errors |= dict.fromkeys(names, Meaning(meaning))
        self.marks += [
            Mark(mark["when"], Meaning(mark["means"])) for mark in table.pop("marks", [])
        ]
        if table:
            raise ValueError(f"unknown sections in a vocabulary: {sorted(table)}")


def _expand(keys: str) -> list[str]:
    """Splits at white space, and expands `a.{b,c}` to `a.b` and `a.c`."""
    expanded = []
    for key in keys.split():
        if choice := re.search(r"\{(.*?)\}", key):
            before, after = key[: choice.start()], key[choice.end() :]
            expanded += _expand(" ".join(before + each + after for each in choice[1].split(",")))
        else:
            expanded.append(key)
    return expanded


def generic_key(key: str) -> str:
    """The key as vocabularies spell it, with `#` for each list index."""
    return _INDEX.sub("#", key)


@cache
def vocabulary() -> Vocabulary:
    merged = Vocabulary({key: Privacy(privacy) for key, privacy in attributes.PRIVACY.items()})
    files = Path(__file__).with_name("vocabularies").glob("*.toml")
    for file in sorted(files, key=lambda file: (not file.name.startswith("otel"), file.name)):
        merged.add(tomllib.loads(file.read_text(encoding="utf-8")))
    # The standard keys lead, except for the kind: libraries know it better than they map it.
    merged.kinds["gen_ai.operation.name"] = merged.kinds.pop("gen_ai.operation.name")
    return merged
