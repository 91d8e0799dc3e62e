"""Held against transformers itself."""

import shutil

import datasets
import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.outputs import IN_PROCESS, assert_same_rows, rejects
from support.peers import torch, transformers
from support.speech import common_voice, sound_file, tone, write_list

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.media.audio import decode_audio
from shardsmith.processors.whisper.languages import language_code
from shardsmith.processors.whisper.log_mel import LogMel
from shardsmith.training.collators import WhisperCollator

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def tokenizer(tiny):
    return transformers.WhisperTokenizer.from_pretrained(tiny)


@pytest.fixture
def build(tiny, out):
    def build(source, **options):
        shardsmith.build(source, out, **{"model": tiny, **IN_PROCESS, **options})
        return shardsmith.read(out)

    return build


def reference_features(samples, mels=80):
    return transformers.WhisperFeatureExtractor(mels)(samples, sampling_rate=16000).input_features[0]


@settings(max_examples=40)
@given(
    length=st.integers(1, 1000) | st.integers(1, 480_000) | st.integers(479_000, 480_000),
    mels=st.sampled_from([80, 128]),
    level=st.sampled_from([0, 1e-5, 0.1, 1]),
)
@example(1, 80, 1)
@example(479_640, 80, 1)
@example(479_799, 128, 1)
@example(480_000, 128, 1)
def test_features_match_at_every_length(length, mels, level):
    samples = (level * np.random.default_rng(length).uniform(-1, 1, length)).astype(np.float32)
    frames, padding = LogMel(mels).sounding_frames(samples)
    ours = np.pad(frames, [(0, 0), (0, 3000 - frames.shape[1])], constant_values=padding)
    assert np.abs(ours - reference_features(samples, mels)).max() < 1e-4


def test_real_clips_match_and_transcribe_the_same(hindi, tiny, tokenizer, build):
    rows = build(hindi, num_proc=2)
    tokenizer.set_prefix_tokens("hi", "transcribe")
    references = []
    for row in rows:
        clip = hindi / "clips" / f"{row['key']}.mp3"
        same_samples = decode_audio(clip.read_bytes(), clip.name, 16000)[0]
        assert np.abs(row["input_features"] - reference_features(same_samples)).max() < 1e-4
        # For the transcripts, the reference shares nothing with us: it has another MP3 decoder too.
        samples, rate = soundfile.read(clip, dtype="float32")
        if len(references) < 6:
            references.append(reference_features(soxr.resample(samples, rate, 16000, "HQ")))
        assert row["labels"] == tokenizer(row["text"]).input_ids
        assert row["duration"] == pytest.approx(len(samples) / rate, abs=1e-4)
    ours = np.stack([row["input_features"] for row in rows])
    assert ours.shape == (100, 80, 3000)

    model = transformers.WhisperForConditionalGeneration.from_pretrained(tiny)
    mine, theirs = (
        tokenizer.batch_decode(model.generate(torch.tensor(features), language="hi", max_new_tokens=30))
        for features in (ours[:6], np.stack(references))
    )
    assert mine == theirs and len(set(mine)) == 6


@pytest.mark.parametrize("saved_by", ["parts", "processor", "vocabulary"])
def test_a_local_128_mel_model(tmp_path, tiny, tokenizer, build, saved_by):
    folder, extractor = tmp_path / "large", transformers.WhisperFeatureExtractor(128)
    if saved_by == "processor":
        transformers.WhisperProcessor(extractor, tokenizer).save_pretrained(folder)
    else:
        shutil.copytree(tiny, folder, ignore=shutil.ignore_patterns("*.safetensors"))
        extractor.save_pretrained(folder)
    if saved_by == "vocabulary":
        (folder / "tokenizer.json").unlink()
    source = write_list(tmp_path / "hi", "train.tsv", ["नमस्ते, world"])
    row = build(source, model=folder)[0]
    samples = soundfile.read(source / "clips/train_0.wav", dtype="float32")[0]
    assert np.abs(row["input_features"] - reference_features(samples, 128)).max() < 1e-4
    tokenizer.set_prefix_tokens("hi", "transcribe")
    assert row["labels"] == tokenizer(row["text"]).input_ids


@pytest.mark.parametrize(
    ("locale", "options", "prefix"),
    [
        ("zh-CN", {}, "<|zh|><|transcribe|>"),
        ("Hindi", {"task": "translate"}, "<|hi|><|translate|>"),
        ("nb-NO", {}, "<|no|><|transcribe|>"),
        ("tw", {"language": "Haitian Creole"}, "<|ht|><|transcribe|>"),
        ("tw", {"language": "none"}, "<|transcribe|>"),
    ],
)
def test_the_language_token(tmp_path, tokenizer, build, locale, options, prefix):
    row = build(write_list(tmp_path / "cv", "train.tsv", ["Hello"], locale=locale), **options)[0]
    tokens = "".join(tokenizer.convert_ids_to_tokens(row["labels"]))
    assert tokens == f"<|startoftranscript|>{prefix}<|notimestamps|>Hello<|endoftext|>"
    assert row["language"] == locale


def test_language_names_are_those_of_transformers():
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    assert {name: language_code(name) for name in TO_LANGUAGE_CODE} == TO_LANGUAGE_CODE
    assert all(language_code(code) == code for code in TO_LANGUAGE_CODE.values())


@pytest.mark.parametrize("locale", ["tw", "yue", "translate"])
def test_a_language_that_the_model_lacks_names_the_remedy(tmp_path, build, locale):
    with pytest.raises(ShardsmithError, match=f'no language "{locale}". Pass --language'):
        build(common_voice(tmp_path / "cv", locale=locale), num_proc=2)


def test_a_folder_that_is_no_model_is_explained(tmp_path, build):
    for model in (tmp_path, tmp_path / "absent"):
        with pytest.raises(ShardsmithError, match="--model"):
            build(common_voice(tmp_path / "hi"), model=model)
    with pytest.raises(ShardsmithError, match=r"\./saved-em is no folder, and no name on the Hub"):
        build(tmp_path / "hi", model="./saved-em")


def test_nothing_is_ever_cut_to_fit(tmp_path, build, out):
    longest = "a" + " a" * 442
    source = write_list(tmp_path / "hi", "train.tsv", [longest, longest + " a", " ", "long", "junk", "empty"])
    (source / "clips/train_0.wav").write_bytes(sound_file(tone(30, 44100), 44100))
    (source / "clips/train_3.wav").write_bytes(sound_file(tone(30.01)))
    (source / "clips/train_4.wav").write_bytes(b"junk" * 100)
    (source / "clips/train_5.wav").write_bytes(b"")
    (row,) = build(source)
    assert (len(row["labels"]), row["duration"]) == (448, 30)
    reasons = ["text_too_long", "empty_text", "audio_too_long", "undecodable_audio", "empty_media"]
    assert [reject["reason"] for reject in rejects(out)] == reasons


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_compact_restores_exactly_and_collates_the_same(tmp_path, build, out, format):
    source = write_list(tmp_path / "hi", "train.tsv", ["one", "two words and more", "full"])
    (source / "clips/train_2.wav").write_bytes(sound_file(tone(30)))
    full = list(build(source, format=format))
    assert_same_rows(build(source, format=format, mel_storage="compact"), full)
    stored = datasets.load_dataset(str(out), split="train")
    assert "input_features" not in stored.features and len(stored[0]["mel_frames"]) == 22

    expected = WhisperCollator()(full)
    assert expected["labels"][0].tolist() == full[0]["labels"][1:] + [-100] * 3
    for form in (None, "numpy", "torch"):
        torch.testing.assert_close(
            WhisperCollator()(list(stored.with_format(form))), expected, rtol=0, atol=0
        )
    with pytest.raises(ShardsmithError, match="remove_unused_columns=False"):
        WhisperCollator()([{"labels": [1, 2]}])


def test_keep_audio_stores_the_file_as_it_is(tmp_path, build, out):
    source = common_voice(tmp_path / "hi")
    assert len(build(source, keep_audio=True)[0]["audio"]["array"]) == 3200
    stock = datasets.load_dataset(str(out), split="train").cast_column("audio", datasets.Audio(decode=False))
    assert stock[0]["audio"] == {"bytes": (source / "clips/train_0.wav").read_bytes(), "path": "train_0.wav"}


@pytest.mark.parametrize("storage", ["full", "compact"])
def test_a_few_trainer_steps_lower_the_loss(hindi, tiny, tmp_path, build, out, storage):
    rows = build(hindi, limit=2, mel_storage=storage)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(tiny)
    # The features still pass through it. Its gradients would take most of the time.
    model.freeze_encoder()
    trainer = transformers.Seq2SeqTrainer(
        model,
        transformers.Seq2SeqTrainingArguments(
            tmp_path / "run", max_steps=3, learning_rate=5e-5, report_to=[], save_strategy="no", use_cpu=True
        ),
        data_collator=WhisperCollator(),
        train_dataset=rows if storage == "compact" else datasets.load_dataset(str(out), split="train"),
    )
    before = trainer.evaluate(rows)["eval_loss"]
    trainer.train()
    assert trainer.evaluate(rows)["eval_loss"] < 0.8 * before
