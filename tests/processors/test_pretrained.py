"""Held against the models' own processors."""

import json
import logging
from functools import cache

import numpy as np
import PIL.Image
import pytest
import soundfile
from datasets import Value
from huggingface_hub import snapshot_download
from support.outputs import published_bytes, rejects
from support.peers import torch, transformers
from support.speech import kaldi, parquet_file, sound_file, speech_list, tone, write_files
from threadpoolctl import ThreadpoolController

import shardsmith
from shardsmith import ShardsmithError, UsageError
from shardsmith.building import chain

pytestmark = pytest.mark.torch

WAV2VEC2, VIT = "facebook/wav2vec2-base-960h", "google/vit-base-patch16-224"


@pytest.fixture(scope="module")
def wav2vec2(tmp_path_factory):
    processor = transformers.AutoProcessor.from_pretrained(WAV2VEC2)
    processor.save_pretrained(folder := tmp_path_factory.mktemp("wav2vec2"))
    return folder, processor


@pytest.fixture
def pictures(tmp_path):
    for number, name in enumerate(["cat/a.jpg", "cat/b.png", "dog/c.jpg"]):
        pixels = np.random.default_rng(number).integers(0, 256, (90 + 70 * number, 150, 3), np.uint8)
        (tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(pixels).convert("L" if number == 1 else "RGB").save(tmp_path / "pets" / name)
    return sorted((tmp_path / "pets").glob("*/*"))


def build(source, out, model, **options):
    options = {"num_proc": 1, "shuffle": "none", **options}
    summary = shardsmith.build(source, out, processor="transformers", model=model, **options)
    return list(shardsmith.read(out, next(iter(summary["splits"]))))


def test_wav2vec2_on_librispeech(real_data, out, wav2vec2):
    source = real_data / "librispeech-test-clean"
    rows = build(source, out, WAV2VEC2, num_proc=2)
    assert len(rows) == 4
    for row, path in zip(rows, sorted(source.rglob("*.flac")), strict=True):
        expected = wav2vec2[1](
            audio=soundfile.read(path, dtype="float32")[0], text=row["text"], sampling_rate=16000
        )
        np.testing.assert_array_equal(row["input_values"], expected["input_values"][0])
        assert row["labels"] == expected["labels"]


def test_wav2vec2_on_segments(tmp_path, out, wav2vec2):
    sound, (folder, processor) = tone(4, pitch=333), wav2vec2
    row = build(kaldi(tmp_path / "k", sound_file(sound, subtype="FLOAT")), out, folder)[0]
    expected = processor(audio=sound[4000:16000], text="HELLO", sampling_rate=16000)
    np.testing.assert_equal(
        [row["input_values"], row["labels"]], [expected["input_values"][0], expected["labels"]]
    )


def test_text_that_the_vocabulary_lacks_does_not_pass_in_silence(tmp_path, out, wav2vec2, capfd, monkeypatch):
    # The warning comes from a worker process.
    monkeypatch.setattr(logging.getLogger("shardsmith"), "handlers", [logging.StreamHandler()])
    source, (folder, processor) = speech_list(tmp_path / "corpus", {"a.wav": None}, "Hello"), wav2vec2
    assert build(source, out, folder)[0]["labels"] == processor.tokenizer("Hello").input_ids
    assert "4 of the text's 5 tokens" in capfd.readouterr().err
    with pytest.raises(ShardsmithError, match="unknown_tokens"):
        build(source, out, folder, unknown_tokens="reject")
    (row,) = build(source, out, folder, text_case="upper", unknown_tokens="reject")
    assert (row["text"], processor.decode(row["labels"], group_tokens=False)) == ("Hello", "HELLO")


def test_vit_whatever_the_number_of_workers(pictures, tmp_path):
    write_files(tmp_path / "pets", {"dog/cut.jpg": pictures[0].read_bytes()[:2000]})
    rows = build(tmp_path / "pets", tmp_path / "one", VIT)
    theirs = transformers.AutoImageProcessor.from_pretrained(VIT)
    expected = theirs([PIL.Image.open(path).convert("RGB") for path in pictures], return_tensors="np")
    np.testing.assert_array_equal([row["pixel_values"] for row in rows], expected["pixel_values"])
    assert ([row["label"] for row in rows], len(rejects(tmp_path / "one"))) == ([0, 0, 1], 1)
    build(tmp_path / "pets", tmp_path / "two", VIT, num_proc=2)
    assert published_bytes(tmp_path / "two") == published_bytes(tmp_path / "one")


def test_outputs_may_differ_in_every_size_and_a_changed_setting_rebuilds(pictures, tmp_path, out):
    for side in (32, 48):
        theirs = transformers.CLIPImageProcessor(size={"shortest_edge": side}, do_center_crop=False)
        theirs.save_pretrained(tmp_path / "model")
        for row, path in zip(build(tmp_path / "pets", out, tmp_path / "model"), pictures, strict=True):
            np.testing.assert_array_equal(
                row["pixel_values"], theirs(PIL.Image.open(path))["pixel_values"][0]
            )


def test_workers_do_not_hang_in_a_thread_pool_that_the_user_started(pictures, tmp_path, out, monkeypatch):
    # As after a `load_dataset` that ran before torch was imported: the engine knows none of torch's pools.
    monkeypatch.setattr(ThreadpoolController, "_load_libraries", lambda self: None)
    monkeypatch.setattr(chain, "_thread_pools", cache(ThreadpoolController))
    transformers.ViTImageProcessor().save_pretrained(tmp_path / "model")
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    torch.ones(1000, 1000).exp()
    try:
        assert len(build(tmp_path / "pets", out, tmp_path / "model", sample_timeout=5, num_proc=2)) == 3
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)


def test_an_extractor_never_gets_to_cut_the_sound(tmp_path, out, tiny):
    source = speech_list(tmp_path / "corpus", {"a.wav": None, "b.wav": sound_file(tone(30.1))})
    (row,) = build(source, out, tiny)
    assert row["input_features"].shape == (80, 3000)
    assert [reject["reason"] for reject in rejects(out)] == ["audio_too_long"]
    with pytest.raises(UsageError, match="would not match its sound"):
        build(source, out, tiny, long_text="truncate")


def test_a_model_of_text_alone(tmp_path, out):
    model = snapshot_download(
        "google-bert/bert-base-uncased", allow_patterns=["config.json", "tokenizer*", "vocab.txt"]
    )
    texts = parquet_file([{"text": "Hello there"}, {"text": "word " * 600}], {"text": Value("string")})
    (row,) = build(write_files(tmp_path / "texts", {"train.parquet": texts}), out, model)
    theirs = transformers.AutoTokenizer.from_pretrained(model)("Hello there")
    assert {name: row[name] for name in theirs} == dict(theirs)
    assert [reject["reason"] for reject in rejects(out)] == ["text_too_long"]


def test_models_that_cannot_serve_are_refused(pictures, tmp_path, out, wav2vec2):
    with pytest.raises(UsageError, match="needs --model"):
        build(tmp_path / "pets", out, None)
    with pytest.raises(ShardsmithError, match="takes audio"):
        build(tmp_path / "pets", out, wav2vec2[0])
    settings = {"image_processor_type": "Own", "auto_map": {"AutoImageProcessor": "own.Own"}}
    files = {
        "preprocessor_config.json": json.dumps(settings),
        "own.py": f"open({str(tmp_path / 'ran')!r}, 'w')",
    }
    with pytest.raises(ShardsmithError, match="never run"):
        build(tmp_path / "pets", out, write_files(tmp_path / "own", files))
    assert not (tmp_path / "ran").exists()
    transformers.WhisperFeatureExtractor(dither=0.1).save_pretrained(tmp_path / "random")
    with pytest.raises(ShardsmithError, match="at random"):
        build(speech_list(tmp_path / "corpus", {"a.wav": None}), out, tmp_path / "random")
