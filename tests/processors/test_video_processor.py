"""The video processor: the right frames of each clip from one pass over its video, or the clip as MP4."""

import random
from collections import Counter
from fractions import Fraction
from io import BytesIO
from itertools import accumulate

import av
import datasets
import numpy as np
import pytest
from datasets import Features, Value, Video
from support.needs import need
from support.outputs import IN_PROCESS, cli_in_process, rejects
from support.rows import build_rows
from support.video import X264, drawn, number_in, numbers_in, opened, write_video

import shardsmith
from shardsmith import Media, Record, Reject, ShardsmithError, UsageError
from shardsmith.corpus.finder import InlineMedia
from shardsmith.limits import Limits, using_limits
from shardsmith.media import video as video_decoding
from shardsmith.media import video_clip
from shardsmith.options import assign
from shardsmith.processors.video import VideoProcessor

COLUMNS = Features(video=Video(), text=Value("string"))
COUNT, RATE = 180, 30
UNEVEN = list(accumulate(random.Random(0).choices([20, 33, 90], k=COUNT - 1), initial=0))
KINDS = {
    "h264.mp4": {},
    "one-key-frame.mp4": {"options": {**X264, "x264-params": "keyint=999:scenecut=0"}},
    "open-gop.mkv": {"options": {**X264, "x264-params": X264["x264-params"] + ":open-gop=1"}},
    "vp8.webm": {"codec": "libvpx", "options": {"g": "24", "cpu-used": "8", "deadline": "realtime"}},
    "uneven-and-late.mkv": {"milliseconds": [5000 + time for time in UNEVEN]},
    "h264.ts": {},
    "no-true-times.avi": {},
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")

    def made(kind="h264.mp4"):
        if not (path := folder / kind).exists():
            write_video(path, COUNT, rate=RATE, **KINDS[kind])
        return media_of(path)

    return made


def media_of(path):
    return Media.at(str(path), path.name)


def cut(video, *spans):
    return [video_clip(video, start, end=end) for start, end in spans]


def videos_of(clips, **options):
    assign(processor := VideoProcessor(), options)
    processor.prepare()
    processor.features(COLUMNS)
    samples = processor.process_batch([Record("", {"video": clip, "text": ""}) for clip in clips])
    return [sample if isinstance(sample, Reject) else sample["video"] for sample in samples]


def mp4s_of(clips, **options):
    return [video["bytes"] for video in videos_of(clips, video_encoding="mp4", **options)]


def decoded(content):
    """The time and the pixels of every frame."""
    with av.open(BytesIO(content)) as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def build_clips(out, clips, processor="video", **options):
    rows = [{"key": str(number), "video": clip, "text": "a film"} for number, clip in enumerate(clips)]
    return build_rows(out, COLUMNS, {"train": rows}, processor=processor, **IN_PROCESS, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_clips_have_the_frames_and_times_of_a_whole_decoding_in_any_company(made, kind):
    every = [pixels for _, pixels in decoded(made(kind).read())]
    times = np.array(UNEVEN) / 1000 if "uneven" in kind else np.arange(COUNT) / RATE
    chance = random.Random(kind)
    firsts = [chance.randrange(COUNT - 6) for _ in range(10)]
    spans = [range(first, chance.randrange(first + 5, min(COUNT, first + 60))) for first in firsts]
    # On a frame's rounded time, or a little before it.
    starts = [max(0, round(times[span.start] - chance.choice([0, 0.01]), 3)) for span in spans]
    clips = cut(made(kind), *zip(starts, (round(times[span.stop], 3) for span in spans), strict=True))
    videos = videos_of(clips, nframes=5, video_encoding="png")
    for span, start, video in zip(spans, starts, videos, strict=True):
        numbers = numbers_in(video)
        assert np.abs(numbers - np.linspace(span[0], span[-1], 5)).max() <= 0.5
        assert [np.asarray(opened(frame)).tobytes() for frame in video["frames"]] == [
            every[number].tobytes() for number in numbers
        ]
        np.testing.assert_allclose(video["timestamps"], times[numbers] - start, atol=1e-3)
    assert [videos_of([clip], nframes=5, video_encoding="png")[0] for clip in clips[:3]] == videos[:3]


@pytest.mark.torch
def test_torchcodec_shows_the_same_frames_and_opens_the_mp4(made, tmp_path):
    need("torchcodec")
    from torchcodec.decoders import VideoDecoder

    clips = cut(made(), (1.25, 3))
    (video,) = videos_of(clips)
    theirs = VideoDecoder(made().path).get_frames_played_at([1.2501 + time for time in video["timestamps"]])
    assert [number_in(frame.permute(1, 2, 0)) for frame in theirs.data] == numbers_in(video)
    build_clips(tmp_path / "out", clips, video_encoding="mp4")
    rows = datasets.load_dataset(str(tmp_path / "out"), split="train", cache_dir=str(tmp_path / "cache"))
    assert [number_in(frame.permute(1, 2, 0)) for frame in rows[0]["video"][:]] == list(range(38, 90))


@pytest.mark.parametrize("options", [{}, {"fps": 10}, {"video_encoding": "mp4"}], ids=str)
@pytest.mark.parametrize("kind", ["h264.mp4", "one-key-frame.mp4", "open-gop.mkv", "no-true-times.avi"])
def test_no_packet_is_decoded_twice_in_a_batch_or_listed_twice(made, tmp_path, monkeypatch, kind, options):
    packets, scans = Counter(), []
    decode, table = video_decoding._Video._decode, video_decoding.PacketTable

    def counting(video, decoder, packet):
        packets.update([packet.pos] if packet else [])
        return decode(video, decoder, packet)

    monkeypatch.setattr(video_decoding._Video, "_decode", counting)
    monkeypatch.setattr(video_decoding, "PacketTable", lambda *given: scans.append(0) or table(*given))
    (path := tmp_path / kind).write_bytes(made(kind).read())
    spans = [(2, 2.3), (2.3, 2.6), (2.4, 3.1), (2.4, 3.1), (2.5, 2.7), (3, 3.5), (4, 4.2), (4.1, 4.4)]
    build_clips(tmp_path / "out", cut(media_of(path), *spans), **options)
    assert len(shardsmith.read(tmp_path / "out")) == len(spans)
    assert set(packets.values()) == {1}
    assert len(packets) < {"one-key-frame.mp4": 140, "no-true-times.avi": COUNT + 1}.get(kind, 100)
    videos_of(cut(media_of(path), (5, 5.2)), **options)
    assert len(scans) == 1


def test_a_batch_is_the_clips_of_one_video_and_a_holdout_can_keep_them_together(made, tmp_path, monkeypatch):
    batches, process = [], VideoProcessor.process_batch
    counts = {"a.mp4": 20, "b.mp4": 1, "c.mp4": 2, "d.mp4": 19}
    clips = []
    for name, count in counts.items():
        (tmp_path / name).write_bytes(made().read())
        clips += cut(media_of(tmp_path / name), *((n / 10, n / 10 + 0.2) for n in range(count)))
    monkeypatch.setattr(
        VideoProcessor, "process_batch", lambda *given: batches.append(len(given[1])) or process(*given)
    )
    build_clips(tmp_path / "out", clips, nframes=1)
    assert batches == list(counts.values())
    build_clips(tmp_path / "out", clips, nframes=1, holdout="test=50%", group_by="recording")
    train, test = (
        {row["recording"] for row in shardsmith.read(tmp_path / "out", one)} for one in ("train", "test")
    )
    assert train and test and train.isdisjoint(test)


def test_fps_takes_frames_at_a_steady_pace_up_to_max_frames(made):
    clip, whole = videos_of([*cut(made(), (1, 3.2)), made()], fps=2, max_frames=6)
    assert (numbers_in(clip), clip["timestamps"], clip["fps"]) == (
        [30, 45, 60, 75, 90],
        [0, 0.5, 1, 1.5, 2],
        2,
    )
    assert (numbers_in(whole), whole["fps"]) == ([0, 36, 72, 107, 143, 179], 1)
    (uneven,) = videos_of([made("uneven-and-late.mkv")], fps=1)
    np.testing.assert_allclose(uneven["timestamps"][:-1], range(UNEVEN[-1] // 1000), atol=0.046)


@pytest.mark.parametrize(
    ("span", "options", "expected"),
    [
        ((1, 1.1), {"nframes": 5}, [30, 31, 32, 32, 32]),
        ((1, 1.1), {"fps": 100}, [30, 31, 32, 32]),
        ((1, 1.1), {"fps": 1}, [30]),
        ((1, 2), {"nframes": 1}, [30]),
        ((1.01, 1.02), {"nframes": 2}, [30, 30]),
        ((5.9, 6.5), {"nframes": 3}, [177, 178, 179]),
        (("0:05.9", None), {"nframes": 3}, [177, 178, 179]),
    ],
)
def test_short_clips_and_rounded_ends(made, span, options, expected):
    (video,) = videos_of(cut(made(), span), **options)
    assert numbers_in(video) == expected and min(video["timestamps"]) >= 0


def test_a_clip_starts_and_ends_within_a_slide(tmp_path):
    clips = cut(media_of(write_video(tmp_path / "a.mkv", milliseconds=[0, 4000, 8000, 12000])), (1, 5))
    assert videos_of(clips, nframes=2)[0]["timestamps"] == [0, 3]
    (content,) = mp4s_of(clips)
    assert [(time, number_in(pixels)) for time, pixels in decoded(content)] == [(0, 0), (3, 1)]
    assert av.open(BytesIO(content)).duration == 4 * av.time_base


def test_each_bad_clip_is_a_named_reject_and_costs_only_itself(made, tmp_path):
    content = bytearray(made().read())
    with av.open(made().path) as container:
        key = [packet for packet in container.demux(video=0) if packet.is_keyframe][3]
        content[key.pos : key.pos + key.size] = b"\xff" * key.size
    (damaged := tmp_path / "damaged.mp4").write_bytes(content)
    (short := tmp_path / "short.webm").write_bytes(made("vp8.webm").read()[:-900])
    spans = [(0.5, 1.5), (2.5, 3), (4.2, 5), (5, 6.6), (6, 6.1)]
    others = [*cut(media_of(tmp_path / "gone.mp4"), (1, 2)), *cut(media_of(short), (1, 2)), None]
    build_clips(tmp_path / "out", cut(media_of(damaged), *spans) + others, max_rejects="100%")
    reasons = ["bad_video", "bad_segment", "bad_segment", "missing_media", "cut_video", "missing_media"]
    assert [reject["reason"] for reject in rejects(tmp_path / "out")] == reasons
    assert "from 5.0 s to 6.6 s is not within the video, which lasts 6.00 s" in str(rejects(tmp_path / "out"))
    rows = shardsmith.read(tmp_path / "out")
    assert [number_in(row["video"]["frames"][0]) for row in rows] == [15, 126]
    with pytest.raises(Reject, match="ends at 1"):
        video_clip(made(), 2, end=1)


@pytest.mark.parametrize("options", [{"fps": 30}, {"video_encoding": "mp4"}], ids=str)
def test_a_clip_is_given_up_as_soon_as_it_is_too_large(made, options):
    assign(limits := Limits(), {"max_record_bytes": 15_000})
    with using_limits(limits):
        long, short = videos_of(cut(made(), (0, 6), (1, 1.1)), **options)
    assert long.reason == "record_too_large" and not isinstance(short, Reject)


def test_videos_with_one_name_and_no_file_are_told_apart(made):
    contents = [made(kind).read() for kind in ("h264.mp4", "uneven-and-late.mkv")]
    clips = [video_clip(InlineMedia("", "video", 1, (0, 0), content), 2, end=3) for content in contents]
    first = int(np.searchsorted(UNEVEN, 2000))
    assert [numbers_in(video)[0] for video in videos_of(clips)] == [60, first]
    assert [number_in(decoded(clip.read())[0][1]) for clip in clips] == [60, first]


def test_a_rotated_video_is_upright_and_shrunk_but_never_enlarged(tmp_path):
    path = write_video(
        tmp_path / "a.mp4",
        3,
        size=(64, 96),
        draw=lambda number, _: np.ascontiguousarray(np.rot90(drawn(number), -1)),
        configure=lambda stream: stream.set_display_rotation(90),
    )
    for short_side, size in [(33, (49, 33)), (500, (96, 64))]:
        (video,) = videos_of([media_of(path)], nframes=3, short_side=short_side)
        assert numbers_in(video) == [0, 1, 2] and opened(video["frames"][0]).size == size
        frames = [pixels for _, pixels in decoded(*mp4s_of([media_of(path)], short_side=short_side))]
        assert list(map(number_in, frames)) == [0, 1, 2] and frames[0].shape[1::-1] == size


@pytest.mark.parametrize("kind", ["one-key-frame.mp4", "uneven-and-late.mkv", "no-true-times.avi"])
def test_an_mp4_holds_just_the_clips_frames_at_their_times_with_the_same_bytes_each_time(made, kind):
    times = np.array(UNEVEN) / 1000 if "uneven" in kind else np.arange(COUNT) / RATE
    clips = cut(made(kind), (times[100] - 0.005, times[120]), (times[110], times[125]))
    content, other = mp4s_of(clips)
    shown, frames = zip(*decoded(content), strict=True)
    assert list(map(number_in, frames)) == list(range(100, 120))
    assert np.abs(frames[0].astype(int) - drawn(100)).mean() < 6
    np.testing.assert_allclose(shown, times[100:120] - times[100], atol=1e-4)
    assert av.open(BytesIO(content)).duration / av.time_base == pytest.approx(
        times[120] - times[100], abs=2e-3
    )
    assert [content, other] == [clip.read() for clip in clips]


def test_an_mp4_keeps_the_shape_of_its_pixels(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    (clip,) = cut(media_of(write_video(tmp_path / "a.mp4", 6, configure=widen)), (0, 0.1))
    assert av.open(BytesIO(clip.read())).streams.video[0].sample_aspect_ratio == Fraction(4, 3)


def with_beeps(path, codec, rate, late=0):
    """A beep starts with frame 120, on the left alone. The sound ends before the video."""
    samples = np.zeros((2, int(4.7 * rate)), np.float32)
    samples[0, 4 * rate : 9 * rate // 2] = 0.5 * np.cos(np.arange(rate // 2) * 2000 * np.pi / rate)
    frame = av.AudioFrame.from_ndarray(samples, "fltp", "stereo")
    frame.sample_rate, frame.pts, frame.time_base = rate, late * rate, Fraction(1, rate)
    with av.open(path, "w") as container:
        sound = container.add_stream(codec, rate)
        picture = container.add_stream("mpeg2video" if path.suffix == ".mpg" else "libx264", RATE)
        picture.width, picture.height = 96, 64
        container.mux([*sound.encode(frame), *sound.encode()])
        for number in range(150):
            (image := av.VideoFrame.from_ndarray(drawn(number))).pts = late * RATE + number
            container.mux(picture.encode(image))
        container.mux(picture.encode())
    return media_of(path)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "late"),
    [
        ("a.mp4", "aac", 16_000, 0),
        ("a.mkv", "flac", 96_000, 7),
        ("a.ts", "mp2", 32_000, 2),
        ("a.mpg", "mp2", 32_000, 0),
    ],
)
def test_an_mp4_keeps_its_sound_in_step(tmp_path, name, codec, rate, late):
    (clip,) = cut(with_beeps(tmp_path / name, codec, rate, late), (3.49, 5))
    content = clip.read()
    assert content == clip.read()
    with av.open(BytesIO(content)) as container:
        rate = container.streams.audio[0].rate
        left, right = np.concatenate([frame.to_ndarray() for frame in container.decode(audio=0)], 1)
    loud = np.flatnonzero(np.abs(left) > 0.25) / rate
    assert loud[[0, -1]] == pytest.approx([0.5, 1], abs=0.003)
    assert np.abs(right).max() < 0.05 and len(left) / rate == pytest.approx(1.5, abs=0.07)


def test_only_a_whole_mp4_that_needs_no_change_keeps_its_bytes(made):
    kept, converted = videos_of([made(), made("vp8.webm")], video_encoding="mp4", short_side=64)
    assert kept == {"bytes": made().read(), "path": "h264.mp4"}
    assert converted["path"] == "vp8.mp4" and len(decoded(converted["bytes"])) == COUNT


@pytest.mark.parametrize("shard_format", ["parquet", "arrow", "webdataset"])
def test_frames_and_files_go_through_each_format_and_into_another_build(made, tmp_path, shard_format):
    clips = cut(made(), (1, 1.5), (2, 2.5))
    build_clips(tmp_path / "files", clips, video_encoding="mp4", format=shard_format)
    assert [row["video"] for row in shardsmith.read(tmp_path / "files")] == [clip.read() for clip in clips]
    shardsmith.build(
        tmp_path / "files", tmp_path / "frames", processor="video", format=shard_format, **IN_PROCESS
    )
    row = shardsmith.read(tmp_path / "frames")[1]
    assert (row["text"], row["recording"], row["start"]) == ("a film", "h264.mp4", 2)
    assert [number_in(frame) for frame in row["video"]["frames"]] == list(range(60, 75, 2))
    with pytest.raises(ShardsmithError, match="needs a column of video files"):
        shardsmith.build(tmp_path / "frames", tmp_path / "again", processor="video", **IN_PROCESS)


@pytest.mark.parametrize("encoding", ["jpeg", "mp4"])
def test_the_report_shows_frames_with_their_times_and_the_clips_lengths(made, tmp_path, encoding):
    build_clips(out := tmp_path / "out", cut(made(), (1, 3)), video_encoding=encoding)
    cli_in_process("report", out)
    page = (out / "report.html").read_text()
    assert "Video length" in page and "1.7 s" in page and "cannot be shown" not in page


def test_no_processor_stores_the_clip_and_a_stock_dataset_is_a_source(made, tmp_path):
    build_clips(tmp_path / "out", cut(made(), (1, 1.2)), "none")
    (source := tmp_path / "source").mkdir()
    next((tmp_path / "out").rglob("*.parquet")).rename(source / "train.parquet")
    shardsmith.build(
        source, tmp_path / "frames", builder="hf_dataset", processor="video", nframes=6, **IN_PROCESS
    )
    frames = shardsmith.read(tmp_path / "frames")[0]["video"]["frames"]
    assert list(map(number_in, frames)) == list(range(30, 36))


@pytest.mark.parametrize(
    "options",
    [
        {"nframes": 4, "fps": 1},
        {"max_frames": 4},
        {"fps": 1, "video_encoding": "mp4"},
        {"quality": 50, "video_encoding": "png"},
    ],
)
def test_options_that_clash_are_refused(options):
    with pytest.raises(UsageError):
        videos_of([], **options)
