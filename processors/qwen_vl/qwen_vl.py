"""Conversations for vision-language models: their images and frames, and with --model their tokens."""

import math
from collections.abc import Set
from typing import Any

from datasets import Audio, Features, Image, List, Value

from shardsmith import Filtered, Media, ModelFiles, Option, Processor, Record, ShardsmithError, UsageError
from shardsmith.corpus import logger
from shardsmith.media import as_media, check_audio, frames_feature, likely_video_seconds

from . import labelling
from .any_model import any_model
from .boxes import Boxes
from .budgets import QwenSizing, sizing_without_model
from .chat_model import ChatModel
from .pictures import Converted, Pictures, Shown
from .qwen_model import qwen_model
from .row_settings import RowSettings
from .rules import DEFAULT_FPS, Sampling, Sizing
from .trainers import LAYOUTS, Layout

# The model merges two by two patches into a token.
_PATCHES_PER_SIDE = 2
# Typical of web corpora. They only size shards, so a wrong guess costs no more than an odd size.
_BYTES_PER_PIXEL = {"auto": 0.3, "jpeg": 0.3, "png": 1.6}
_VIDEO_SIZE = (854, 480)
_TOKEN_BYTES_PER_CHARACTER = 2


def _count(minimum: int, help: str) -> Option[int | None]:
    return Option(None, help, parse=Option.whole_number(minimum), metavar="N")


class QwenVl(Processor):
    libraries = ("av", "pillow", "simplejpeg")

    model: Option[str | None] = Option(
        None,
        "A chat model's Hub name or folder. It gives the sizes, and adds input_ids, labels and length.",
        parse=ModelFiles.parse_name,
        metavar="NAME",
    )
    max_tokens = _count(1, "With --model, filter out rows that are longer.")
    drop_turns = Option(False, "With --max-tokens, shorten a long row by whole turns from its end.")
    boxes: Option[str | None] = Option(
        None, "Coordinates in the text are pixels, and follow the resize and rotation.", choices=["pixels"]
    )
    trainer: Option[str | None] = Option(
        None, "Write the columns that this trainer reads.", choices=list(LAYOUTS)
    )
    min_pixels = _count(1, "Enlarge smaller images and frames. [default: 4 tokens an image, 128 a frame]")
    max_pixels = _count(1, "Shrink larger images and frames. [default: 16,384 tokens an image, 768 a frame]")
    patch_size = Option(
        14, "14 for Qwen2-VL and Qwen2.5-VL, 16 for Qwen3-VL.", parse=Option.whole_number(), metavar="N"
    )
    image_encoding = Option(
        "auto",
        "auto keeps an image's bytes where the model can take them; the others store it resized.",
        choices=["auto", "jpeg", "png"],
    )
    fps: Option[float | None] = Option(
        None,
        f"Frames to take from each second of video. [default: {DEFAULT_FPS:g}]",
        parse=Option.above_zero,
        metavar="N",
    )
    nframes = _count(2, "Take this many frames from every video, instead of --fps.")
    min_frames = _count(1, f"With --fps, the fewest frames of a video. [default: {Sampling.min_frames}]")
    max_frames = _count(2, f"With --fps, the most frames of a video. [default: {Sampling.max_frames}]")
    max_visual_tokens = _count(0, "Filter out rows whose images and videos take more tokens.")
    row_settings = Option(True, "Apply a row's own fps, video_start, video_end and pixel budgets.")

    _is_unpacked_later = False
    """Set by a format that stores raw pixels, for which compressing a PNG is wasted time."""

    _outdated: Set[str] = frozenset()

    def prepare(self) -> None:
        name, max_tokens, drops_turns = map(self._ours, ("model", "max_tokens", "drop_turns"))
        self._layout = LAYOUTS[trainer]() if (trainer := self._ours("trainer")) else Layout()
        self._check_options(name, max_tokens, drops_turns)
        self._chat_model = model = (
            (qwen_model(files := ModelFiles(name)) or any_model(files)) if name else None
        )
        self._labeller = (
            labelling.Labeller(model, max_tokens, drops_turns)
            if model and self._layout.is_tokenized
            else None
        )
        self._grounding = Boxes(self._ours("boxes"), model.type if model else None)
        self._reads_settings = self._ours("row_settings")
        self._pictures = Pictures(
            self._sizing_for(model),
            self._sampling_for(model),
            self.max_frames,
            self.image_encoding,
            self._is_unpacked_later,
        )

    def _ours(self, name: str) -> Any:
        """A user's subclass may mean something else by the name of an option."""
        option = vars(QwenVl)[name]
        return getattr(self, name) if getattr(type(self), name) is option else option.default

    def _check_options(self, model: str | None, max_tokens: int | None, drops_turns: bool) -> None:
        if self.nframes and (self.fps or self.min_frames or self.max_frames):
            raise UsageError("Pass --nframes, or --fps with --min-frames and --max-frames, not both.")
        bounds = {"pixels": (self.min_pixels, self.max_pixels), "frames": (self.min_frames, self.max_frames)}
        for unit, (low, high) in bounds.items():
            if low and high and low > high:
                raise UsageError(f"--min-{unit} {low} is above --max-{unit} {high}. Change one.")
        if max_tokens and not model:
            raise UsageError("--max-tokens needs --model, whose tokens it counts.")
        if drops_turns and not max_tokens:
            raise UsageError("--drop-turns needs --max-tokens.")
        if max_tokens and not self._layout.is_tokenized:
            raise UsageError(
                f"With --trainer {self.trainer}, set the length in the trainer, not by --max-tokens."
            )

    def _sizing_for(self, model: ChatModel | None) -> Sizing:
        side = self.patch_size * _PATCHES_PER_SIDE
        if not model:
            return sizing_without_model(side, self.min_pixels, self.max_pixels)
        sizing = model.sizing(self.min_pixels, self.max_pixels)
        if self.patch_size != QwenVl.patch_size.default and side != sizing.side:
            raise UsageError(f"--patch-size {self.patch_size} is not that of --model. Leave it out.")
        if isinstance(sizing, QwenSizing):
            fewest, most = sizing.budgets.image
            if not all(fewest <= bound <= most for bound in (self.min_pixels, self.max_pixels) if bound):
                logger.warning(
                    "The processor of --model gives every image %d to %d pixels, whatever --min-pixels and "
                    "--max-pixels say. For other sizes, save it with other bounds and name that folder.",
                    *(fewest, most),
                )
        return sizing

    def _sampling_for(self, model: ChatModel | None) -> Sampling:
        own = model.video_settings if model else {}
        is_by_rate = self.fps or self.min_frames or self.max_frames or own.get("fps")
        return Sampling(
            self.fps or own.get("fps") or DEFAULT_FPS,
            self.nframes or (None if is_by_rate else own.get("num_frames")),
            self.min_frames or own.get("min_frames") or Sampling.min_frames,
            self.max_frames or max(own.get("max_frames") or Sampling.max_frames, self.min_frames or 0),
        )

    def fingerprint(self) -> str:
        return self._chat_model.fingerprint if self._chat_model else ""

    def features(self, columns: Features) -> Features:
        needed = {"images", "videos", "audios"} | ({"messages"} if self._labeller else set())
        if missing := needed - columns.keys():
            raise ShardsmithError(
                f"The qwen_vl processor needs the column {min(missing)} from the builder, as sharegpt gives "
                "it. Pass another --builder or --processor."
            )
        ours = {
            "images": List(Image()),
            "videos": List(frames_feature()),
            "audios": List(Audio()),
            "visual_tokens": Value("int64"),
            **(labelling.COLUMNS if self._labeller else {}),
        }
        last = {"extra": columns["extra"]} if "extra" in columns else {}
        # In a built dataset, they fit the pictures as they were.
        is_built = "visual_tokens" in columns and columns["videos"] == ours["videos"]
        self._outdated = labelling.COLUMNS.keys() & columns.keys() - ours.keys() if is_built else set()
        if self._outdated:
            logger.warning("The source's token columns are left out. To make them anew, pass --model.")
        kept = {name: kind for name, kind in columns.items() if name not in {*last, *self._outdated}}
        return self._layout.features(Features(kept | ours | last))

    def estimate_bytes(self, record: Record) -> int:
        per_pixel = _BYTES_PER_PIXEL[self.image_encoding]
        total = float(super().estimate_bytes(record))
        if self._labeller:
            total += _TOKEN_BYTES_PER_CHARACTER * sum(
                len(turn["content"]) for turn in record.fields["messages"]
            )
        for image in record.fields["images"]:
            total += min(image.size / _BYTES_PER_PIXEL["auto"], self.max_pixels or math.inf) * per_pixel
            total -= image.size
        for video in record.fields["videos"]:
            if file := video.get("file"):
                count = self._pictures.sampling.asked(likely_video_seconds(file))
                size = self._pictures.sizing.of_frames(_VIDEO_SIZE, count, file.name)
                total += count * math.prod(size) * per_pixel - file.size
        return int(total)

    def process(self, record: Record) -> dict[str, Any]:
        sample, source = dict(record.fields), record.source
        for name in self._outdated:
            del sample[name]
        if not (self._chat_model or sample["images"] or sample["videos"] or sample["audios"]):
            return self._layout.row(sample | Shown().columns(), source)
        self._layout.check(sample)
        shown = self._converted(sample, source) if sample["images"] or sample["videos"] else Shown()
        sample |= shown.columns()
        if any(shown) or self._chat_model:
            sample |= self._grounding.follow(
                sample, source, *([one.placement for one in each] for each in shown)
            )
        if self._labeller:
            sample |= self._labeller.labelled(sample, shown, source)
            self._check_visual_tokens(sample["visual_tokens"])
        if audios := list(map(as_media, sample["audios"])):
            size = sum(one.bytes for each in shown for one in each) + sum(audio.size for audio in audios)
            self.limits.check("max_record_bytes", size, "the row with its media")
        sample["audios"] = list(map(_checked_audio, audios))
        return self._layout.row(sample, source)

    def _converted(self, row: dict[str, Any], source: str) -> Shown:
        if self._labeller and (row["videos"] or row["audios"]):
            self._labeller.check(row)
        settings = RowSettings(row if self._reads_settings else {}, source)
        has_boxes = self._grounding.will_move(row)
        converted: dict[str, list[Converted]] = {"image": [], "video": []}
        tokens = size = 0

        def check(more: int) -> None:
            self._check_visual_tokens(tokens + more)
            if self._labeller:
                self._labeller.check_visual(tokens + more)

        for kind, done in converted.items():
            for number, media in enumerate(row[f"{kind}s"]):
                own = settings.of(kind, number)
                if kind == "image":
                    done.append(self._pictures.image(media, own, check, has_boxes=has_boxes))
                else:
                    done.append(self._pictures.video(media, own, check))
                tokens, size = tokens + done[-1].tokens, size + done[-1].bytes
                self.limits.check("max_record_bytes", size, "the row with its media")
        return Shown(converted["image"], converted["video"])

    def _check_visual_tokens(self, tokens: int) -> None:
        if self.max_visual_tokens is not None and tokens > self.max_visual_tokens:
            detail = f"the row takes at least {tokens} visual tokens, over {self.max_visual_tokens}"
            raise Filtered("too_many_visual_tokens", detail)


def _checked_audio(media: Media) -> dict[str, Any]:
    content = media.read()
    check_audio(content, media.name)
    return media.stored(content)
