"""Coordinates in a conversation's text, which have to follow its pictures."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from shardsmith import Reject
from shardsmith.corpus import Conversation, json_text, note_row, parse_json

from . import box_forms as forms
from .box_forms import Shape
from .rules import Size

_STALE = (
    "Rows whose boxes may not fit their resized or rotated pictures (if they are pixels of the source files, "
    "pass --boxes pixels)"
)
_NOT_THOUSANDTHS = "Rows whose boxes --boxes pixels wrote as pixels, though this model expects thousandths"
_FRACTIONS = "Rows with boxes from 0 to 1, which were read as fractions of the picture and not as pixels"
_BARE = (
    "Rows with a resized or rotated picture and a list of four numbers that may be a box, which --boxes "
    "pixels moves only under the key bbox_2d"
)
_OTHER_OBJECTS = (
    "Rows with a resized or rotated picture whose objects hold boxes in a form that --boxes pixels does not "
    "move"
)

# Starts of model types.
_PIXEL_MODELS = ("qwen2_5_vl", "qwen2_5_omni")
_THOUSANDTH_MODELS = ("qwen2_vl", "qwen3_vl", "qwen3_5", "qwen3_omni")

# Annotation tools often overshoot an edge a little.
_SLACK_PIXELS, _SLACK_FRACTION = 2, 0.01
_MOST_DECIMALS = 15
# EXIF orientations from 5 on swap x and y. After that, these mirror them.
_FIRST_SWAPPED, _MIRRORS_X, _MIRRORS_Y = 5, (2, 3, 6, 7), (3, 4, 7, 8)

_PICTURE_TAG = re.compile("<(image|video)>")
_TURN_FIELDS = ("tool_calls", "function_call")
_ANSWERS = ("chosen", "rejected", "rejected_response", "rejected_messages")
_OBJECTS = ("objects", "rejected_objects")


@dataclass(frozen=True)
class Placement:
    """What became of an image, or of a video's frames."""

    source: Size
    """Upright."""
    size: Size
    """As the model sees it."""
    orientation: int = 1
    """The source's EXIF orientation, which the build has applied."""
    is_kept: bool = False
    """Whether the file is stored as it was, which leaves it to the model's processor to make it `size`."""

    @property
    def grid(self) -> Size:
        """The size in which the source file stores its pixels."""
        return self.source[::-1] if self.orientation >= _FIRST_SWAPPED else self.source

    @property
    def is_changed(self) -> bool:
        return self.orientation != 1 or (self.size != self.source and not self.is_kept)

    def holds(self, values: Sequence[float], as_fraction: bool = False) -> bool:
        limits, slack = ((1, 1), _SLACK_FRACTION) if as_fraction else (self.grid, _SLACK_PIXELS)
        return all(-slack <= value <= limits[at % 2] + slack for at, value in enumerate(values))

    def moved(self, values: Sequence[float], as_fraction: bool, size: Size) -> list[float]:
        """A point or a box of the source file, in the upright picture at `size`."""
        limits = (1, 1) if as_fraction else self.grid
        shares = [min(max(0.0, value / limits[at % 2]), 1.0) for at, value in enumerate(values)]
        xs, ys = shares[::2], shares[1::2]
        if self.orientation >= _FIRST_SWAPPED:
            xs, ys = ys, xs
        xs = sorted(1 - x if self.orientation in _MIRRORS_X else x for x in xs)
        ys = sorted(1 - y if self.orientation in _MIRRORS_Y else y for y in ys)
        return [value for x, y in zip(xs, ys, strict=True) for value in (x * size[0], y * size[1])]


@dataclass(frozen=True)
class Boxes:
    given: str | None
    """The value of --boxes."""
    model_type: str | None
    """That of --model, as transformers names it."""

    def will_move(self, row: dict[str, Any]) -> bool:
        """If so, its images are stored at the very size that the model sees."""
        if not self.given or not forms.may_hold_boxes(row):
            return False
        parsed = _Row(row)
        return bool(parsed.shapes() or any(objects.get("bbox") for objects in parsed.objects.values()))

    def follow(
        self, row: dict[str, Any], source: str, images: Sequence[Placement], videos: Sequence[Placement]
    ) -> dict[str, Any]:
        """The row's `messages` and `extra`, if they change."""
        self._note_bare_boxes(row, source, [*images, *videos])
        if not forms.may_hold_boxes(row):
            return {}
        parsed = _Row(row, images, videos)
        extra = json_text(parsed.extra)
        notices = set(self._notices(parsed))
        if self.given:
            parsed.edit_shapes(_moved_in_text)
        # After the text and before `objects`, so that no box moves twice.
        if self._fills(parsed):
            self._fill(parsed)
        for objects in parsed.objects.values() if self.given else ():
            if moved := [_moved(*entry) for entry in parsed.entries(objects)]:
                objects["bbox"] = [[parse_json(number, "a box") for number in box] for box in moved]
        for notice in notices:
            note_row(notice, source)
        changes: dict[str, Any] = {}
        if parsed.messages != (row.get("messages") or []):
            changes["messages"] = parsed.messages
        if (edited := json_text(parsed.extra)) != extra:
            changes["extra"] = edited
        return changes

    def _note_bare_boxes(self, row: dict[str, Any], source: str, pictures: Sequence[Placement]) -> None:
        for message in row.get("messages") or () if pictures else ():
            for shape in forms.bare_boxes(message["content"]):
                if any(self._is_stale(shape, picture) for picture in pictures):
                    note_row(_BARE, source)

    def _is(self, model_types: tuple[str, ...]) -> bool:
        return (self.model_type or "").startswith(model_types)

    def _notices(self, row: "_Row") -> Iterator[str]:
        for shape, pictures in row.shapes():
            if not self.given:
                if any(self._is_stale(shape, picture) for picture in pictures):
                    yield _STALE
            elif shape.is_fraction:
                yield _FRACTIONS
            elif self._is(_THOUSANDTH_MODELS):
                yield _NOT_THOUSANDTHS
        is_read = self.given or self._fills(row)
        for objects in row.objects.values():
            is_declared = objects.get("bbox_type") == "norm1"
            for shape, number in forms.swift_shapes(objects):
                if is_read and shape.is_fraction and not is_declared:
                    yield _FRACTIONS
                elif not is_read and not shape.is_blank and (image := row.image(number)):
                    is_pixels = not (is_declared or shape.is_fraction)
                    if image.orientation != 1 or (is_pixels and image.is_changed):
                        yield _STALE
        others = [row.extra.get(name) for name in _OBJECTS if name not in row.objects]
        if "bbox" in json_text(others) and any(image.is_changed for image in row.images):
            yield _OTHER_OBJECTS

    def _is_stale(self, shape: Shape, picture: Placement) -> bool:
        # Fractions and thousandths survive a resize, but not a rotation.
        if picture.orientation != 1:
            return True
        if shape.is_fraction:
            return False
        if self._is(_PIXEL_MODELS):
            return picture.size != picture.source
        may_be_pixels = picture.holds(shape.values) and not self._is(_THOUSANDTH_MODELS)
        return picture.is_changed and (may_be_pixels or max(shape.values) > 1000)

    def _fills(self, row: "_Row") -> bool:
        # Where a row has no `objects`, `<bbox>` may be a prompt's own markup.
        found = row.placeholders(row.passages) if self.model_type else []
        return "<ref-object>" in found or bool(found and row.extra.get("objects"))

    def _fill(self, row: "_Row") -> None:
        if not self._is(_PIXEL_MODELS + _THOUSANDTH_MODELS):
            detail = f"<ref-object> and <bbox> are filled in for Qwen's models, not for {self.model_type}"
            raise Reject("bad_placeholder", detail)
        if "objects" not in row.objects:
            raise Reject("bad_placeholder", "the row has no objects with lists ref and bbox to fill in")
        as_json = any(forms.is_json_style(passage.text) for passage in row.passages)
        fillings = {
            name: forms.qwen_fillings(
                objects.get("ref") or [], [self._for_model(*entry) for entry in row.entries(objects)], as_json
            )
            for name, objects in row.objects.items()
        }
        turns = [passage for passage in row.passages if passage.key not in _ANSWERS]
        earlier: list[str] = []
        # Each answer of a preference row counts on from the turns that it follows.
        before = {
            answer: row.placeholders([passage for passage in turns if passage.turn < row.start_of(answer)])
            for answer in _ANSWERS
        }
        for passage in row.passages:
            own = fillings.get("rejected_objects") if passage.key.startswith("rejected") else None
            found = row.placeholders([passage])
            passage.holder[passage.key] = forms.fill(
                passage.holder[passage.key], own or fillings["objects"], before.get(passage.key, earlier)
            )
            earlier += found

    def _for_model(self, shape: Shape, image: Placement, as_fraction: bool) -> list[int]:
        if shape.is_blank:
            return list(map(round, shape.values))
        size = image.size if self._is(_PIXEL_MODELS) else (1000, 1000)
        return list(map(round, image.moved(shape.values, as_fraction, size)))


@dataclass(frozen=True)
class _Passage:
    """A text or a JSON value that the model reads."""

    holder: dict[str, Any]
    key: str
    turn: int
    pictures: Sequence[Placement]
    """Those that a box in it may belong to."""

    @property
    def text(self) -> str:
        value = self.holder[self.key]
        return value if isinstance(value, str) else json_text(value)


class _Row:
    """A copy of a row's turns and `extra`, to be edited in place."""

    def __init__(
        self, row: dict[str, Any], images: Sequence[Placement] = (), videos: Sequence[Placement] = ()
    ) -> None:
        self.images = images
        self.messages = [dict(message) for message in row.get("messages") or ()]
        self.extra: dict[str, Any] = {}
        with suppress(json.JSONDecodeError):
            extra = parse_json(row.get("extra") or "{}", "extra")
            self.extra = extra if isinstance(extra, dict) else {}
        self.objects = {
            name: self.extra[name] for name in _OBJECTS if forms.are_swift_objects(self.extra.get(name))
        }
        self.passages = list(self._passages(images, videos))

    def _passages(self, images: Sequence[Placement], videos: Sequence[Placement]) -> Iterator[_Passage]:
        unseen = {"image": iter(images), "video": iter(videos)}
        everything = list(dict.fromkeys([*images, *videos]))
        shown: list[Placement] = []
        details = Conversation.details_in(self.extra, len(self.messages))
        for turn, (message, rest) in enumerate(zip(self.messages, details, strict=True)):
            new = [next(unseen[kind], None) for kind in _PICTURE_TAG.findall(message["content"])]
            shown = list(dict.fromkeys([*shown, *filter(None, new)]))
            # A box in a system prompt without a picture only shows the form of an answer.
            pictures = shown if shown or message["role"] == "system" else everything
            keys = [(rest, "reasoning_content"), (message, "content"), *((rest, key) for key in _TURN_FIELDS)]
            yield from (_Passage(holder, key, turn, pictures) for holder, key in keys if holder.get(key))
        for key in _ANSWERS:
            if self.extra.get(key):
                yield _Passage(self.extra, key, len(self.messages), everything)

    def start_of(self, answer: str) -> int:
        """The turn at which an answer of a preference row begins."""
        if answer == "rejected_response":
            return max((at + 1 for at, turn in enumerate(self.messages) if turn["role"] == "user"), default=0)
        return 0 if answer == "rejected_messages" else len(self.messages)

    def placeholders(self, passages: Sequence[_Passage]) -> list[str]:
        return [found for passage in passages for found in forms.placeholders_in(passage.text)]

    def edit_shapes(self, edit: Callable[[Sequence[Placement], Shape], Sequence[str]]) -> None:
        for passage in self.passages:
            in_text = partial(forms.edit_shapes, edit=partial(edit, passage.pictures))
            passage.holder[passage.key] = forms.edit_texts(passage.holder[passage.key], in_text)

    def shapes(self) -> list[tuple[Shape, Sequence[Placement]]]:
        """Those in the text, each with the pictures that it may belong to."""
        found = []

        def collect(pictures: Sequence[Placement], shape: Shape) -> Sequence[str]:
            found.append((shape, pictures))
            return shape.numbers

        self.edit_shapes(collect)
        return [(shape, pictures) for shape, pictures in found if not shape.is_blank]

    def image(self, number: Any) -> Placement | None:
        is_listed = type(number) is int and -len(self.images) <= number < len(self.images)
        return self.images[number] if is_listed else None

    def entries(self, objects: dict[str, Any]) -> Iterator[tuple[Shape, Placement, bool]]:
        """The checked shapes of `objects`, each with its image and whether it is a fraction."""
        for shape, number in forms.swift_shapes(objects):
            if not (image := self.image(number)):
                detail = f"objects name image {json_text(number)[:80]}, and the row has {len(self.images)}"
                raise Reject("bad_box", detail)
            as_fraction = objects.get("bbox_type") == "norm1" or shape.is_fraction
            yield shape, image if shape.is_blank else _holder(shape, [image], as_fraction), as_fraction


def _moved_in_text(pictures: Sequence[Placement], shape: Shape) -> Sequence[str]:
    if not pictures or shape.is_blank:
        return shape.numbers
    values, as_fraction = shape.values, shape.is_fraction
    if shape.is_whole and len(values) == 4 and (values[0] > values[2] or values[1] > values[3]):
        raise Reject("bad_box", f"{shape} ends before it starts. It may be x, y, width and height")
    if len({_effect(picture, as_fraction) for picture in pictures}) > 1:
        raise Reject("ambiguous_box", f"{shape} follows several pictures that are resized or rotated unalike")
    return _moved(shape, _holder(shape, pictures, as_fraction), as_fraction)


def _effect(picture: Placement, as_fraction: bool) -> tuple[Any, ...]:
    """Equal for pictures that move a box alike."""
    if as_fraction:
        return (picture.orientation,)
    scale = [new / old for new, old in zip(picture.size, picture.source, strict=True)]
    return picture.orientation, *scale, picture.orientation != 1 and picture.size


def _holder(shape: Shape, pictures: Sequence[Placement], as_fraction: bool) -> Placement:
    """The largest of the pictures that hold the shape, so that it is not clamped to another's edge."""
    if not shape.is_whole:
        raise Reject("bad_box", f"{shape} is neither a whole box nor a whole point")
    if holders := [picture for picture in pictures if picture.holds(shape.values, as_fraction)]:
        return max(holders, key=lambda picture: picture.grid[0] * picture.grid[1])
    bounds = "0 to 1" if as_fraction else "the {}x{} pixels of its source file".format(*pictures[0].grid)
    raise Reject("box_outside_image", f"{shape} lies outside {bounds}")


def _moved(shape: Shape, picture: Placement, as_fraction: bool) -> Sequence[str]:
    """With as many decimals as the shape had. A number that stays keeps its spelling."""
    if shape.is_blank:
        return shape.numbers
    values = picture.moved(shape.values, as_fraction, (1, 1) if as_fraction else picture.size)
    decimals = max(0, *(-int(Decimal(number).as_tuple().exponent) for number in shape.numbers))
    texts = [f"{value:.{min(decimals, _MOST_DECIMALS)}f}" for value in values]
    pairs = zip(shape.numbers, texts, strict=True)
    return [old if abs(float(old) - float(new)) < 1e-9 else new for old, new in pairs]
