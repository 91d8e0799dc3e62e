"""Takes frames from each video or clip, with their times, or stores it as an MP4 file."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from datasets import Features, Value, Video

from shardsmith import Media, Option, Processor, Record, Reject, ShardsmithError, UsageError
from shardsmith.media import (
    Sampling,
    cut_clips,
    encode_image,
    frames_feature,
    likely_video_seconds,
    sample_clips,
)

_DEFAULT_NFRAMES, _DEFAULT_QUALITY = 8, 90
# Clips are decoded together only within a batch, and a batch's samples are all in memory at once.
_BATCH_OF_SMALL_SAMPLES, _BATCH_OF_ANY_SAMPLES = 64, 16
_PLACE = {"recording": Value("string"), "start": Value("float64")}
# For planning shards.
_USUAL_SHORT_SIDE, _USUAL_RATIO = 480, 16 / 9
_BYTES_PER_PIXEL = {"jpeg": 0.2, "png": 1.5}


def _count(help: str, metavar: str = "N") -> Option[int | None]:
    return Option(None, help, parse=Option.whole_number(), metavar=metavar)


class VideoProcessor(Processor):
    libraries = ("av", "pillow")
    batches_by_recording = True

    nframes = _count(f"Take this many frames, from the first to the last. [default: {_DEFAULT_NFRAMES}]")
    fps: Option[float | None] = Option(
        None, "Take this many frames a second, instead of --nframes.", parse=Option.above_zero, metavar="N"
    )
    max_frames = _count(f"With --fps, the most frames of a clip. [default: {Sampling.max_frames}]")
    short_side = _count("Shrink videos whose shorter side is above this.", "PIXELS")
    video_encoding = Option(
        "jpeg",
        "Store frames as JPEG or PNG images, or the clip as an MP4 file with its sound.",
        choices=["jpeg", "png", "mp4"],
    )
    quality: Option[int | None] = Option(
        None,
        f"The quality of JPEG frames. [default: {_DEFAULT_QUALITY}]",
        parse=Option.whole_number(1, 100),
        metavar="1-100",
    )

    @property
    def batch_size(self) -> int:
        return _BATCH_OF_ANY_SAMPLES if self.fps or self._is_mp4 else _BATCH_OF_SMALL_SAMPLES

    @property
    def _is_mp4(self) -> bool:
        return self.video_encoding == "mp4"

    def prepare(self) -> None:
        if self._is_mp4 and (self.nframes or self.fps):
            raise UsageError("--video-encoding mp4 keeps every frame. Leave out --nframes and --fps.")
        if self.nframes and self.fps:
            raise UsageError("Pass --nframes or --fps, not both.")
        if self.max_frames and not self.fps:
            raise UsageError("--max-frames applies only with --fps.")
        if self.quality and self.video_encoding != "jpeg":
            raise UsageError("--quality applies only to JPEG frames. Leave it out, or --video-encoding.")
        if self.fps:
            self._sampling = Sampling(self.fps, None, 1, self.max_frames or Sampling.max_frames)
        else:
            self._sampling = Sampling(nframes=self.nframes or _DEFAULT_NFRAMES)

    def features(self, columns: Features) -> Features:
        if not isinstance(columns.get("video"), Video):
            raise ShardsmithError(
                "The video processor needs a column of video files called video, and none of the columns "
                f"{', '.join(columns)} is that. Pass another --processor."
            )
        # A dataset of cut clips already says where they came from.
        self._added = {name: kind for name, kind in _PLACE.items() if name not in columns}
        return Features({**columns, "video": Video() if self._is_mp4 else frames_feature(), **self._added})

    def estimate_bytes(self, record: Record) -> int:
        size = super().estimate_bytes(record)
        if self._is_mp4 or (clip := record.fields["video"]) is None:
            return size
        pixels = min(self.short_side or _USUAL_SHORT_SIDE, 2 * _USUAL_SHORT_SIDE) ** 2 * _USUAL_RATIO
        count = self._sampling.asked(likely_video_seconds(clip))
        return int(size - clip.size + count * pixels * _BYTES_PER_PIXEL[self.video_encoding])

    def process_batch(self, records: Sequence[Record]) -> list[dict[str, Any] | Reject]:
        clips = [clip for record in records if (clip := record.fields["video"]) is not None]
        videos = iter(self._stored(clips))
        return [
            Reject("missing_media", "the row has no video")
            if record.fields["video"] is None
            else self._sample(record, next(videos))
            for record in records
        ]

    def _stored(self, clips: list[Media]) -> list[dict[str, Any] | Reject]:
        if self._is_mp4:
            return cut_clips(clips, self.short_side)
        encode = partial(encode_image, encoding=self.video_encoding, quality=self.quality or _DEFAULT_QUALITY)
        return sample_clips(clips, self._sampling, encode, self.short_side)

    def _sample(self, record: Record, video: dict[str, Any] | Reject) -> dict[str, Any] | Reject:
        if isinstance(video, Reject):
            return video
        try:
            others = super().process(Record(record.key, {**record.fields, "video": None}))
        except Reject as reject:
            return reject
        clip = record.fields["video"]
        place = {"recording": getattr(clip, "recording", clip).name, "start": getattr(clip, "start", 0.0)}
        return {**others, "video": video, **{name: place[name] for name in self._added}}
