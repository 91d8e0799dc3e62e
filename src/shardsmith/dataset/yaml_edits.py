"""Changes a YAML mapping in its text, at the places that the parser marks.

Loading and dumping would drop comments and turn the language `no` into `false`, and `1.10` into `1.1`.
"""

import re
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import yaml
from yaml import CollectionNode, MappingNode, Node, ScalarNode, SequenceNode

# PyYAML's constructors raise all of these for bad input.
YAML_ERRORS = (yaml.YAMLError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
# The Hub reads YAML 1.2, in which more words are numbers than PyYAML knows: 08, 1e3, 0o7.
_NUMBER = re.compile(r"[-+]?(0o[0-7]+|(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)")
_COMMENT = re.compile(r"[ \t]*(?<!\S)#[^\r\n]*")
_ALIAS = "alias"
_STYLE: dict[str, Any] = {"allow_unicode": True, "width": sys.maxsize}


def load(text: str) -> dict[Any, Any]:
    value = yaml.safe_load(text) or {}
    if not isinstance(value, dict):
        raise TypeError("It must hold keys with values.")
    return value


def edited(text: str, wanted: dict[Any, Any], newline: str) -> str:
    """`text`, changed only where it does not load as `wanted`. Raises one of YAML_ERRORS if it cannot be."""
    if not text:
        return _dump(wanted).replace("\n", newline) + newline
    if (old := load(text)) == wanted:
        return text
    result = _Document(text, newline).changed(old, wanted)
    if load(result) != wanted:
        raise ValueError("the edit would change another value")
    return result


def with_keys_from(text: str, other: str, keys: Collection[Any], newline: str) -> str:
    """`text` and then these keys of `other` as they are written there, with the comments above them."""
    if not keys:
        return text
    wanted, values, source = load(text), load(other), _Document(other, newline)
    for key, lines, node in source.pairs():
        if key in keys:
            wanted[key] = values[key]
            with suppress(*YAML_ERRORS):
                if load(text + lines) == wanted:
                    text += lines
                    continue
            # The lines need an anchor that stayed behind, or the two are not indented alike.
            text = _Document(text, newline).with_last_key(key, _OneLine(source.one_line(node)))
    return text


class _OneLine(str):
    """A value that is YAML already."""


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> ScalarNode:
        # Only double quotes keep every kind of line break, and keep the text on one line.
        style = '"' if not data.isprintable() else "'" if _NUMBER.fullmatch(data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def _dump(value: Any, is_flow: bool = False) -> str:
    return str(yaml.dump(value, Dumper=_Dumper, sort_keys=False, default_flow_style=is_flow, **_STYLE))[:-1]


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


class _Item(NamedTuple):
    """A mapping's pair, or a sequence's entry with its position as the key."""

    key: Any
    start: int
    end: int
    value: Node


class _Document(yaml.SafeLoader):
    """The nodes of a text, and what they leave out: where its dashes, keys, scalars and aliases are."""

    def __init__(self, text: str, newline: str) -> None:
        super().__init__(text)
        self._text, self._newline = text, newline
        self._dashes: list[int] = []
        self._keys: list[int] = []
        self._scalars: list[tuple[int, int]] = []
        self._aliases: list[Node] = []
        self._root = self.get_single_node()

    def get_token(self) -> Any:
        token = super().get_token()
        if isinstance(token, yaml.BlockEntryToken):
            self._dashes.append(token.start_mark.index)
        elif isinstance(token, yaml.KeyToken):
            self._keys.append(token.start_mark.index)
        elif isinstance(token, yaml.ScalarToken):
            self._scalars.append((token.start_mark.index, token.end_mark.index))
        return token

    def compose_node(self, parent: Node | None, index: Node | int | None) -> Node:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if is_alias:
            # PyYAML gives the anchored node itself, whose marks are somewhere else.
            self._aliases.append(node := Node(_ALIAS, node, event.start_mark, event.end_mark))
        return node

    def changed(self, old: dict[Any, Any], new: dict[Any, Any]) -> str:
        if self._root and old.keys() & new.keys():
            return self._apply(list(self._inner_edits(self._root, old, new)))
        # No key stays, or there is none: only comments, or `{}`.
        return self._without_root() + edited("", new, self._newline)

    def with_last_key(self, key: Any, value: _OneLine) -> str:
        if not isinstance(self._root, MappingNode) or not self._root.value:
            return self._without_root() + self._written(self._root, key, value, 0) + self._newline
        items = self._items(self._root)
        written = self._written(self._root, key, value, self._column(items[0].start))
        return self._apply([self._after(self._root, items, items[-1], written)])

    def pairs(self) -> Iterator[tuple[Any, str, Node]]:
        """Each key with its lines and its value. The last one has the comments below it too."""
        items, start = self._items(self._root) if self._root else [], 0
        for item in items:
            end = len(self._text) if item is items[-1] else self._line_end(item.end)
            yield item.key, self._text[start:end], item.value
            start = end

    def one_line(self, node: Node) -> str:
        """Without aliases, and with each plain scalar spelled as it is."""
        listed = SequenceNode("tag:yaml.org,2002:seq", [_in_flow_style(node)], flow_style=True)
        return str(yaml.serialize(listed, Dumper=_Dumper, **_STYLE))[1:-2]

    def _inner_edits(self, node: Node, old: Any, new: Any) -> Iterator[_Edit]:
        """In the order of the text, since several may insert at one place."""
        old, new, items = _by_key(old), _by_key(new), self._items(node)
        is_flow, column = _is_flow(node), self._column(items[0].start)
        line_break = self._newline + " " * column

        # A key that is new goes behind the one before it, so that a rebuilt card equals a fresh one.
        present = {item.key for item in items}
        leading: list[str] = []
        behind: dict[Any, list[str]] = {}
        following = leading
        for key, value in new.items():
            if key in present:
                following = behind[key] = []
            elif key not in old or _differ(old[key], value):
                following.append(self._written(node, key, value, column))
        kept = [item for item in items if item.key in new or item.key not in old]

        comments = [
            comment.lstrip() + line_break for comment in self._comments(items[0].start, kept[0].start)
        ]
        inserted = [written + (", " if is_flow else line_break) for written in leading]
        if comments or inserted or kept[0] is not items[0]:
            yield _Edit(items[0].start, kept[0].start, "".join(comments + inserted))
        previous = kept[0]
        for item in items[items.index(previous) :]:
            if item.key in old and item.key not in new:
                yield self._removal(node, previous, item)
            elif item.key in old and _differ(old[item.key], new[item.key]):
                yield from self._value_edits(node, item, old[item.key], new[item.key])
            yield from (self._after(node, items, item, written) for written in behind.get(item.key, ()))
            previous = item

    def _value_edits(self, parent: Node, item: _Item, old: Any, new: Any) -> Iterator[_Edit]:
        node, column = item.value, self._column(item.start)
        is_listed = isinstance(parent, MappingNode) and isinstance(old, dict) and isinstance(new, list)
        if self._can_enter(node, old, new):
            yield from self._inner_edits(node, old, new)
        elif is_listed and new and self._can_enter(node, old, new[0]):
            yield from self._listing_edits(node, column, old, new)
        else:
            comments = [self._newline + comment for comment in self._comments(item.start, item.end)]
            ending = self._newline if self._text[item.end - 1] == "\n" else ""
            if comments and _is_flow(parent):
                ending = self._newline + " " * (column + 1)
            written = self._written(parent, item.key, new, column)
            yield _Edit(item.start, item.end, "".join([written, *comments, ending]))

    def _listing_edits(self, node: Node, outer: int, old: Any, new: list[Any]) -> Iterator[_Edit]:
        """Makes a mapping the first entry of a list. `outer` is the column of the key that holds it."""
        start, end = self._items(node)[0].start, self._end(node)
        if _is_flow(node):
            yield _Edit(node.start_mark.index, node.start_mark.index, "[")
            yield from self._inner_edits(node, old, new[0])
            yield _Edit(end, end, "".join(f", {_dump([entry], True)[1:-1]}" for entry in new[1:]) + "]")
            return
        column = self._column(start)
        if has_room := column - 2 >= outer:
            yield _Edit(start - 2, start - 1, "-")
        else:
            yield _Edit(start - column, start - column, " " * outer + "-" + self._newline)
        yield from self._inner_edits(node, old, new[0])
        indent, end = " " * (column - 2 if has_room else outer), self._line_end(end)
        lines = [line for entry in new[1:] for line in _dump([entry]).split("\n")]
        yield _Edit(end, end, "".join(indent + line + self._newline for line in lines))

    def _can_enter(self, node: Node, old: Any, new: Any) -> bool:
        """Whether edits inside the node can make it `new`."""
        if not isinstance(node, CollectionNode) or not isinstance(new, dict | list):
            return False
        if not isinstance(old, dict if isinstance(new, dict) else list):
            return False
        keys, wanted = {item.key for item in self._items(node)}, _by_key(new).keys()
        # A key that a merge (`<<`) brings in cannot be removed.
        return bool(keys & wanted) and (_by_key(old).keys() <= wanted or "<<" not in keys)

    def _removal(self, parent: Node, previous: _Item, item: _Item) -> _Edit:
        if _is_flow(parent):
            line_break = self._newline + " " * (self._column(item.start) + 1)
            comments = [f" {one.lstrip()}{line_break}" for one in self._comments(previous.end, item.end)]
            return _Edit(previous.end, item.end, "".join(comments))
        start, end = self._line_end(previous.end), self._line_end(item.end)
        return _Edit(start, end, "".join(comment + self._newline for comment in self._comments(start, end)))

    def _after(self, parent: Node, items: list[_Item], item: _Item, written: str) -> _Edit:
        if _is_flow(parent):
            return _Edit(item.end, item.end, f", {written}")
        at = self._line_end(item.end)
        return _Edit(at, at, " " * self._column(items[0].start) + written + self._newline)

    def _written(self, parent: Node | None, key: Any, value: Any, column: int) -> str:
        """An item of `parent`, from its key or dash on."""
        if isinstance(value, _OneLine):
            return _dump({key: 0})[:-1] + value
        item = [value] if isinstance(parent, SequenceNode) else {key: value}
        if _is_flow(parent):
            return _dump(item, is_flow=True)[1:-1]
        return _dump(item).replace("\n", self._newline + " " * column)

    def _apply(self, edits: list[_Edit]) -> str:
        def is_edited(start: int, end: int) -> bool:
            return any(edit.start < end and start < edit.end for edit in edits)

        # An alias of something that changes would change with it, so it gets the old value itself.
        edits += [
            _Edit(alias.start_mark.index, alias.end_mark.index, self.one_line(alias))
            for alias in self._aliases
            if not is_edited(alias.start_mark.index, alias.end_mark.index) and self._changes(alias, edits)
        ]
        pieces, done = [], 0
        for edit in sorted(edits, key=lambda edit: edit[:2]):
            pieces += [self._text[done : edit.start], edit.text]
            done = edit.end
        return "".join([*pieces, self._text[done:]])

    def _changes(self, alias: Node, edits: list[_Edit]) -> bool:
        start, end = alias.value.start_mark.index, self._end(alias.value)
        # What is added to a block starts on the line below its last item.
        if isinstance(alias.value, CollectionNode) and not _is_flow(alias.value):
            end = self._line_end(end) + 1
        return any(edit.start < end and start < edit.end for edit in edits)

    def _items(self, node: Node) -> list[_Item]:
        if isinstance(node, MappingNode):
            return [
                _Item(self._key(key), self._key_start(node, key), self._end(value), value)
                for key, value in node.value
            ]
        starts = [entry.start_mark.index for entry in node.value]
        if not _is_flow(node):
            starts = [self._dashes[bisect_left(self._dashes, start) - 1] for start in starts]
        return [_Item(at, starts[at], self._end(entry), entry) for at, entry in enumerate(node.value)]

    def _key_start(self, parent: Node, key: Node) -> int:
        """With its `?`, if it has one."""
        start: int = key.start_mark.index
        return start if _is_flow(parent) else self._keys[bisect_right(self._keys, start) - 1]

    def _key(self, node: Node) -> Any:
        if node.tag == _ALIAS:
            return self._key(node.value)
        return "<<" if node.tag.endswith(":merge") else self.construct_object(node)

    def _end(self, node: Node) -> int:
        """A block's own end mark lies past the comments that follow it."""
        if isinstance(node, CollectionNode) and not node.flow_style:
            return self._end(node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1])
        return int(node.end_mark.index)

    def _line_end(self, at: int) -> int:
        """A literal or folded scalar ends with its line break, and any other node before it."""
        return self._text.index("\n", at - 1) + 1

    def _column(self, at: int) -> int:
        return at - self._text.rfind("\n", 0, at) - 1

    def _comments(self, start: int, end: int) -> list[str]:
        """Those in a span that is about to go. A `#` in a scalar starts none."""
        inside = self._scalars[bisect_left(self._scalars, (start,)) : bisect_left(self._scalars, (end,))]
        bounds = [start, *(bound for span in inside for bound in span), end]
        gaps = zip(bounds[::2], bounds[1::2], strict=True)
        return [comment for gap in gaps for comment in _COMMENT.findall(self._text, *gap)]

    def _without_root(self) -> str:
        if not self._root:
            return self._text
        return self._text[: self._root.start_mark.index] + self._text[self._end(self._root) :].lstrip()


def _is_flow(node: Node | None) -> bool:
    return isinstance(node, CollectionNode) and bool(node.flow_style)


def _by_key(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else dict(enumerate(value))


def _differ(old: Any, new: Any) -> bool:
    # In a list, `.nan` equals itself.
    return [old] != [new]


def _in_flow_style(node: Node) -> Node:
    if node.tag == _ALIAS:
        return _in_flow_style(node.value)
    if isinstance(node, MappingNode):
        return MappingNode(
            node.tag, [tuple(map(_in_flow_style, pair)) for pair in node.value], flow_style=True
        )
    if isinstance(node, SequenceNode):
        return SequenceNode(node.tag, list(map(_in_flow_style, node.value)), flow_style=True)
    # An empty value has no spelling between brackets.
    value = "null" if node.tag.endswith(":null") else node.value
    return ScalarNode(node.tag, value, style=getattr(node, "style", None) if value.isprintable() else '"')
