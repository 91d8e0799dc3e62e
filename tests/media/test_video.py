"""Videos as people have them: the right frames, upright and at their true times, or a reject."""

import random
from io import BytesIO
from itertools import accumulate

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.needs import need
from support.video import (
    X264,
    assert_like_fetch_video,
    drawn,
    numbers_in,
    opened,
    process,
    reject_of,
    write_video,
)

from shardsmith import Media, Reject, ShardsmithError
from shardsmith.media import video as video_decoding
from shardsmith.media.containers import video_is_cut
from shardsmith.media.video import read_video
from shardsmith.media.video_pictures import PictureMaker

pytestmark = pytest.mark.torch

SMALL = {"min_pixels": 84 * 56}
X265 = "log-level=none:pools=none:keyint=24:bframes=3:b-adapt=0"
OPEN_GOP = {**X264, "x264-params": X264["x264-params"] + ":open-gop=1"}
FAST_VPX = {"g": "24", "cpu-used": "8", "deadline": "realtime"}
KINDS = {
    "h264.mp4": {},
    "index-first.mp4": {"muxer": {"movflags": "faststart"}},
    "fragments.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "open-gop.mp4": {"options": OPEN_GOP},
    "intra-refresh.mp4": {"options": {"preset": "veryfast", "x264-params": "keyint=24:intra-refresh=1"}},
    "interlaced.mkv": {"options": {**X264, "x264-params": X264["x264-params"] + ":interlaced=1"}},
    "10-bit.mp4": {"pixel_format": "yuv420p10le"},
    "longer-sound.mkv": {"sound_seconds": 12},
    "open-gop.mkv": {"options": OPEN_GOP},
    "hevc.mp4": {"codec": "libx265", "options": {"preset": "ultrafast", "x265-params": X265}},
    "layered-hevc.mp4": {
        "codec": "libx265",
        "options": {"preset": "ultrafast", "x265-params": X265 + ":temporal-layers=3"},
    },
    "av1.mp4": {"codec": "libsvtav1", "options": {"preset": "11", "g": "48"}},
    "vp8.webm": {"codec": "libvpx", "options": FAST_VPX},
    "vp9.webm": {"codec": "libvpx-vp9", "options": FAST_VPX},
    "live.webm": {"codec": "libvpx", "options": FAST_VPX, "muxer": {"live": "1"}},
    "vp8.ogv": {"codec": "libvpx", "options": FAST_VPX},
    "h264.avi": {},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"bf": "2"}},
    "mjpeg.avi": {"codec": "mjpeg", "pixel_format": "yuvj420p"},
    "h264.ts": {},
    "h264.flv": {},
    "wmv2.wmv": {"codec": "wmv2"},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "bare.h264": {},
}
# These state no length, and mark no end.
ENDLESS = ("mpeg2.mpg", "bare.h264")
COUNT, RATE = 300, 30


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return lambda kind: (
        path if (path := folder / kind).exists() else write_video(path, COUNT, rate=RATE, **KINDS[kind])
    )


def planes(frame):
    return frame.to_ndarray(format="rgb24").tobytes()


def decoded(path, indices):
    return read_video(Media.at(str(path), path.name), lambda _, frames: list(map(planes, frames(indices))))


def video_of(path, **options):
    return process(videos=[path], **SMALL, **options)["videos"][0]


# PyAV converts interlaced colour field by field, and torchcodec does not. The test below has that kind.
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "interlaced.mkv"])
def test_every_codec_and_container_gives_the_frames_of_fetch_video(made, kind):
    video, indices = assert_like_fetch_video(made(kind), nframes=14, **SMALL)
    assert numbers_in(video) == indices
    np.testing.assert_allclose(video["timestamps"], np.array(indices) / RATE, atol=1e-3)


@pytest.fixture
def torchcodec():
    need("torchcodec")


# With intra-refresh, torchcodec itself returns later frames than it was asked for.
@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind.endswith(("mp4", "mkv", "webm")) and kind != "intra-refresh.mp4"]
)
def test_the_real_torchcodec_reader_agrees(made, kind, torchcodec):
    video, indices = assert_like_fetch_video(made(kind), "torchcodec", **SMALL)
    assert numbers_in(video) == indices


@pytest.mark.parametrize("pixel_format", ["yuv420p10le", "yuv422p10le", "yuv444p10le"])
def test_sharp_colours_in_ten_bits_are_those_of_torchcodec(tmp_path, pixel_format, torchcodec):
    def patches(number, size):
        return np.random.default_rng(number).integers(0, 256, (16, 24, 3), np.uint8).repeat(4, 0).repeat(4, 1)

    path = write_video(tmp_path / "a.mp4", 4, pixel_format=pixel_format, draw=patches)
    assert_like_fetch_video(path, "torchcodec")


def test_real_videos_equal_those_of_the_real_torchcodec_reader(real_data, torchcodec):
    paths = [path for suffix in ("mp4", "avi", "webm") for path in real_data.rglob(f"*.{suffix}")]
    assert len(paths) >= 6
    for path in paths:
        assert_like_fetch_video(path, "torchcodec", max_frames=40)


@pytest.mark.parametrize("kind", KINDS)
def test_skipping_and_seeking_change_no_pixel(made, kind):
    with av.open(made(kind)) as container:
        every = list(map(planes, container.decode(video=0)))
    chance = random.Random(0)
    for count in (1, 2, 3, 5, 40, COUNT):
        indices = sorted(chance.sample(range(COUNT), count))
        assert decoded(made(kind), indices) == [every[index] for index in indices]


@pytest.mark.parametrize(
    "kind", ["h264.mp4", "fragments.mp4", "open-gop.mkv", "hevc.mp4", "av1.mp4", "live.webm", "h264.ts"]
)
def test_few_frames_need_little_decoding(made, kind, monkeypatch):
    frames = []
    decode_runs = video_decoding._Video._decode_runs
    monkeypatch.setattr(
        video_decoding._Video,
        "_decode_runs",
        lambda *arguments: (frames.append(frame) or frame for frame in decode_runs(*arguments)),
    )
    monkeypatch.delattr(video_decoding._Video, "decode_all")
    assert numbers_in(video_of(made(kind), nframes=2)) == [0, COUNT - 1]
    assert len(frames) < 30
    if kind.startswith(("h264", "hevc")):
        frames.clear()
        video_of(made(kind), nframes=30)
        assert len(frames) < 0.6 * COUNT


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_rotated_video_comes_out_upright(tmp_path, degrees, mirrored):
    def stored(number, _):
        upright = drawn(number)
        return np.ascontiguousarray(np.rot90(upright[:, ::-1] if mirrored else upright, -degrees // 90))

    path = write_video(
        tmp_path / "phone.mp4",
        4,
        size=(64, 96) if degrees % 180 else (96, 64),
        draw=stored,
        configure=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )
    for number, frame in enumerate(video_of(path)["frames"]):
        assert opened(frame).size == (84, 56)
        expected = np.asarray(Image.fromarray(drawn(number)).resize((84, 56)), float)
        assert np.abs(np.asarray(opened(frame)) - expected).mean() < 10


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("start", [0, 5_000])
def test_variable_rate_and_start_offset_give_true_times_from_zero(tmp_path, name, start):
    times = list(accumulate([0, *[20] * 30, 2_000, *[100] * 28]))
    video = video_of(write_video(tmp_path / name, milliseconds=[start + time for time in times]), nframes=12)
    assert numbers_in(video) == [round(59 * step / 11) for step in range(12)]
    assert video["timestamps"] == pytest.approx([times[number] / 1000 for number in numbers_in(video)])


def remux(source, target, keep=slice(None), shift=0):
    with av.open(source) as reader, av.open(target, "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for packet in [packet for packet in reader.demux(video=0) if packet.size][keep]:
            ticks = round(shift / RATE / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts + ticks, packet.dts + ticks, stream
            writer.mux(packet)
    return target


def test_frames_that_an_edit_list_hides_are_not_counted(made, tmp_path):
    # Trimming without encoding again leaves the frames since the key frame in the file, before time 0.
    video, indices = assert_like_fetch_video(remux(made("h264.mp4"), tmp_path / "a.mp4", shift=-34), **SMALL)
    assert numbers_in(video) == [34 + index for index in indices] and numbers_in(video)[-1] == COUNT - 1
    assert video["timestamps"] == pytest.approx([index / RATE for index in indices])


@pytest.mark.parametrize("kind", ["h264.ts", "open-gop.mkv"])
def test_a_recording_that_starts_between_key_frames_starts_at_the_first_whole_frame(made, tmp_path, kind):
    video = video_of(remux(made(kind), tmp_path / kind, slice(10, None)))
    numbers = numbers_in(video)
    assert (numbers[0], numbers[-1], len(numbers)) == (24, COUNT - 1, 18)
    assert video["timestamps"] == pytest.approx([(number - 24) / RATE for number in numbers], abs=1e-3)


@pytest.mark.parametrize("matrix", [0, 3, 8, 14])
def test_a_senseless_colour_tag_is_ignored(tmp_path, matrix):
    plain = write_video(tmp_path / "plain.h264", 4)
    with av.open(plain) as container:
        stream = container.streams.video[0]
        retag = av.BitStreamFilterContext(f"h264_metadata=matrix_coefficients={matrix}", stream)
        packets = [bytes(tagged) for packet in container.demux(stream) for tagged in retag.filter(packet)]
    (path := tmp_path / "tagged.h264").write_bytes(b"".join(packets))
    assert path.read_bytes() != plain.read_bytes() and video_of(path) == video_of(plain)


def test_frames_that_change_size_all_get_the_first_ones(tmp_path):
    parts = [write_video(tmp_path / "a.h264", 10, size=size).read_bytes() for size in [(96, 64), (192, 96)]]
    (path := tmp_path / "joined.h264").write_bytes(b"".join(parts))
    video = video_of(path, nframes=20)
    assert numbers_in(video) == [*range(10)] * 2
    assert {opened(frame).size for frame in video["frames"]} == {(84, 56)}


@pytest.mark.parametrize(
    ("count", "options", "expected"),
    [
        (1, {}, [0, 0]),
        (2, {}, [0, 1]),
        (3, {}, [0, 1, 2, 2]),
        (5, {"fps": 60}, [0, 1, 2, 3, 4, 4]),
        (1, {"nframes": 4}, [0, 0, 0, 0]),
        (3, {"nframes": 8}, [0, 1, 2, 2, 2, 2, 2, 2]),
    ],
)
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_short_video_repeats_its_last_frame(tmp_path, name, count, options, expected):
    video = video_of(write_video(tmp_path / name, count, rate=25), **options)
    assert numbers_in(video) == expected
    assert video["timestamps"] == pytest.approx([number / 25 for number in expected])
    assert video["fps"] == pytest.approx(25)


def test_an_animated_gif_is_a_video(tmp_path):
    first, *rest = (Image.fromarray(drawn(number)) for number in range(4))
    first.save(path := tmp_path / "a.gif", save_all=True, append_images=rest, duration=[100, 300, 50, 100])
    assert numbers_in(video := video_of(path)) == [0, 1, 2, 3]
    assert video["timestamps"] == pytest.approx([0, 0.1, 0.4, 0.45])
    path.write_bytes(path.read_bytes()[:-700])
    assert reject_of(videos=[path]).reason in ("cut_video", "bad_video")


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ENDLESS])
def test_a_cut_video_is_rejected_by_name(made, tmp_path, kind):
    content = made(kind).read_bytes()
    for share in (0.02, 0.31, 0.5, 0.77, 0.97):
        (path := tmp_path / kind).write_bytes(content[: int(len(content) * share) | 1])
        reject = reject_of(videos=[path], nframes=2)
        assert reject.reason in ("cut_video", "bad_video") and kind in reject.detail


@pytest.mark.parametrize("kind", ["index-first.mp4", "longer-sound.mkv", "vp9.webm", "h264.avi", "h264.flv"])
def test_a_video_cut_between_two_frames_is_rejected(made, tmp_path, kind):
    with av.open(made(kind)) as container:
        ends = [packet.pos + packet.size for packet in container.demux(video=0) if packet.size]
    end = ends[200] + (20 if kind.endswith("flv") else 0)
    (path := tmp_path / kind).write_bytes(made(kind).read_bytes()[:end])
    assert reject_of(videos=[path]).reason == "cut_video"


@pytest.mark.parametrize("kind", ["h264.mp4", "vp9.webm", "h264.avi"])
@pytest.mark.parametrize("tail", [bytes(100), b"a phone's own trailer, not a box"])
def test_a_wrong_extension_and_bytes_after_the_end_do_no_harm(made, tmp_path, kind, tail):
    (path := tmp_path / "video.txt").write_bytes(made(kind).read_bytes() + tail)
    assert video_of(path) == video_of(made(kind))


def test_what_is_no_video_is_rejected(tmp_path):
    (junk := tmp_path / "junk.mp4").write_bytes(b"<html>404</html>" * 100)
    (empty := tmp_path / "empty.mp4").touch()
    sound = write_video(tmp_path / "sound.mp4", 0, sound_seconds=1)
    write_video(tmp_path / "other.mp4", 4)
    (playlist := tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    reasons = [
        reject_of(videos=[path]).reason for path in (junk, sound, playlist, empty, tmp_path / "no.mp4")
    ]
    assert reasons == ["bad_video", "bad_video", "bad_video", "empty_media", "missing_media"]


def test_an_absurd_size_in_the_header_is_a_reject_and_no_lack_of_memory(made, tmp_path):
    for table in (b"stss", b"stts"):
        content = bytearray(made("h264.mp4").read_bytes())
        # The top byte of its number of entries.
        content[content.rindex(table) + 8] = 0x7F
        (path := tmp_path / "a.mp4").write_bytes(content)
        assert reject_of(videos=[path]).reason == "bad_video"


def test_a_missing_decoder_fails_the_build_and_an_unknown_codec_is_a_reject(made, tmp_path):
    if "evc" in av.codecs_available:
        pytest.skip("this PyAV decodes EVC")
    before, _, after = made("h264.mp4").read_bytes().rpartition(b"avc1")
    (path := tmp_path / "a.mp4").write_bytes(before + b"evc1" + after)
    with pytest.raises(ShardsmithError, match=r"no decoder for the codec of a\.mp4"):
        process(videos=[path])
    path.write_bytes(before + b"????" + after)
    assert reject_of(videos=[path]).reason == "bad_video"


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj420p"])
def test_every_column_is_converted_at_any_width(pixel_format):
    for width in range(16, 82):
        frame = av.VideoFrame.from_ndarray(drawn(5, (width, 32))).reformat(format=pixel_format)
        picture = PictureMaker(frame).picture(frame, (width, 32))
        np.testing.assert_array_equal(picture, frame.to_ndarray(format="rgb24"))


@given(st.sampled_from(list(KINDS)), st.randoms(use_true_random=True))
def test_a_damaged_video_is_whole_or_rejected(made, tmp_path, kind, chance):
    content = bytearray(made(kind).read_bytes())
    for _ in range(chance.choice([1, 5, 50])):
        content[chance.randrange(chance.choice([600, len(content)]))] = chance.randrange(256)
    (path := tmp_path / kind).write_bytes(content)
    try:
        video = video_of(path, nframes=4)
    except Reject as reject:
        assert kind in reject.detail
    else:
        assert len(video["frames"]) == 4 and video["timestamps"] == sorted(video["timestamps"])


@given(
    st.sampled_from(
        [b"\0\0\0\x08ftyp", b"\x1a\x45\xdf\xa3", b"RIFF", b"OggS", b"FLV", b"\x30\x26\xb2\x75", b"GIF8"]
    ),
    st.binary(max_size=80),
)
def test_any_header_gets_an_answer(magic, rest):
    assert video_is_cut(BytesIO(magic + rest)) in (True, False)
