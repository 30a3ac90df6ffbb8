"""Edits a YAML document and keeps its comments, anchors and indentation."""

import io
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import CommentMark
from ruamel.yaml.tokens import CommentToken

_COMMENT: Final = re.compile(r"(?:^|\s)(#.*\S)", re.MULTILINE)


def parse(text: str) -> Any:
    return YAML().load(text)


def plain(node: Any) -> Any:
    """A copy in which aliases and merges are written out, and nothing is shared."""
    if isinstance(node, Mapping):
        return {key: plain(value) for key, value in node.items()}
    return [plain(item) for item in node] if isinstance(node, list) else node


def _nodes(node: Any) -> Iterator[Any]:
    """Each node once for every place that uses it."""
    yield node
    if isinstance(node, CommentedMap):
        for child in (*(value for _, value in node.non_merged_items()), *_merged_into(node)):
            yield from _nodes(child)
    elif isinstance(node, list):
        for item in node:
            yield from _nodes(item)


def _merged_into(node: CommentedMap) -> list[Any]:
    # Older releases of ruamel.yaml pair each source with its position.
    return [source[1] if isinstance(source, tuple) else source for source in node.merge]


def _is_block(node: Any) -> bool:
    return isinstance(node, CommentedMap | CommentedSeq) and node.fa.flow_style() is False


def _unshared(value: Any) -> Any:
    """Sharing a list that has no anchor would make up a name for one."""
    if not isinstance(value, CommentedSeq) or value.anchor.value:
        return value
    copy = CommentedSeq(list(value))
    copy.fa.set_flow_style()
    return copy


class Editor:
    """Lists are changed in the tree. New entries go in as text, where a person would put them."""

    def __init__(self, document: CommentedMap) -> None:
        self._document = document
        self._additions: dict[tuple[str, ...], list[str]] = {}
        self._yaml = YAML()
        self._yaml.width = 2**20
        self._yaml.preserve_quotes = True
        self._copy_indentation()
        self.original = self._dump(document)

    def set_list(self, path: Sequence[str], names: Sequence[str]) -> None:
        *parents, key = path
        parent = self._own(parents)
        old, new = parent.get(key), CommentedSeq(names)
        if _is_block(old) and names:
            if self._uses(old) == 1:
                _carry_comments(old, new)
        else:
            new.fa.set_flow_style()
        parent[key] = new

    def comment_beside(self, path: Sequence[str], name: str) -> str:
        """The comment on the line of an item in a list, if any."""
        items = self._document.mlget(list(path))
        comments = _comments_by_item(items) if isinstance(items, CommentedSeq) else {}
        return comments.get(name, "").partition("\n")[0]

    def remove(self, path: Sequence[str]) -> None:
        del self._own(path[:-1])[path[-1]]

    def add(self, section: Sequence[str], entry: str) -> None:
        for depth in range(len(section) + 1):
            self._own(section[:depth]).fa.set_block_style()
        self._additions.setdefault(tuple(section), []).append(entry.rstrip("\n"))

    def text(self) -> str:
        text = self._dump(self._document)
        for section, entries in self._additions.items():
            text = _append(text, section, "\n".join(entries))
        text = self._dump(self._yaml.load(text))  # gives the new entries the file's indentation
        # A comment on something that was moved has lost its place, but may still matter.
        if orphans := [c for c in dict.fromkeys(_COMMENT.findall(self.original)) if c not in text]:
            text += "\n# Comments from the pipelines that tracekeep rewrote:\n"
            text += "".join(f"{comment}\n" for comment in orphans)
        return text

    def _own(self, path: Sequence[str]) -> CommentedMap:
        """The mapping at `path`, copied first if an alias or a merge shares it."""
        node = self._document
        for key in path:
            child = node[key]
            if self._uses(child) > 1 or key not in dict(node.non_merged_items()):
                node[key] = CommentedMap((name, _unshared(value)) for name, value in child.items())
            node = node[key]
        return node

    def _uses(self, target: Any) -> int:
        return sum(node is target for node in _nodes(self._document))

    def _copy_indentation(self) -> None:
        steps: dict[type, int] = {}
        for node in _nodes(self._document):
            if isinstance(node, CommentedMap) and _is_block(node):
                for _, child in node.non_merged_items():
                    if _is_block(child) and not child.anchor.value:
                        steps.setdefault(type(child), child.lc.col - node.lc.col)
        mapping = min(max(steps.get(CommentedMap, 2), 2), 8)
        offset = min(max(steps.get(CommentedSeq, 2), 0), 6)
        self._yaml.indent(mapping=mapping, sequence=offset + 2, offset=offset)

    def _dump(self, document: Any) -> str:
        for node in _nodes(document):
            if getattr(node, "anchor", None) and node.anchor.value:
                node.anchor.always_dump = True  # even if no alias uses it
        stream = io.StringIO()
        self._yaml.dump(document, stream)
        return stream.getvalue()


def _comments_by_item(items: CommentedSeq) -> dict[str, str]:
    return {items[index]: tokens[0].value for index, tokens in items.ca.items.items() if tokens[0]}


def _carry_comments(old: CommentedSeq, new: CommentedSeq) -> None:
    """Items that stay keep their comments, and what followed the list still follows it."""
    comments = _comments_by_item(old)
    after_list = comments.get(old[-1], "").partition("\n")[2]
    for index, name in enumerate(new):
        beside, _, below = comments.get(name, "").partition("\n")
        below = "" if name == old[-1] else below
        below += after_list if index == len(new) - 1 else ""
        if beside or below:
            token = CommentToken(f"{beside}\n{below}", CommentMark(0))
            new.ca.items[index] = [token, None, None, None]


def _append(text: str, section: Sequence[str], entries: str) -> str:
    """Puts `entries` last in a block mapping, but before the comments that lead into the next."""
    parent = parse(text)
    for key in section[:-1]:
        parent = parent[key]
    start, column = parent.lc.key(section[-1])
    lines = text.split("\n")
    end, indents = start + 1, []
    for number, line in enumerate(lines[start + 1 :], start + 1):
        content = line.lstrip()
        depth = len(line) - len(content)
        is_data = content and not content.startswith("#")
        if is_data and depth <= column:
            break
        if is_data:
            indents.append(depth)
        if content and depth > column:
            end = number + 1
    lines.insert(end, textwrap.indent(entries, " " * indents[0]))
    return "\n".join(lines)
