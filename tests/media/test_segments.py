import io
import os
import shutil
import subprocess
import tracemalloc
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import av
import numpy as np
import pytest
import soundfile
from av.stream import Disposition
from hypothesis import given, settings
from hypothesis import strategies as st
from support.speech import Pipe, encoded, sound_file

from shardsmith import Builder, Media, Reject, media
from shardsmith.limits import Limits, using_limits
from shardsmith.media import segment_decoding as audio_segments
from shardsmith.media.audio import decode_audio
from shardsmith.media.segments import stated_seconds

RATE, SECONDS = 16000, 12
SEEKABLE = [
    "wav",
    "24-bit stereo",
    "ulaw",
    "aiff",
    "sphere",
    "flac",
    "mp3",
    "vbr mp3",
    "bare mp3",
    "opus",
    "m4a",
    "joined mp3",
    "thin mp3",
    "vorbis",
    "webm",
    "live webm",
    "narrow-band webm",
    "vorbis webm",
    "aac mkv",
    "ac3 mkv",
]
DECODED_WHOLE = ["adpcm", "chained opus"]
# Opus settles slowly, and AC-3 adds noise of its own.
TOLERANCES = {"opus": 1e-4, "narrow-band webm": 1e-4, "ac3 mkv": 0.05}
QUICK = {"codec_options": {"compression_level": "0"}}
NARROW = {"compression_level": "0", "b": "8000", "application": "voip"}
PLAIN_AAC = {"aac_pns": "0", "aac_coder": "fast"}


class Track(NamedTuple):
    content: bytes
    start: float = 0
    is_default: bool = False
    moved: Callable[[int], float | None] = lambda number: 0
    """By how many seconds a packet's time stamp is off, or None for a lost packet."""


def remuxed(container, *tracks):
    packets, file = [], io.BytesIO()
    with ExitStack() as stack:
        output = stack.enter_context(av.open(file, "w", format=container))
        for track in tracks:
            source = stack.enter_context(av.open(io.BytesIO(track.content)))
            stream = output.add_stream_from_template(source.streams[0])
            stream.disposition = Disposition.default if track.is_default else Disposition(0)
            for number, packet in enumerate(source.demux()):
                if packet.size and (moved := track.moved(number)) is not None:
                    packet.pts = packet.dts = packet.pts + round((track.start + moved) / packet.time_base)
                    packet.stream = stream
                    packets.append(packet)
        output.mux(sorted(packets, key=lambda packet: packet.pts * packet.time_base))
    return file.getvalue()


@pytest.fixture(scope="module")
def picture():
    with av.open(file := io.BytesIO(), "w", format="mp4") as output:
        stream = output.add_stream("libx264", 2, {"g": "8", "bf": "0"}, width=16, height=16)
        for _ in range(2 * SECONDS + 4):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
        output.mux(stream.encode(None))
    return file.getvalue()


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Noise, in which a shift by one sample shows. Each is a `Media` with its whole decoding."""
    stereo = np.random.default_rng(0).uniform(-0.4, 0.4, (RATE * SECONDS, 2)).astype(np.float32)
    sound, folder = stereo[:, 0].copy(), tmp_path_factory.mktemp("recordings")
    encoded(sound, RATE, "flac", "flac", file=(pipe := Pipe()))
    files = {
        "wav": sound_file(sound),
        "24-bit stereo": sound_file(stereo, subtype="PCM_24"),
        "ulaw": sound_file(sound, subtype="ULAW"),
        "aiff": sound_file(sound, format="AIFF"),
        "sphere": sound_file(sound, format="NIST"),
        "flac": sound_file(sound, format="FLAC"),
        "piped flac": pipe.content,
        "mp3": encoded(stereo.T, RATE, "mp3", "libmp3lame"),
        "vbr mp3": sound_file(sound, format="MP3", bitrate_mode="VARIABLE"),
        "bare mp3": encoded(sound, RATE, "mp3", "libmp3lame", options={"write_xing": "0"}),
        "opus": encoded(sound, RATE, "ogg", "libopus"),
        "vorbis": sound_file(sound, format="OGG"),
        "m4a": encoded(sound, RATE, "mp4", "aac", codec_options={"aac_pns": "0"}),
        "webm": encoded(sound, RATE, "webm", "libopus"),
        "adpcm": sound_file(sound, subtype="IMA_ADPCM"),
        "thin mp3": encoded(stereo.T, RATE, "mp3", "libmp3lame", codec_options={"b": "8000"}),
        "joined mp3": b"".join(encoded(half, RATE, "mp3", "libmp3lame") for half in np.split(sound, 2)),
        "chained opus": b"".join(
            encoded(half, RATE, "ogg", "libopus", **QUICK) for half in np.split(sound, 2)
        ),
        "live webm": encoded(sound, RATE, "webm", "libopus", options={"live": "1"}, **QUICK),
        "narrow-band webm": encoded(sound[::2], RATE // 2, "webm", "libopus", codec_options=NARROW),
        "aac mkv": encoded(sound, RATE, "matroska", "aac", codec_options=PLAIN_AAC),
        "ac3 mkv": encoded(np.repeat(sound, 2), 2 * RATE, "matroska", "ac3", codec_options={"b": "192000"}),
    }
    # Clicks make Vorbis change the length of its blocks.
    clicks = sound * np.where(np.arange(len(sound)) % 5000 < 50, 1, 0.02).astype(np.float32)
    files["vorbis webm"] = remuxed("webm", Track(sound_file(clicks, format="OGG")))
    return {name: (saved(folder / name, file), *decode_audio(file, name)) for name, file in files.items()}


def saved(path, content):
    path.write_bytes(content)
    return Media.at(str(path), path.name)


def samples_of(recording, start, **times):
    return decode_audio(Builder.segment(recording, start, **times).read(), "segment")[0]


def reason(recording, start, **times):
    with pytest.raises(Reject) as caught:
        samples_of(recording, start, **times)
    return caught.value.reason


@settings(max_examples=15)
@given(start=st.integers(0, 11_900), length=st.integers(1, 2000))
def test_a_segment_is_that_stretch_of_the_whole_decoding_in_any_order(recordings, start, length):
    start, end = start / 1000, min(start + length, SECONDS * 1000) / 1000
    for name, (recording, whole, rate) in recordings.items():
        expected = whole[round(start * rate) : round(end * rate)]
        tolerance = TOLERANCES.get(name, 0)
        np.testing.assert_allclose(
            samples_of(recording, start, end=end), expected, 0, tolerance, err_msg=name
        )


def test_the_ends_of_a_recording(recordings):
    for name, (recording, whole, rate) in recordings.items():
        assert len(samples_of(recording, 0, end=0.5)) == rate // 2, name
        for times in [{}, {"end": SECONDS + 0.4}]:
            np.testing.assert_allclose(
                samples_of(recording, 11, **times),
                whole[11 * rate :],
                0,
                TOLERANCES.get(name, 1e-4),
                err_msg=name,
            )
        assert reason(recording, 11, end=13) == reason(recording, 20, duration=1) == "bad_segment", name


@pytest.mark.parametrize("name", SEEKABLE + DECODED_WHOLE)
def test_a_recording_is_decoded_whole_at_most_once(recordings, name, tmp_path, monkeypatch):
    calls, decode_whole = [], audio_segments._decode_whole
    monkeypatch.setattr(
        audio_segments, "_decode_whole", lambda *given: calls.append(1) or decode_whole(*given)
    )
    recording = saved(tmp_path / "copy", recordings[name][0].read())
    for start in (9, 0, 4.5, 11.2, 1.1, 2.5):
        samples_of(recording, start, duration=0.7)
    assert len(calls) == (name in DECODED_WHOLE)


def test_the_noise_that_aac_makes_up_does_not_depend_on_earlier_segments(recordings, tmp_path):
    # At a higher rate the encoder makes up none.
    content = encoded(recordings["wav"][1], RATE, "mp4", "aac", codec_options={"b": "24000"})
    first, second = (saved(tmp_path / name, content) for name in "ab")
    samples_of(first, 8, duration=1)
    np.testing.assert_array_equal(samples_of(first, 4, duration=1), samples_of(second, 4, duration=1))
    whole = decode_audio(content, "whole")[0]
    assert 0.8 < np.corrcoef(samples_of(first, 4, duration=1), whole[4 * RATE : 5 * RATE])[0, 1] < 1


def test_a_lossless_segment_keeps_its_channels_and_depth_and_one_can_be_picked(recordings):
    recording = recordings["24-bit stereo"][0]
    whole = soundfile.read(recording.path)[0][RATE : 2 * RATE]
    both = Builder.segment(recording, 1, end=2).read()
    np.testing.assert_array_equal(soundfile.read(io.BytesIO(both))[0], whole)
    np.testing.assert_array_equal(samples_of(recording, 1, end=2, channel=1), whole[:, 1])
    assert (
        reason(recording, 1, end=2, channel=2) == reason(recordings["m4a"][0], 1, channel=1) == "bad_segment"
    )


@pytest.mark.parametrize("name", ["wav", "flac", "mp3", "opus", "vorbis", "webm", "aac mkv"])
def test_a_cut_recording_never_gives_a_short_segment(recordings, name, tmp_path):
    recording, whole, rate = recordings[name]
    cut = saved(tmp_path / "cut", recording.read()[: recording.size // 2])
    for start, times in [(4, {}), (4, {"end": 7}), (9, {"end": 10})]:
        assert reason(cut, start, **times) in ("cut_audio", "undecodable_audio")
    if name in SEEKABLE:
        np.testing.assert_allclose(samples_of(cut, 1, end=2), whole[rate : 2 * rate], 0, 1e-4)


@pytest.mark.parametrize("name", ["flac", "opus", "vorbis", "mp3", "bare mp3", "webm", "live webm"])
def test_damage_does_not_shift_a_segment(recordings, name, tmp_path):
    recording, whole, rate = recordings[name]
    content, middle = recording.read(), recording.size // 2
    damaged, rejected = (
        saved(tmp_path / "damaged", content[:middle] + bytes(500) + content[middle + 500 :]),
        0,
    )
    for start in range(SECONDS):
        try:
            samples = samples_of(damaged, start, duration=1)
            np.testing.assert_allclose(samples, whole[start * rate :][:rate], 0, 1e-4)
        except Reject:
            rejected += 1
    assert rejected


def test_samples_are_the_same_without_the_wav_file(recordings, tmp_path):
    many = np.random.default_rng(0).uniform(-1, 1, (2 * RATE, 8))
    others = [
        saved(tmp_path / kind, sound_file(many, subtype=kind)) for kind in ("PCM_U8", "PCM_32", "DOUBLE")
    ]
    for recording in [*(recording for recording, _, _ in recordings.values()), *others]:
        clip = Builder.segment(recording, 0.5, end=1.5)
        expected = decode_audio(clip.read(), clip.name, 22050)[0]
        np.testing.assert_array_equal(media.samples_of(clip, 22050)[0], expected, recording.name)
    with pytest.raises(Reject, match=r"longer than 0\.5 s"):
        media.samples_of(clip, max_seconds=0.5)


def test_a_stated_length_is_never_too_short(recordings, tmp_path):
    for name, (recording, whole, rate) in recordings.items():
        assert -1e-9 <= stated_seconds(recording) - len(whole) / rate < 0.3, name
    for name in ("wav", "mp3", "webm"):
        with pytest.raises(Reject, match="cut short"):
            stated_seconds(saved(tmp_path / name, recordings[name][0].read()[:9000]))


@pytest.mark.parametrize(("name", "container"), [("webm", "matroska"), ("flac", "matroska"), ("m4a", "mp4")])
def test_times_count_from_where_a_player_starts(recordings, picture, name, container, tmp_path):
    recording, whole, rate = recordings[name]
    sound = recording.read()
    early = saved(tmp_path / "early", remuxed(container, Track(picture, 2), Track(sound)))
    np.testing.assert_array_equal(samples_of(early, 5, end=6), whole[5 * rate : 6 * rate])

    late = saved(tmp_path / "late", remuxed(container, Track(picture, 1), Track(sound, 3)))
    played = np.concatenate([np.zeros(2 * rate, np.float32), whole])
    for start in (9, 4, 1.5, 13):
        at = int(start * rate)
        # Matroska's time stamps are whole milliseconds.
        assert abs(lag(samples_of(late, start, duration=1), played, at)) <= rate / 1000
    assert reason(late, 0.5, end=1.5) == "bad_segment"
    if shutil.which("ffmpeg"):
        command = ["ffmpeg", "-i", late.path, "-af", "aresample=async=1:first_pts=0", "-f", "f32le", "-"]
        command += ["-map", "0:v", "-c", "copy", "-f", "null", os.devnull]
        by_ffmpeg = np.frombuffer(subprocess.run(command, capture_output=True, check=True).stdout, np.float32)
        assert abs(lag(samples_of(late, 9, duration=1), by_ffmpeg, 9 * rate)) <= rate / 1000


def lag(samples, whole, at, most=400):
    around = np.pad(whole, most)[at : at + len(samples) + 2 * most]
    return np.correlate(around, samples).argmax() - most


def test_the_default_track_is_taken_or_else_the_first(recordings, tmp_path):
    (first, first_samples, rate), (second, second_samples, _) = (
        recordings["webm"],
        recordings["narrow-band webm"],
    )
    for is_default, expected in [(True, second_samples), (False, first_samples)]:
        content = remuxed("matroska", Track(first.read()), Track(second.read(), is_default=is_default))
        samples = samples_of(saved(tmp_path / str(is_default), content), 5, end=6)
        np.testing.assert_allclose(samples, expected[5 * rate : 6 * rate], 0, 1e-4)
        np.testing.assert_array_equal(decode_audio(content, "whole")[0], expected)


@pytest.mark.parametrize(
    "moved",
    [
        pytest.param(lambda number: 0.008 * np.sin(number), id="a browser's jitter"),
        pytest.param(lambda number: None if number == 200 else 0, id="one lost packet"),
    ],
)
def test_later_segments_keep_their_place(recordings, moved, tmp_path):
    recording, whole, rate = recordings["webm"]
    changed = saved(tmp_path / "changed", remuxed("webm", Track(recording.read(), moved=moved)))
    for start in (10, 2, 6.5):
        np.testing.assert_array_equal(
            samples_of(changed, start, duration=1), whole[int(start * rate) :][:rate]
        )


@pytest.mark.parametrize(("name", "lost"), [("webm", range(250, 300)), ("flac", range(20, 23))])
def test_a_gap_in_a_video_costs_only_the_segments_over_it(recordings, picture, name, lost, tmp_path):
    recording, whole, rate = recordings[name]
    sound = Track(recording.read(), moved=lambda number: None if number in lost else 0)
    video = saved(tmp_path / "video", remuxed("matroska", Track(picture), sound))
    assert reason(video, 4, end=7) == reason(video, 5.5, end=5.6) == "cut_audio"
    for start in (9, 1):
        np.testing.assert_array_equal(samples_of(video, start, duration=1), whole[start * rate :][:rate])


def test_times_as_people_write_them(recordings):
    recording = recordings["wav"][0]
    for start in ["1.5", " 1,5", "0:01.5", "00:00:01,500", "1.5s", "1500 ms", "15e-1", 1.5]:
        assert Builder.segment(recording, start).start == 1.5
    assert (
        Builder.segment(recording, "1,234.5").start == Builder.segment(recording, "1.234,5").start == 1234.5
    )
    for start in ["-1", "nan", "inf", "soon", "1e99", True]:
        assert reason(recording, start) == "bad_segment"
    assert reason(recording, 2, end=2) == reason(recording, 2, duration=0) == "bad_segment"


@pytest.mark.parametrize("name", ["wav", "piped flac", "bare mp3", "m4a", "vorbis"])
def test_the_length_limit_is_the_segments_and_not_the_recordings(recordings, name):
    limits, recording = Limits(), recordings[name][0]
    limits.max_audio_seconds = 2
    with using_limits(limits):
        assert len(samples_of(recording, 5, end=7)) == 2 * RATE
        for times in [{"end": 7.1}, {}]:
            with pytest.raises(Reject, match="--max-audio-seconds"):
                Builder.segment(recording, 5, **times).read()


@pytest.mark.parametrize(("container", "codec"), [("wav", "pcm_u8"), ("matroska", "flac")])
def test_memory_holds_a_segment_and_not_the_recording(container, codec, tmp_path):
    silence = np.zeros(RATE * 900, np.float32)
    recording = saved(tmp_path / "long", encoded(silence, RATE, container, codec))
    tracemalloc.start()
    assert len(samples_of(recording, 800, duration=2)) == 2 * RATE
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < silence.nbytes / 2
