"""How boxes and points are written: in text, and in ms-swift's `objects` with their placeholders."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardsmith import Reject
from shardsmith.corpus import json_text, parse_json

_KEYS = ("bbox_2d", "point_2d")
# Every form holds one of these, and substring tests are several times faster than a regex.
_MARKS = ("bbox", "<box>", "box_start", "point_2d", "<points", "<quad>", "quad_start", "<ref-object>")

_NUMBER = re.compile(r"-?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
# Quotes and line breaks are escaped where JSON text lies within JSON, as a tool call's arguments do.
_QUOTE = r"""(?:\\*+["'])?"""
_NUMERIC = r"""(?:[-+.,;\uff0c0-9\s\[\]()"']|\\++[nrt"']|(?<=[0-9])[eE])*+"""
_FORM = re.compile(
    rf"(?P<key>bbox_2d|point_2d){_QUOTE}[*`]*+\s*+[:=>][*`]*+\s*+{_QUOTE}(?P<list>[\[(]{_NUMERIC})"
    rf"|<(?P<tag>b?box|quad)>(?P<tagged>{_NUMERIC})</(?P=tag)>"
    rf"|<\|(?P<token>box|quad)_start\|>(?P<between>{_NUMERIC})<\|(?P=token)_end\|>"
    r"|<points\s(?P<attributes>[^<>]*+)>"
)
_BARE_BOX = re.compile(r"\[\s*+" + r"\s*+,\s*+".join([r"([0-9]{1,5}(?:\.[0-9]++)?)"] * 4) + r"\s*+\]")
_ATTRIBUTE = re.compile(rf"\b([xy])([0-9]*+)\s*+=\s*+{_QUOTE}({_NUMBER.pattern})")
_BRACKET = re.compile(r"[\[\]()]")
_BETWEEN_BRACKETS = re.compile(r"[^\[\]()]+")

_PLACEHOLDER = re.compile(rf"<ref-object>|<bbox>(?!{_NUMERIC}</bbox>)")
_PLACEHOLDER_IN_JSON = re.compile(rf"_2d{_QUOTE}\s*+:\s*+<bbox>")
_OBJECT_FIELDS = {"ref", "bbox", "bbox_type", "image_id"}

_Span = tuple[int, int]


@dataclass(frozen=True)
class Shape:
    """A point or a box."""

    numbers: Sequence[str]
    """As written."""
    is_whole: bool = True
    """False if the numbers make up neither."""

    def __str__(self) -> str:
        return f"[{', '.join(self.numbers)[:80]}]"

    @property
    def values(self) -> list[float]:
        return list(map(float, self.numbers))

    @property
    def is_fraction(self) -> bool:
        """Whether the numbers evidently run from 0 to 1."""
        return "." in "".join(self.numbers) and all(-0.01 <= value <= 1.01 for value in self.values)

    @property
    def is_blank(self) -> bool:
        """Corpora answer with these where the object is absent."""
        return self.values in ([0] * 4, [-1] * 4, [-1] * 2)


def may_hold_boxes(row: dict[str, Any]) -> bool:
    text = "".join([row.get("extra") or "", *(message["content"] for message in row.get("messages") or ())])
    return any(mark in text for mark in _MARKS)


def bare_boxes(text: str) -> Iterator[Shape]:
    """Lists of four numbers that could be corners, and that no known form declares a box."""
    for numbers in _BARE_BOX.findall(_FORM.sub("", text)) if _BARE_BOX.search(text) else ():
        left, top, right, bottom = (shape := Shape(numbers)).values
        if left < right and top < bottom:
            yield shape


def edit_texts(value: Any, edit: Callable[[str], str]) -> Any:
    """A JSON value with each text edited. `bbox_2d` and `point_2d` are edited as JSON, with their key."""
    if isinstance(value, str):
        return edit(value)
    if isinstance(value, list):
        return [edit_texts(item, edit) for item in value]
    if not isinstance(value, dict):
        return value
    edited: dict[str, Any] = {}
    for key, item in value.items():
        # A placeholder is filled as text, where its filling cannot break the JSON.
        if key in _KEYS and "<" not in (text := json_text({key: item})):
            edited |= parse_json(edit(text), key)
        else:
            edited[key] = edit_texts(item, edit)
    return edited


def edit_shapes(text: str, edit: Callable[[Shape], Sequence[str]]) -> str:
    """With the numbers of each shape replaced, and nothing else."""
    edits: list[tuple[_Span, str]] = []
    for form in _FORM.finditer(text):
        for spans, is_whole in _shapes_of(form):
            edits += zip(spans, edit(Shape([text[a:b] for a, b in spans], is_whole)), strict=True)
    pieces, done = [], 0
    for (start, end), number in sorted(edits):
        pieces += [text[done:start], number]
        done = end
    return "".join(pieces) + text[done:]


def _shapes_of(form: re.Match[str]) -> Iterator[tuple[list[_Span], bool]]:
    """Where the numbers of each shape are, and whether they are a whole one."""
    text, (start, end) = form.string, form.span(form.lastgroup or 0)
    if form["attributes"] is not None:
        points: dict[str, list[tuple[str, _Span]]] = {}
        for found in _ATTRIBUTE.finditer(text, start, end):
            points.setdefault(found[2], []).append((found[1], found.span(3)))
        for point in map(sorted, points.values()):
            yield [span for _, span in point], [axis for axis, _ in point] == ["x", "y"]
        return
    closed = _end_of_list(text, start, end) if form["key"] else end
    # As in a prompt's `[0, 0, x2, y2]`.
    if not closed and text[end : end + 1].isalpha():
        return
    runs = _BETWEEN_BRACKETS.finditer(text, start, closed or end)
    groups = [[number.span() for number in _NUMBER.finditer(text, *run.span())] for run in runs]
    if not (spans := [span for group in groups for span in group]):
        return
    lengths = set(map(len, groups)) - {0}
    kind = form["key"] or form["tag"] or form["token"]
    step = 4 if "box" in kind and len(spans) > 2 else 2
    if not closed or len(spans) % step or lengths not in ({2}, {8 if kind == "quad" else step}):
        yield spans, False
    else:
        yield from ((spans[at : at + step], True) for at in range(0, len(spans), step))


def _end_of_list(text: str, start: int, end: int) -> int | None:
    depth = 0
    for bracket in _BRACKET.finditer(text, start, end):
        if not (depth := depth + (1 if bracket[0] in "[(" else -1)):
            return bracket.end()
    return None


def are_swift_objects(objects: Any) -> bool:
    """Detection datasets have `objects` with `bbox` too, but theirs are often x, y, width and height."""
    return (
        isinstance(objects, dict)
        and ("ref" in objects or objects.keys() <= _OBJECT_FIELDS)
        and all(isinstance(objects.get(name) or [], list) for name in ("ref", "bbox", "image_id"))
        and objects.get("bbox_type") in (None, "", "real", "norm1")
    )


def swift_shapes(objects: dict[str, Any]) -> Iterator[tuple[Shape, Any]]:
    """Each with its `image_id`."""
    ids = iter(objects.get("image_id") or ())
    for box in objects.get("bbox") or ():
        numbers = list(map(json_text, box)) if isinstance(box, list) else []
        numeric = list(filter(_NUMBER.fullmatch, numbers))
        yield Shape(numeric, numeric == numbers and len(numbers) in (2, 4)), next(ids, 0)


def placeholders_in(text: str) -> list[str]:
    return _PLACEHOLDER.findall(text)


def is_json_style(text: str) -> bool:
    """ms-swift is told so by QWENVL_BBOX_FORMAT=new, which the row does not record."""
    return bool(_PLACEHOLDER_IN_JSON.search(text))


def qwen_fillings(refs: Sequence[Any], boxes: Sequence[Sequence[int]], as_json: bool) -> dict[str, list[str]]:
    """For each placeholder, the texts that ms-swift's Qwen templates put in its places."""
    if not all(isinstance(ref, str) and not re.search("<(image|video|audio)>", ref) for ref in refs):
        raise Reject("bad_placeholder", "an entry of objects.ref is not text, or holds a media tag")
    if as_json:
        return {"<ref-object>": list(refs), "<bbox>": [str(list(box)) for box in boxes]}
    corners = [",".join(f"({x},{y})" for x, y in zip(box[::2], box[1::2], strict=True)) for box in boxes]
    return {
        "<ref-object>": [f"<|object_ref_start|>{ref}<|object_ref_end|>" for ref in refs],
        "<bbox>": [f"<|box_start|>{text}<|box_end|>" for text in corners],
    }


def fill(value: Any, fillings: dict[str, list[str]], earlier: Sequence[str]) -> Any:
    """A JSON value with its placeholders filled. `earlier` are those that precede it."""
    left = {name: iter(texts[earlier.count(name) :]) for name, texts in fillings.items()}

    def filling(found: re.Match[str]) -> str:
        if (text := next(left[found[0]], None)) is None:
            detail = f"the text has more {found[0]} than the {len(fillings[found[0]])} in objects"
            raise Reject("bad_placeholder", detail)
        return text

    return edit_texts(value, lambda text: _PLACEHOLDER.sub(filling, text))
