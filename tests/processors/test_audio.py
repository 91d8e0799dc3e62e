import io
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr
from support.outputs import rejects
from support.speech import Pipe, encoded, sound_file, speech_list, tone

import shardsmith
from shardsmith import Reject, UsageError
from shardsmith.limits import Limits, using_limits
from shardsmith.media.audio import check_audio, decode_audio


def build(tmp_path, clips, **options):
    source = speech_list(tmp_path / "corpus", clips)
    summary = shardsmith.build(source, tmp_path / "out", processor="audio", num_proc=1, **options)
    rows = {row["key"]: row for row in shardsmith.read(tmp_path / "out", decode=False)}
    return rows, summary["splits"]["train"]


def test_a_sound_file_keeps_its_bytes_and_any_other_is_rejected(tmp_path):
    good = {"a.wav": sound_file(np.stack([tone(), tone()], 1)), "b.mp3": sound_file(tone(2), format="MP3")}
    bad = {
        "c.wav": sound_file()[:-100],
        "d.wav": b"junk",
        "e.wav": b"",
        "f.wav": sound_file([np.nan], subtype="FLOAT"),
    }
    rows, _ = build(tmp_path, good | bad)
    assert [row["audio"] for row in rows.values()] == list(good.values())
    assert [row["duration"] for row in rows.values()] == [0.5, 2]
    reasons = [reject["reason"] for reject in rejects(tmp_path / "out")]
    assert reasons == ["cut_audio", "undecodable_audio", "empty_media", "undecodable_audio"]


def test_resampled_flac_equals_soxr_and_does_not_wrap_around(tmp_path):
    loud = np.sign(tone(1, 44100)) * 0.999
    rows, _ = build(tmp_path, {"a.wav": sound_file(loud, 44100, subtype="FLOAT")}, sampling_rate=16000)
    with soundfile.SoundFile(io.BytesIO(rows["a"]["audio"])) as file:
        assert (file.format, file.samplerate, file.channels, file.frames) == ("FLAC", 16000, 1, 16000)
        np.testing.assert_allclose(
            file.read(), soxr.resample(loud, 44100, 16000, "HQ").clip(-1, 1), 0, 2**-15
        )
    assert rows["a"]["duration"] == 1


@pytest.mark.parametrize("length", [5, 4608, 8000])
def test_flac_loses_nothing_of_a_16_bit_clip(tmp_path, length):
    whole = np.random.default_rng(0).integers(-32768, 32768, length).astype(np.int16)
    rows, _ = build(tmp_path, {"a.wav": sound_file(whole, 22050)}, audio_encoding="flac")
    np.testing.assert_equal(soundfile.read(io.BytesIO(rows["a"]["audio"]), dtype="int16"), (whole, 22050))


def test_a_duration_range_includes_its_ends_and_filters_without_failing(tmp_path):
    clips = {f"{tenths}.wav": sound_file(tone(tenths / 10)) for tenths in range(1, 21)}
    rows, counts = build(tmp_path, clips, min_duration=0.5, max_duration=0.7)
    assert list(rows) == ["5", "6", "7"]
    assert (counts["filtered_by_reason"], counts["rejected"]) == ({"too_short": 4, "too_long": 13}, 0)


@pytest.mark.torch
def test_trimming_is_librosas_and_comes_before_the_duration_range(tmp_path):
    import librosa

    padded = np.concatenate([np.zeros(16000), tone(1), tone(1) / 100]).astype(np.float32)
    clips = {"a.wav": sound_file(padded, subtype="FLOAT"), "silent.wav": sound_file(np.zeros(8000))}
    rows, counts = build(tmp_path, clips, trim_silence=True, silence_db=30, max_duration=1.5)
    expected = librosa.effects.trim(padded, top_db=30)[0]
    np.testing.assert_allclose(soundfile.read(io.BytesIO(rows["a"]["audio"]))[0], expected, 0, 2**-15)
    assert rows["a"]["duration"] == len(expected) / 16000 < 1.2
    assert counts["rejected_by_reason"] == {"silent_audio": 1}


@pytest.mark.parametrize(
    "options",
    [
        {"sampling_rate": 8000, "audio_encoding": "keep"},
        {"min_duration": 2, "max_duration": 1},
        {"silence_db": 30},
        {"max_duration": "nan"},
        {"sampling_rate": 16},
    ],
)
def test_options_that_make_no_sense_are_refused(tmp_path, options):
    with pytest.raises(UsageError, match=next(iter(options)).replace("_", "-")):
        build(tmp_path, {"a.wav": sound_file()}, **options)


@pytest.mark.parametrize("options", [{}, {"sampling_rate": 8000}])
def test_the_length_limit_names_its_flag(tmp_path, options):
    clips = {
        "a.wav": sound_file(tone(2)),
        "b.wav": sound_file(tone(2.1)),
        "c.mp3": sound_file(tone(3), format="MP3"),
    }
    rows, _ = build(tmp_path, clips, max_audio_seconds=2, **options)
    assert list(rows) == ["a"]
    assert ["--max-audio-seconds" in reject["detail"] for reject in rejects(tmp_path / "out")] == [True, True]


def test_long_silence_that_states_no_length_is_measured_before_it_is_kept():
    silence, limits = np.zeros(8000 * 1200, np.float32), Limits()
    encoded(silence, 8000, "flac", "flac", file=(pipe := Pipe()))
    assert len(decode_audio(pipe.content, "clip")[0]) == len(silence)
    limits.max_audio_seconds = 1199
    tracemalloc.start()
    for decode in (decode_audio, check_audio):
        with using_limits(limits), pytest.raises(Reject, match="--max-audio-seconds"):
            decode(pipe.content, "clip")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < silence.nbytes / 2
