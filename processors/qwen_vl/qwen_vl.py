"""Images and video frames as Qwen-VL models take them: the sizes and frames of qwen-vl-utils, no torch."""

import math
from functools import partial
from typing import Any

from datasets import Audio, Features, Image, List, Value
from PIL.Image import Image as Picture
from PIL.Image import Resampling

from shardsmith import Filtered, Media, Option, Processor, Record, Reject, ShardsmithError, UsageError
from shardsmith.media import (
    Frames,
    PictureMaker,
    Timeline,
    as_media,
    check_audio,
    encode_image,
    inspect_image,
    is_animated,
    pixels_of,
    read_video,
)

from .rules import DEFAULT_FPS, Sampling, Size, Sizing

# The model merges two by two patches into a token.
_PATCHES_PER_SIDE = 2
# A row holds up to 768 frames, and their codec has dropped the finest detail already.
_IMAGE_QUALITY, _FRAME_QUALITY = 95, 90
_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".webp", ".avif", ".heic", ".heif")
# Typical of web corpora. They only size shards, so a wrong guess costs no more than an odd size.
_BYTES_PER_PIXEL = {"auto": 0.3, "jpeg": 0.3, "png": 1.6}
_VIDEO_BYTES_PER_SECOND = 150_000
_VIDEO_SIZE = (854, 480)

_Converted = tuple[dict[str, Any], int]
"""An image or a video as it is stored, and the visual tokens of the row so far."""


def _count(minimum: int, help: str) -> Option[int | None]:
    return Option(None, help, parse=Option.whole_number(minimum), metavar="N")


class QwenVl(Processor):
    libraries = ("av", "pillow", "simplejpeg")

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

    _is_unpacked_later = False
    """Set by a format that stores raw pixels, for which compressing a PNG is wasted time."""

    def prepare(self) -> None:
        if self.nframes and (self.fps or self.min_frames or self.max_frames):
            raise UsageError("Pass --nframes, or --fps with --min-frames and --max-frames, not both.")
        bounds = {"pixels": (self.min_pixels, self.max_pixels), "frames": (self.min_frames, self.max_frames)}
        for unit, (low, high) in bounds.items():
            if low and high and low > high:
                raise UsageError(f"--min-{unit} {low} is above --max-{unit} {high}. Change one.")
        self._sizing = Sizing(self.patch_size * _PATCHES_PER_SIDE, self.min_pixels, self.max_pixels)
        self._sampling = Sampling(
            self.fps or DEFAULT_FPS,
            self.nframes,
            self.min_frames or Sampling.min_frames,
            self.max_frames or max(Sampling.max_frames, self.min_frames or 0),
        )

    def features(self, columns: Features) -> Features:
        if missing := {"images", "videos", "audios"} - columns.keys():
            raise ShardsmithError(
                f"The qwen_vl processor needs the column {min(missing)} from the builder, as sharegpt gives "
                "it. Pass another --builder or --processor."
            )
        video = {"frames": List(Image()), "timestamps": List(Value("float64")), "fps": Value("float64")}
        ours = {
            "images": List(Image()),
            "videos": List(video),
            "audios": List(Audio()),
            "visual_tokens": Value("int64"),
        }
        last = {"extra": columns["extra"]} if "extra" in columns else {}
        return Features({name: kind for name, kind in columns.items() if name not in last} | ours | last)

    def estimate_bytes(self, record: Record) -> int:
        per_pixel = _BYTES_PER_PIXEL[self.image_encoding]
        total = float(super().estimate_bytes(record))
        for image in record.fields["images"]:
            total += min(image.size / _BYTES_PER_PIXEL["auto"], self.max_pixels or math.inf) * per_pixel
            total -= image.size
        for video in record.fields["videos"]:
            if file := video["file"]:
                count = self._sampling.asked(file.size / _VIDEO_BYTES_PER_SECOND)
                size = self._sizing.of_frames(_VIDEO_SIZE, count, file.name)
                total += count * math.prod(size) * per_pixel - file.size
        return int(total)

    def process(self, record: Record) -> dict[str, Any]:
        sample = dict(record.fields)
        tokens = size = 0
        for column, convert in (("images", self._image), ("videos", self._video)):
            sample[column] = []
            for source in record.fields[column]:
                stored, tokens = convert(source, tokens)
                sample[column].append(stored)
                size += sum(len(picture["bytes"]) for picture in stored.get("frames", [stored]))
                self.limits.check("max_record_bytes", size, "the row with its media")
        audios = list(map(as_media, record.fields["audios"]))
        size += sum(audio.size for audio in audios)
        self.limits.check("max_record_bytes", size, "the row with its media")
        sample["audios"] = list(map(_checked_audio, audios))
        sample["visual_tokens"] = tokens
        return sample

    def _add_tokens(self, tokens: int, size: Size, frames: int = 1) -> int:
        """The row's tokens with these pictures. Asked early, so that a row over the budget costs little."""
        tokens += self._sizing.tokens(size, frames)
        if self.max_visual_tokens is not None and tokens > self.max_visual_tokens:
            detail = f"the row takes at least {tokens} visual tokens, over {self.max_visual_tokens}"
            raise Filtered("too_many_visual_tokens", detail)
        return tokens

    def _encode(self, picture: Picture, quality: int, is_photo: bool = True) -> dict[str, Any]:
        # Charts and screenshots stay sharp, and photos stay small.
        fitting = "jpeg" if is_photo else "png"
        encoding = fitting if self.image_encoding == "auto" else self.image_encoding
        is_raw = encoding == "png" and self._is_unpacked_later
        return {"bytes": encode_image(picture, "ppm" if is_raw else encoding, quality), "path": None}

    def _image(self, media: Media, tokens: int) -> _Converted:
        media = as_media(media)
        is_photo = media.name.lower().endswith(_PHOTO_SUFFIXES)
        if self.image_encoding == "auto" and not media.is_decoded:
            info = inspect_image(content := media.read(), media.name)
            total = self._add_tokens(tokens, self._sizing.of_image((info.width, info.height), media.name))
            if info.is_plain and self._sizing.only_rounds((info.width, info.height)):
                return media.stored(content), total
            is_photo = info.format in ("JPEG", "WEBP", "AVIF", "HEIF")
        image = pixels_of(media)
        size = self._sizing.of_image(image.size, media.name)
        total = self._add_tokens(tokens, size)
        return self._encode(image.resize(size, Resampling.BICUBIC), _IMAGE_QUALITY, is_photo), total

    def _sampled_frames(self, name: str, tokens: int, timeline: Timeline, frames: Frames) -> _Converted:
        indices = self._sampling.indices(len(timeline), timeline.rate)
        distinct = sorted(set(indices))
        encoded: dict[int, dict[str, Any]] = {}
        for index, frame in zip(distinct, frames(distinct), strict=True):
            if not encoded:
                maker = PictureMaker(frame)
                size = self._sizing.of_frames(maker.size, len(indices), name)
                tokens = self._add_tokens(tokens, size, len(indices))
            encoded[index] = self._encode(maker.picture(frame, size), _FRAME_QUALITY)
        stored = [encoded[index] for index in indices]
        fps = len(distinct) / len(timeline) * timeline.rate
        return {"frames": stored, "timestamps": timeline.seconds[indices].tolist(), "fps": fps}, tokens

    def _video(self, video: dict[str, Any], tokens: int) -> _Converted:
        """From its file, or else from its list of image files."""
        if file := video["file"]:
            return read_video(file, partial(self._sampled_frames, file.name, tokens))
        if not (frames := video["frames"]):
            raise Reject("empty_media", "a video's list of frames is empty")
        # Its name does not tell whether a WebP or a PNG moves.
        first = as_media(frames[0])
        if len(frames) == 1 and not first.is_decoded and is_animated(first.read(), first.name):
            return read_video(first, partial(self._sampled_frames, first.name, tokens))
        indices = self._sampling.all_of(len(frames))
        encoded: list[dict[str, Any]] = []
        for media in map(as_media, frames):
            image = pixels_of(media)
            if not encoded:
                size = self._sizing.of_frames(image.size, len(indices), media.name)
                tokens = self._add_tokens(tokens, size, len(indices))
            encoded.append(self._encode(image.resize(size, Resampling.BICUBIC), _FRAME_QUALITY))
        stored = [encoded[index] for index in indices]
        # Files carry no times, so they get the rate that the model assumes.
        times = [index / DEFAULT_FPS for index in indices]
        return {"frames": stored, "timestamps": times, "fps": DEFAULT_FPS}, tokens


def _checked_audio(media: Media) -> dict[str, Any]:
    content = media.read()
    check_audio(content, media.name)
    return media.stored(content)
