"""`--vocabulary`, and the check of labels against frames: held against transformers and torch's loss."""

import json

import datasets
import numpy as np
import pytest
from support.ctc import checkpoint, corpus
from support.outputs import IN_PROCESS, assert_same_rows, cli_in_process, published_bytes, rejects
from support.peers import torch, transformers
from support.speech import tone, write_files

import shardsmith
from shardsmith import Processor, ShardsmithError, UsageError
from shardsmith.collators import CTCCollator

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return checkpoint(tmp_path_factory.mktemp("model"))


@pytest.fixture
def build(model, out):
    def build(source, out=out, **options):
        usual = {"processor": "transformers", "model": model, "vocabulary": "new", "shuffle": "none"}
        summary = shardsmith.build(source, out, **{**usual, **IN_PROCESS, "max_rejects": "100%", **options})
        return {split: list(shardsmith.read(out, split)) for split in summary["splits"]}

    return build


def tokens(out):
    return list(json.loads((out / "processor/vocab.json").read_text("utf-8")))


def test_the_vocabulary_is_of_the_final_training_text(tmp_path, out, build, caplog):
    source = corpus(tmp_path / "c", train=["Ab, ba!", "A cab", "Zzz"], test=["Bad", "cab"])
    options = {"normalize": "lower,punctuation", "where": "key != 'train2'"}
    rows = build(source, **options)
    assert tokens(out) == ["<pad>", "<s>", "</s>", "<unk>", "|", "a", "b", "c"]
    assert "test has characters that train lacks, in 1 of its rows: 'd'." in caplog.text
    processor = transformers.AutoProcessor.from_pretrained(out / "processor")
    assert len(processor.tokenizer) == 8
    for row in rows["train"] + rows["test"]:
        assert row["labels"] == processor(text=row["text"])["input_ids"]
    assert rows["test"][0]["labels"] == [6, 5, 3]
    build(source, unknown_tokens="reject", **options)
    assert [(one["split"], one["reason"]) for one in rejects(out)] == [("test", "unknown_tokens")]


def test_held_out_rows_add_no_characters(tmp_path, out, build):
    # A count tries rows before there is a vocabulary. Those that are too short must not count.
    source = corpus(tmp_path / "c", train=[*"abcdef", *[(letter * 9, 0.1) for letter in "uvwxyz"]])
    rows = build(source, holdout="test=3")
    assert [row["labels"] for row in rows["test"]] == [[3]] * 3
    assert set(tokens(out)) & set("abcdef") == {row["text"] for row in rows["train"]}


def test_bars_marks_whitespace_and_special_tokens_come_back(tmp_path, out, build, caplog):
    texts = ["यह ठीक है |", "e\u0301 \u00e9 क्\u200dष", "a \t b\nc\u00a0d", "<pad> a <unk> b </s>", "a . b 's"]
    rows = build(corpus(tmp_path / "c", train=texts, test=["a_b"]))
    processor = transformers.AutoProcessor.from_pretrained(out / "processor")
    decoded = [processor.decode(row["labels"], group_tokens=False) for row in rows["train"] + rows["test"]]
    assert decoded == [*(" ".join(text.split()).replace("|", "｜") for text in texts), "a<unk>b"]
    assert rows["train"][0]["labels"] == processor.tokenizer(decoded[0]).input_ids
    assert not any(0 in row["labels"] for row in rows["train"]) and "--normalize nfc" in caplog.text
    assert "11 tokens: यह ठीक है ｜" in cli_in_process("show", out, "train0").stdout


def test_it_is_the_same_however_it_is_built(tmp_path, out, build, model):
    source = corpus(tmp_path / "c", train=["one", "two", "three", "four"], test=["five"])
    rows = build(source, shard_samples=2)
    options = {"processor": "transformers", "model": model, "vocabulary": "new", "shuffle": "none"}
    shardsmith.build(source, parts := tmp_path / "parts", shard_samples=2, plan_only=True, **options)
    cli_in_process("work", parts, "--part", "0/1", "--num-proc", 2)
    cli_in_process("publish", parts)
    assert published_bytes(parts) == published_bytes(out)
    loaded = datasets.load_dataset("shardsmith:speech_table", data_dir=str(source), **options)
    assert list(loaded["test"]["labels"]) == [row["labels"] for row in rows["test"]]


def test_a_vocabulary_is_reused(tmp_path, out, build):
    source = corpus(tmp_path / "c", train=["a b |", "c"], test=["c a | d"])
    rows = build(source)["test"]
    with pytest.raises(UsageError, match="has only test"):
        build(source, tmp_path / "again", split="test")
    for name in (out, out / "processor", out / "processor/vocab.json"):
        assert_same_rows(build(source, tmp_path / "again", split="test", vocabulary=name)["test"], rows)
        assert published_bytes(tmp_path / "again/processor") == published_bytes(out / "processor")

    ids = {"|": 0, "a": 1, "c": 2, "[UNK]": 3, "[PAD]": 4}
    write_files(tmp_path, {"own.json": json.dumps(ids), "bad.json": '{"a": []}', "space.json": '{" ": 0}'})
    assert build(source, vocabulary=tmp_path / "own.json")["test"][0]["labels"] == [2, 0, 1, 0, 3, 0, 3]
    assert transformers.AutoProcessor.from_pretrained(out / "processor").tokenizer.pad_token_id == 4
    for name in (tmp_path / "bad.json", tmp_path / "space.json", source):
        with pytest.raises(UsageError, match="--vocabulary"):
            build(source, vocabulary=name)


def test_text_that_an_earlier_step_writes_is_refused(tmp_path, build):
    class Shouting(Processor):
        def process(self, record):
            return {**record.fields, "text": (record.fields.get("text") or "hush").upper()}

        def features(self, columns):
            return {**columns, "text": datasets.Value("string")}

    source = corpus(tmp_path / "c", train=["ab"])
    assert build(source, processor=["audio", "transformers"])["train"][0]["labels"] == [5, 6]
    with pytest.raises(ShardsmithError, match="has since written 'A', 'B'"):
        build(source, processor=[Shouting, "transformers"])
    with pytest.raises(UsageError, match="has no text then"):
        build(source, processor=[Shouting, "transformers"], text_column="none")


def test_what_is_no_ctc_is_refused_and_missing_labels_are_said(tmp_path, build, tiny, caplog):
    source = corpus(tmp_path / "c", train=["ab"])
    with pytest.raises(UsageError, match="no such model"):
        build(source, model=tiny)
    assert "labels" not in build(source, vocabulary=None)["train"][0] and "--vocabulary new" in caplog.text


@pytest.mark.parametrize(
    ("model_type", "settings", "about"),
    [
        ("wav2vec2", {}, 15),
        ("wav2vec2", {"add_adapter": True, "num_adapter_layers": 2}, 51),
        ("hubert", {"conv_stride": [4, 3, 2, 2, 2, 2, 2]}, 18),
        ("wav2vec2-bert", {}, 16),
        ("wav2vec2-bert", {"add_adapter": True}, 28),
        ("parakeet_ctc", {}, 49),
    ],
)
def test_a_row_is_rejected_just_where_its_loss_is_infinite(tmp_path, out, build, model_type, settings, about):
    folder = checkpoint(tmp_path / "model", model_type, **settings)
    network = transformers.AutoModelForCTC.from_pretrained(folder)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    # The text needs 7 frames, which take `about` hundredths of a second. No frame is shorter than two.
    clips = [("abbaa", (about + n) / 100) for n in range(-3, 4)]
    kept = build(corpus(tmp_path / "c", train=clips), model=folder)["train"]
    collate = CTCCollator(transformers.AutoProcessor.from_pretrained(out / "processor"))

    def is_finite(seconds):
        inputs = extractor(tone(seconds), sampling_rate=16000, return_tensors="pt")
        return network(**inputs, labels=torch.tensor([kept[0]["labels"]])).loss.isfinite()

    first = len(clips) - len(kept)
    assert [row["key"] for row in kept] == [f"train{n}" for n in range(first, len(clips))]
    assert {one["reason"] for one in rejects(out)} == {"too_few_frames"}
    assert is_finite(clips[first][1]) and not is_finite(clips[first - 1][1])
    assert network(**collate([kept[0], {**kept[-1], "labels": [5, 6]}])).loss.isfinite()


def test_the_check_holds_with_the_models_own_tokenizer(tmp_path, out, build):
    # 400 samples make a frame, and each 320 one more.
    clips = [("HELLO", (400 + 5 * 320 - short) / 16000) for short in (0, 1)]
    options = {"model": "facebook/wav2vec2-base-960h", "vocabulary": None}
    (row,) = build(corpus(tmp_path / "c", train=clips), **options)["train"]
    assert len(row["input_values"]) == 2000 and not (out / "processor").exists()
    assert [one["detail"] for one in rejects(out)] == ["the text needs 6 frames, and train1.wav gives 5"]


@pytest.mark.parametrize("has_mask", [False, True])
def test_the_collator_pads_as_the_extractor_does(tmp_path, out, build, has_mask):
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=has_mask, padding_value=0.5)
    extractor.save_pretrained(tmp_path / "model")
    rows = build(corpus(tmp_path / "c", train=[("ab", 0.2), ("b", 0.3)]), model=tmp_path / "model")["train"]
    inputs = [{"input_values": np.float32(row["input_values"])} for row in rows]
    expected = {**extractor.pad(inputs, return_tensors="pt"), "labels": torch.tensor([[5, 6], [6, -100]])}
    stored = datasets.load_dataset(str(out), split="train")
    for form in (rows, stored, stored.with_format("numpy"), stored.with_format("torch")):
        torch.testing.assert_close(CTCCollator(extractor)(list(form)), expected, check_dtype=False)
    assert CTCCollator(extractor)(inputs).keys() == expected.keys() - {"labels"}
    with pytest.raises(ShardsmithError, match="--processor transformers"):
        CTCCollator(extractor)([{"labels": [1]}])
