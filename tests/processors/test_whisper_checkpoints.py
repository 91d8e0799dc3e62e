"""An English-only model and one with large-v3's vocabulary, each held against its own processor."""

import json
from functools import cache

import numpy as np
import pytest
import soundfile
from support.chat_models import changed, from_hub
from support.outputs import IN_PROCESS, cli_in_process
from support.peers import transformers
from support.speech import sound_file, tone, write_files, write_list
from support.subtitles import srt

import shardsmith
from shardsmith import ShardsmithError, UsageError
from shardsmith.collators import WhisperCollator

pytestmark = pytest.mark.torch

ENGLISH, TURBO = "openai/whisper-tiny.en", "openai/whisper-large-v3-turbo"
BOTH = pytest.mark.parametrize(("name", "language"), [(ENGLISH, "en"), (TURBO, "yue")], ids=["en", "turbo"])
TEXT = "Don't go, 唔該."


@cache
def processor_of(name):
    prefix = {"language": "yue", "task": "transcribe"} if name == TURBO else {}
    return transformers.WhisperProcessor.from_pretrained(from_hub(name), **prefix)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The English-only processor as `save_pretrained` leaves it, which is without a config.json."""
    processor_of(ENGLISH).save_pretrained(folder := tmp_path_factory.mktemp("saved") / "mine")
    assert not (folder / "config.json").exists()
    return folder


@pytest.fixture
def build(out):
    def build(source, model, **options):
        shardsmith.build(source, out, model=model, **IN_PROCESS, **options)
        return list(shardsmith.read(out))

    return build


def clips(tmp_path, locale):
    return write_list(tmp_path / "cv", "train.tsv", [TEXT], locale=locale)


@BOTH
def test_labels_and_features_by_hub_name(tmp_path, build, name, language):
    (row,) = build(source := clips(tmp_path, language), name, mel_storage="compact")
    samples = soundfile.read(source / "clips/train_0.wav", dtype="float32")[0]
    own = processor_of(name)(audio=samples, sampling_rate=16000, text=TEXT)
    assert row["labels"] == own["labels"]
    assert row["input_features"].shape == (128 if name == TURBO else 80, 3000)
    assert np.abs(row["input_features"] - own["input_features"][0]).max() < 1e-4


@pytest.mark.parametrize("kind", ["processor", "fine-tune with added tokens", "saved with a language"])
def test_a_folder_is_english_only_by_its_tokenizer(tmp_path, build, saved, caplog, kind):
    folder = saved
    if kind == "fine-tune with added tokens":
        config = json.loads((from_hub(ENGLISH) / "config.json").read_text()) | {"vocab_size": 51865}
        folder = changed(saved, tmp_path / "checkpoint-9", "config.json", **config)
    elif kind == "saved with a language":
        folder = changed(saved, tmp_path / "copy", "tokenizer_config.json", language="en", task="transcribe")
    (row,) = build(clips(tmp_path, "en-GB"), folder)
    assert row["labels"] == processor_of(ENGLISH).tokenizer(TEXT).input_ids
    assert ("saved with a language" in caplog.text) == (kind == "saved with a language")


@pytest.mark.parametrize(
    ("locale", "options", "error", "words"),
    [
        ("en", {"task": "translate"}, UsageError, "English. For --task translate, pass a multilingual"),
        ("en", {"language": "Hindi"}, UsageError, 'English, not "Hindi". Pass a multilingual --model'),
        ("hi", {}, ShardsmithError, 'English, not "hi". Pass'),
    ],
)
def test_an_english_only_model_refuses_the_rest(tmp_path, build, saved, locale, options, error, words):
    with pytest.raises(error, match=f"mine only transcribes {words}"):
        build(clips(tmp_path, locale), saved, **options)


@BOTH
def test_windows_are_labelled_collated_and_shown(tmp_path, build, out, saved, name, language):
    files = {"a.wav": sound_file(tone(40)), "a.srt": srt((1, 20, "One"), (25, 35, "Two"))}
    options = {"language": language, "timestamps": 1, "previous_text": 1, "no_speech": 1}
    _, row, silent = build(write_files(tmp_path / "a", files), saved if name == ENGLISH else name, **options)
    tokenizer, text = processor_of(name).tokenizer, "<|0.00|> Two<|10.00|>"
    prompt = tokenizer.get_prompt_ids("One").tolist()
    own = tokenizer(text).input_ids
    own.remove(tokenizer.convert_tokens_to_ids("<|notimestamps|>"))
    assert row["labels"] == prompt + own
    no_speech = "<|nospeech|>" if name == TURBO else "<|nocaptions|>"
    assert tokenizer.convert_ids_to_tokens(silent["labels"][1:]) == [no_speech, "<|endoftext|>"]

    batch = WhisperCollator()([row, silent])
    assert batch["labels"][0].tolist() == [-100] * len(prompt) + own[1:]
    assert batch["decoder_input_ids"][0].tolist() == prompt + own[:-1]
    prefix = "<|yue|><|transcribe|>" if name == TURBO else ""
    assert f"<|startoftranscript|>{prefix}{text}" in cli_in_process("show", out, row["key"]).stdout
