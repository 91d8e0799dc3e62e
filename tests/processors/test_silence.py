"""Complete silence with a transcript is rejected, on every way that a clip takes through a processor."""

import numpy as np
import pytest
from support.outputs import IN_PROCESS, rejects
from support.speech import encoded, sound_file, speech_list, tone, write_files

import shardsmith
from shardsmith.media import audio

ZEROS = np.zeros(24000, np.float32)
DITHER = np.random.default_rng(0).integers(-1, 2, 24000).astype(np.int16)
WAYS = [
    {"processor": "audio"},
    {"processor": "audio", "sampling_rate": 8000},
    {"processor": ["audio", "whisper"], "sampling_rate": 16000},
    {"processor": "whisper"},
    pytest.param({"processor": "transformers"}, marks=pytest.mark.torch),
]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    click = np.zeros(24000, np.int16)
    click[-2] = -2
    clips = {
        "zeros.wav": sound_file(ZEROS),
        "mp3.mp3": encoded(ZEROS, 48000, "mp3", "libmp3lame"),
        "opus.opus": encoded(ZEROS, 48000, "ogg", "libopus"),
        "dither.flac": sound_file(DITHER, 48000, "FLAC"),
        "click.wav": sound_file(click),
        "late.mp3": encoded(np.concatenate([ZEROS, tone(0.1)]), 48000, "mp3", "libmp3lame"),
        "right.wav": sound_file(np.stack([ZEROS, tone(1.5) / 1000], 1)),
    }
    return speech_list(tmp_path_factory.mktemp("clips"), clips)


def build(source, out, tiny, **options):
    model = {} if options["processor"] == "audio" else {"model": tiny}
    shardsmith.build(source, out, max_rejects=10, **IN_PROCESS, **model, **options)
    kept = [row["key"] for row in shardsmith.read(out, decode=False)]
    return kept, {reject["key"]: reject["reason"] for reject in rejects(out)}


@pytest.mark.parametrize("options", WAYS, ids=str)
def test_only_complete_silence_is_rejected(corpus, out, tiny, options):
    kept, reasons = build(corpus, out, tiny, **options)
    assert kept == ["click", "late", "right"]
    assert reasons == dict.fromkeys(["zeros", "mp3", "opus", "dither"], "silent_audio")


@pytest.mark.parametrize("options", WAYS[:2], ids=str)
def test_it_stays_without_a_transcript(corpus, out, tiny, options):
    kept, reasons = build(corpus, out, tiny, text_column="none", **options)
    assert (len(kept), reasons) == (7, {})


def test_a_long_clip(corpus, out, tiny, monkeypatch):
    monkeypatch.setattr(audio, "_MAX_UNMEASURED_SECONDS", 0.1)
    kept, reasons = build(corpus, out, tiny, processor="audio", sampling_rate=8000)
    assert (kept, set(reasons.values())) == (["click", "late", "right"], {"silent_audio"})


@pytest.mark.parametrize("processor", ["audio", "whisper"])
def test_a_silent_segment_of_a_recording_that_has_sound(tmp_path, out, tiny, processor):
    table = "id,audio,text,language,start,end\npause,a.wav,Hm,en,0.2,1\nspeech,a.wav,Hi,en,1,2\n"
    files = {"list.csv": table, "a.wav": sound_file(np.concatenate([ZEROS, tone()]))}
    outcome = build(write_files(tmp_path / "talk", files), out, tiny, processor=processor)
    assert outcome == (["speech"], {"pause": "silent_audio"})
