"""Whisper's windows, held against transformers' tokenizer, feature extractor and model."""

import re
import shutil

import numpy as np
import pytest
import soxr
from datasets import load_dataset
from support.outputs import IN_PROCESS, ROOT, assert_same_rows, rejects
from support.peers import torch, transformers
from support.speech import common_voice, kaldi, sound_file, speech_list, tone, write_files
from support.subtitles import srt

import shardsmith
from shardsmith import Option, UsageError
from shardsmith.collators import WhisperCollator
from shardsmith.media import decode_audio
from shardsmith.processors.whisper import Whisper
from shardsmith.processors.whisper import WhisperCollator as ReleasedCollator

pytestmark = pytest.mark.torch
PREFIX = "<|startoftranscript|><|en|><|transcribe|>"
HINDI = "मैं मोहन के साथ गेंद खेलने जा रहा हूँ"


@pytest.fixture(scope="module")
def tokenizer(tiny):
    return transformers.WhisperTokenizer.from_pretrained(tiny)


@pytest.fixture
def build(tiny, out):
    def build(source, **options):
        shardsmith.build(source, out, **{"model": tiny, "language": "en", **IN_PROCESS, **options})
        return list(shardsmith.read(out, decode=False))

    return build


@pytest.fixture
def show(tmp_path):
    def show(*cues):
        sound = sound_file(tone(cues[-1][1] + 5))
        return write_files(tmp_path / "show", {"show.wav": sound, "show.srt": srt(*cues)})

    return show


@pytest.fixture
def spelled(tokenizer):
    return lambda row: tokenizer.backend_tokenizer.decode(list(row["labels"]), skip_special_tokens=False)


@pytest.fixture(scope="module")
def sonnet(real_data):
    """Its folder, and its cues as a plain reading of the file gives them."""
    text = (real_data / "longform-sonnet/sonnet001.srt").read_text("utf-8")
    found = re.findall(r"00:00:(\d\d),(\d+) --> 00:00:(\d\d),(\d+)\n(.+)", text)
    return real_data / "longform-sonnet", [
        (float(f"{a}.{b}"), float(f"{c}.{d}"), e) for a, b, c, d, e in found
    ]


def test_the_layout_of_the_labels(build, show, spelled):
    source = show((1, 2.5, "One"), (2.5, 20, "two."), (25, 35, "Three"))
    assert list(map(spelled, build(source, timestamps=1, previous_text=1, no_speech=1))) == [
        f"{PREFIX}<|1.00|> One<|2.50|><|2.50|> two.<|20.00|><|25.00|><|endoftext|>",
        f"<|startofprev|> One two.{PREFIX}<|0.00|> Three<|10.00|><|endoftext|>",
        "<|startoftranscript|><|nocaptions|><|endoftext|>",
    ]
    rows = build(source, timestamps=0, previous_text=0)
    assert spelled(rows[0]) == f"{PREFIX}<|notimestamps|> One two.<|endoftext|>"
    assert [(row["recording"], row["start"], row["duration"]) for row in rows] == [
        ("show.wav", 0, 25),
        ("show.wav", 25, 10),
    ]


@pytest.mark.parametrize("words", [HINDI, "天气很好我们去公园散步" * 3, "a rose by any other name"])
def test_prompt_and_labels_fit_the_model_and_the_prompt_is_whole_letters(build, show, tokenizer, words):
    rows = build(show(*((n / 2, n / 2 + 0.5, words) for n in range(45))), timestamps=1, previous_text=1)
    assert (
        sum(row["text"].count(words) for row in rows) == 45 and max(len(row["labels"]) for row in rows) <= 448
    )
    start = tokenizer.convert_tokens_to_ids("<|startoftranscript|>")
    for before, row in zip(rows, rows[1:], strict=False):  # noqa: RUF007
        prompt = list(row["labels"])[1 : list(row["labels"]).index(start)]
        assert len(prompt) <= 223 and f" {before['text']}".endswith(tokenizer.decode(prompt))
    assert len(rows) == 1 or prompt


@pytest.mark.parametrize("timestamps", [1, 0])
def test_every_cue_of_the_sonnet_is_read_back_with_its_sound(build, sonnet, tokenizer, timestamps):
    folder, cues = sonnet
    rows = build(folder, timestamps=timestamps, previous_text=1)
    assert " ".join(row["text"] for row in rows) == " ".join(text for *_, text in cues) and len(cues) == 15
    samples, rate = decode_audio((folder / "sonnet001.mp3").read_bytes(), "sonnet")
    for row in rows:
        stretch = samples[round(row["start"] * rate) : round((row["start"] + row["duration"]) * rate)]
        wanted = transformers.WhisperFeatureExtractor()(
            soxr.resample(stretch, rate, 16000), sampling_rate=16000
        )
        assert np.abs(row["input_features"] - wanted.input_features[0]).max() < 1e-3
    read_back = [
        (*(row["start"] + time for time in cue["timestamp"]), cue["text"].strip())
        for row in rows
        for cue in tokenizer.decode(list(row["labels"]), output_offsets=True)["offsets"]
    ]
    expected = [(pytest.approx(a, abs=0.0101), pytest.approx(b, abs=0.0101), text) for a, b, text in cues]
    assert read_back == (expected if timestamps else [])


def test_the_model_prefers_the_true_times(build, sonnet, tiny, tmp_path):
    folder, cues = sonnet
    late = write_files(tmp_path / "late", {"a.srt": srt(*((a + 3, b + 3, text) for a, b, text in cues[:-1]))})
    shutil.copy(folder / "sonnet001.mp3", late / "a.mp3")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(tiny)
    with torch.no_grad():
        true, shifted = (
            model(**WhisperCollator()(build(source, timestamps=1, previous_text=1))).loss
            for source in (folder, late)
        )
    assert true < 0.8 * shifted


def test_the_hindi_clips_are_packed(build, hindi, tokenizer):
    clips = {row["key"]: row for row in build(hindi, language=None, mel_storage="compact")}
    rows = build(hindi, language=None, pack=True, timestamps=1)
    assert len(rows) <= 22 and sorted(key for row in rows for key in row["clips"]) == sorted(clips)
    for row in rows:
        cues = tokenizer.decode(list(row["labels"]), output_offsets=True)["offsets"]
        assert [cue["text"].strip() for cue in cues] == [clips[key]["text"] for key in row["clips"]]
        ends = np.cumsum([clips[key]["duration"] for key in row["clips"]])
        assert [cue["timestamp"][1] for cue in cues] == pytest.approx(ends, abs=0.0101)


def test_other_corpora_get_windows_only_on_request(build, tmp_path, spelled):
    source = kaldi(tmp_path / "recipe")
    rows = build(source)
    assert spelled(rows[0]) == f"{PREFIX}<|notimestamps|>HELLO<|endoftext|>" and "clips" not in rows[0]
    for options in [{"timestamps": 0}, {"previous_text": "0%"}, {"pack": True}]:
        assert [row["text"] for row in build(source, **options)] == ["HELLO HOW ARE YOU", "GOOD BYE"]
    with pytest.raises(UsageError, match="--no-speech applies to windows"):
        build(source, no_speech=0.1)
    with pytest.raises(UsageError, match="from 0 to 1"):
        build(source, timestamps=50)


def test_load_dataset_gives_the_same_windows(build, show, tiny, tmp_path):
    source = show(*((5 * n, 5 * n + 4, f"Line {n}") for n in range(20)))
    options = {"data_dir": str(source), "model": tiny, "language": "en", "cache_dir": str(tmp_path / "cache")}
    loaded = load_dataset(str(ROOT / "builders/subtitles"), split="train", **options)
    names = ["key", "text", "labels", "start", "clips"]
    assert_same_rows(
        loaded.select_columns(names), [{name: row[name] for name in names} for row in build(source)]
    )


def test_a_recording_without_a_language_costs_only_itself(build, tmp_path, out, caplog):
    files = {f"{name}.srt": srt((0, 0.5, "Hi")) for name in ("a.fr", "b.de", "c")}
    source = write_files(tmp_path / "in", files | dict.fromkeys(["a.wav", "b.wav", "c.wav"]))
    assert [row["language"] for row in build(source, language=None)] == ["fr", "de"]
    assert [(one["key"], one["reason"]) for one in rejects(out)] == [("c_00000000", "no_language")]
    assert len(build(source)) == 3 and "--language en is the token of all rows, also of de, fr" in caplog.text


def test_a_kept_sound_is_the_windows(build, show, tiny, out, caplog):
    (row,) = build(show((0, 1, "One"), (2, 3, "two")), keep_audio=True)
    assert len(decode_audio(row["audio"], "kept")[0]) == 48000
    shardsmith.build(out, out.with_name("again"), processor="whisper", model=tiny, **IN_PROCESS)
    assert "SOURCE holds windows" in caplog.text


@pytest.mark.parametrize("options", [{}, {"timestamps": 1}, {"normalize": "brackets,punctuation"}])
def test_time_marks_in_a_transcript_never_become_words(build, tmp_path, out, options):
    texts = [
        "<|0.00|> Hi<|1.20|>",
        "[00:00.000 --> 00:01.000] Hi",
        "[0.00s -> 2.40s] Hi",
        "Hi<00:00:01.000> you",
    ]
    texts += [
        "[00:12.34]Hi",
        "[0:23] Hi",
        "00:00:01 Hi",
        "Hi<|endoftext|>",
        "At 12:30 read John 3:16 1.5 -> 2.5",
    ]
    lines = "".join(f"a.wav,{text}\n" for text in texts)
    source = write_files(speech_list(tmp_path / "in", {"a.wav": None}), {"list.csv": "audio,text\n" + lines})
    assert [row["text"][:8] for row in build(source, **options)] == ["At 12:30"]
    assert [reject["reason"] for reject in rejects(out)] == ["time_marks"] * 7 + ["special_tokens"]


class Own(Whisper):
    timestamps = Option(True, "A script's own.")
    pack = "its own"


def test_a_scripts_own_option_of_a_new_name_makes_no_windows(build, tmp_path):
    assert "clips" not in build(common_voice(tmp_path / "cv"), processor=Own)[0]


def test_the_released_collator_adds_to_a_batch_only_for_a_prompt(build, show):
    plain, prompted = build(show((0, 20, "One"), (20, 40, "two")), previous_text=1)
    assert ReleasedCollator()([plain]).keys() == {"input_features", "labels"}
    torch.testing.assert_close(ReleasedCollator()([plain, prompted]), WhisperCollator()([plain, prompted]))
