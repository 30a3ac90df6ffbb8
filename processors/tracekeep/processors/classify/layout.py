"""Which of a span's keys say what. Worked out once for each set of keys."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import count
from operator import itemgetter
from typing import Any, Final

from tracekeep.conventions import attributes as keys
from tracekeep.conventions.enums import StepKind
from tracekeep.conventions.vocabulary import Role, generic_key, vocabulary
from tracekeep.processors.classify.signals import DECLARING_KEYS
from tracekeep.processors.memo import Memo

# Their values repeat from span to span, so a profile can be cached by them.
_LABEL_ROLES: Final = (
    *(Role.MODEL, Role.PROVIDER, Role.TOOL, Role.REQUESTED_TOOL, Role.FINISH_REASON),
    *(Role.ERROR_TYPE, Role.ERROR_MESSAGE, Role.HTTP_STATUS),
)
_COUNT_ROLES: Final = (
    *(Role.INPUT_TOKENS, Role.OUTPUT_TOKENS, Role.CACHE_READ_TOKENS, Role.CACHE_WRITE_TOKENS),
    *(Role.COST, Role.RESPONSE_ID, Role.USAGE),
)


@cache
def _meaningful_keys() -> frozenset[str]:
    known = vocabulary()
    return frozenset({
        *(key for listed in known.roles.values() for key in listed),
        *(key for mark in known.marks for key in mark.when),
        *(key for anchor, _, own in known.roles_beside for key in (anchor, own)),
        *known.kinds, *known.implied_kinds, *DECLARING_KEYS, keys.STEP_KIND,
    })  # fmt: skip


def _meaningful_form(key: str) -> str | None:
    generic = generic_key(key)
    return generic if generic in _meaningful_keys() else None


_generic_keys: Final = Memo(_meaningful_form, limit=16384)


class Layout:
    def __init__(self, present: tuple[str, ...]) -> None:
        known = vocabulary()
        found: dict[str, list[str]] = {}
        for key in present:
            if generic := _generic_keys[key]:
                found.setdefault(generic, []).append(key)
        self.keys = {
            role: [key for generic in known.roles[role] for key in found.get(generic, ())]
            for role in Role
        }
        for anchor, role, key in known.roles_beside:
            self.keys[role] += found.get(key, ()) if anchor in found else ()
        self.kind_keys = [key for key in (keys.STEP_KIND, *known.kinds) if key in found]
        self.implied_kind: StepKind | None = next(
            (kind for key, kind in known.implied_kinds.items() if key in found), None
        )
        self.marks = [mark for mark in known.marks if mark.when.keys() <= found.keys()]
        self.declaring_keys = [key for key in DECLARING_KEYS if key in found]
        labels = {
            *(key for role in _LABEL_ROLES for key in self.keys[role]),
            *(key for mark in self.marks for key in mark.when),
            *self.kind_keys,
            *self.declaring_keys,
        }
        self.label_keys = list(labels)
        self.input = self.first(Role.INPUT)
        self.outputs = self.keys[Role.OUTPUT]
        self.count_keys = [self.first(role) for role in _COUNT_ROLES]
        self.has_usage = any(self.keys[role] for role in (*_COUNT_ROLES[:2], Role.USAGE))
        self.is_blank = not found
        self.places = Places(self, None)

    def first(self, role: Role) -> str | None:
        return self.keys[role][0] if self.keys[role] else None


class Places:
    """Where a layout's values are: under their keys in a mapping, or at their places in a list."""

    __slots__ = ("_keys", "counts", "has_usage", "input", "labels", "layout", "outputs")

    def __init__(self, layout: Layout, keys_of_list: Sequence[str] | None) -> None:
        self.layout = layout
        self._keys = keys_of_list
        # Counted from the end, so that no place is 0, and false.
        indexes = dict(zip(keys_of_list or (), count(-len(keys_of_list or ())), strict=False))

        def place(key: str | None) -> Any:
            return indexes[key] if key and indexes else key

        labels = [place(key) for key in layout.label_keys]
        self.labels: Callable[[Any], Any] = itemgetter(*labels) if labels else lambda _: None
        self.outputs = [place(key) for key in layout.outputs]
        self.input = place(layout.input)
        self.counts = tuple([place(key) for key in layout.count_keys])
        self.has_usage = layout.has_usage

    def by_key(self, values: Any) -> Mapping[str, Any]:
        return values if self._keys is None else dict(zip(self._keys, values, strict=True))


def meaningful(present: Iterable[str]) -> tuple[str, ...]:
    """Long chats differ in their many indexed keys, but not in those that matter."""
    return tuple([key for key in present if _generic_keys[key]])
