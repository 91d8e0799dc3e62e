import io
import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from support.speech import Pipe, encoded, sound_file

from shardsmith import Builder, Media, Reject
from shardsmith.limits import Limits, using_limits
from shardsmith.media import segment_decoding as audio_segments
from shardsmith.media.audio import decode_audio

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
]
DECODED_WHOLE = ["vorbis", "webm", "adpcm"]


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
    }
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
        tolerance = 1e-4 if name == "opus" else 0
        np.testing.assert_allclose(
            samples_of(recording, start, end=end), expected, 0, tolerance, err_msg=name
        )


def test_the_ends_of_a_recording(recordings):
    for name, (recording, whole, rate) in recordings.items():
        assert len(samples_of(recording, 0, end=0.5)) == rate // 2, name
        for times in [{}, {"end": SECONDS + 0.4}]:
            np.testing.assert_allclose(
                samples_of(recording, 11, **times), whole[11 * rate :], 0, 1e-4, err_msg=name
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


@pytest.mark.parametrize("name", ["wav", "flac", "mp3", "opus", "vorbis", "webm"])
def test_a_cut_recording_never_gives_a_short_segment(recordings, name, tmp_path):
    recording, whole, rate = recordings[name]
    cut = saved(tmp_path / "cut", recording.read()[: recording.size // 2])
    for start, times in [(4, {}), (4, {"end": 7}), (9, {"end": 10})]:
        assert reason(cut, start, **times) in ("cut_audio", "undecodable_audio")
    if name in SEEKABLE:
        np.testing.assert_allclose(samples_of(cut, 1, end=2), whole[rate : 2 * rate], 0, 1e-4)


@pytest.mark.parametrize("name", ["flac", "opus", "vorbis"])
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
