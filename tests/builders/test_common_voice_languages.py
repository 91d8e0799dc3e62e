"""Several languages in one dataset, and the columns of the script that was on the Hub."""

import shutil

import numpy as np
import pytest
from datasets import Audio, DatasetDict, Value, load_dataset
from support.needs import need
from support.outputs import IN_PROCESS, cli_in_process, published_bytes
from support.peers import transformers
from support.speech import HEADER, common_voice, listed, write_list

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.builders.common_voice import CommonVoice

BUILDER = "shardsmith:common_voice"


@pytest.fixture
def release(tmp_path):
    """Its clips have the same names in each language. Arabic has no usual splits, and no locale column."""
    common_voice(tmp_path / "cv/hi", 2, 1, 1)
    common_voice(tmp_path / "cv/zh-CN", 1, 0, 1, locale="zh-CN")
    write_list(tmp_path / "cv/ar", "validated.tsv", ["one"], header=HEADER[:8])
    return tmp_path / "cv"


def keys(source, **options):
    splits = listed("common_voice", source, **options)
    return {split: [record.key for record in records] for split, records in splits.items()}


def language_tokens(rows, tiny):
    tokenizer, _ = shardsmith.ModelFiles(tiny).tokenizer("WhisperTokenizer")
    return {(row["language"], tokenizer.id_to_token(row["labels"][1])) for row in rows}


def test_splits_are_joined_by_name_and_keys_do_not_depend_on_the_other_languages(release):
    assert keys(release, locale="all") == {
        "train": ["ar_validated_0", "hi_train_0", "hi_train_1", "zh-CN_train_0"],
        "validation": ["hi_dev_0"],
        "test": ["hi_test_0", "zh-CN_test_0"],
    }
    assert keys(release, locale=["zh_cn", "ar"])["train"] == ["ar_validated_0", "zh-CN_train_0"]
    assert keys(release, locale=["hi", "HI"]) == keys(release, locale="hi")


def test_each_row_has_its_own_token_by_flags_keywords_and_config_name(release, tmp_path, out, tiny):
    cli_in_process("build", release, out, "--locale=hi", "--locale=ar", f"--model={tiny}", "--num-proc=1")
    assert language_tokens(shardsmith.read(out), tiny) == {("ar", "<|ar|>"), ("hi", "<|hi|>")}
    shardsmith.build(release, again := tmp_path / "again", locale=["ar", "hi"], model=tiny, num_proc=1)
    assert published_bytes(again) == published_bytes(out)
    options = {"data_dir": str(release), "model": tiny, "split": "train"}
    assert len(load_dataset(BUILDER, locale=["hi", "ar"], **options)) == 3
    assert ("zh-CN", "<|zh|>") in language_tokens(load_dataset(BUILDER, "all", **options), tiny)


def test_a_language_that_whisper_lacks_stops_the_build_before_any_row(release, out, tiny, monkeypatch):
    common_voice(release / "or", 1, 0, 0, locale="or")
    common_voice(release / "tw", 0, 0, 1, locale="tw")
    options = {"locale": "all", "model": tiny, **IN_PROCESS}
    with monkeypatch.context() as patch, pytest.raises(ShardsmithError, match='no language "or", "tw"'):
        patch.setattr(CommonVoice, "records", None)
        shardsmith.build(release, out, **options)
    train = shardsmith.build(release, out, skip_unknown_languages=True, **options)["splits"]["train"]
    assert (train["rows"], train["filtered_by_reason"]) == (4, {"unknown_language": 1})
    assert shardsmith.build(release, out, language="none", **options)["splits"]["train"]["rows"] == 5


def test_languages_that_cannot_be_joined(release):
    shutil.copytree(release / "hi", release / "delta/hi")
    for source, locale, message in [
        ("", ["ar", "fr"], "has no language fr"),
        ("", "all", "several releases of hi"),
        ("ar", ["ar", "fr"], "one language's folder"),
        ("hi/train.tsv", ["ar", "hi"], "one language's list"),
    ]:
        with pytest.raises(ShardsmithError, match=message):
            keys(release / source, locale=locale)


def test_a_media_root_may_be_laid_out_as_a_release(release, tmp_path):
    shutil.copytree(release, root := tmp_path / "root")
    shutil.rmtree(release / "hi/clips")
    records = listed("common_voice", release, locale="all", media_root=root)["test"]
    assert [record.fields["audio"].found for record in records] == [True, True]


def test_a_subclass_reads_one_locale_as_text(release, out):
    class Mine(CommonVoice):
        def records(self, split):
            assert self.locale == "hi"
            return super().records(split)

    for locale in ("hi", ("hi",)):
        shardsmith.build(release, out, builder=Mine, locale=locale, processor="none", **IN_PROCESS)


def test_real_languages_keep_the_keys_that_they_have_alone(real_data):
    source = real_data / "commonvoice-6.1"
    alone = [key for locale in ("ar", "hi", "or", "zh-CN") for key in keys(source, locale=locale)["train"]]
    assert keys(source, locale="all") == {"train": alone} and len(set(alone)) == 114


def test_hub_columns_of_a_later_release(tmp_path):
    row = "client_id\tpath\tsentence\tsentence_id\tup_votes\taccents\nann\ttrain_0.wav\tHi\t7f\t2\tIrish\n"
    ((source := write_list(tmp_path / "en", "train.tsv", ["Hi"])) / "train.tsv").write_text(row)
    rows = load_dataset(BUILDER, data_dir=str(source), hub_columns=True, split="train")
    clip = {"bytes": (source / "clips/train_0.wav").read_bytes(), "path": "train_0.wav"}
    expected = {"key": "train_0", "client_id": "ann", "path": "train_0.wav", "audio": clip, "sentence": "Hi"}
    expected |= {"up_votes": 2, "down_votes": None, "age": "", "gender": "", "accent": "Irish"}
    expected |= {"locale": "en", "segment": "", "variant": ""}
    assert list(rows.data.to_pylist()[0].items()) == list(expected.items())
    assert (rows.features["audio"], rows.features["up_votes"]) == (Audio(48_000), Value("int64"))
    kept = load_dataset(BUILDER, data_dir=str(source), hub_columns=True, keep_columns=True, split="train")
    assert kept.column_names == [*expected, "sentence_id"]


@pytest.mark.torch
def test_the_whisper_fine_tuning_recipe(release, tiny):
    need("torchcodec")
    options = {"data_dir": str(release), "hub_columns": True}
    voices = DatasetDict(
        train=load_dataset(BUILDER, "hi", split="train+validation", **options),
        test=load_dataset(BUILDER, "hi", split="test", **options),
    )
    unused = ["accent", "age", "client_id", "down_votes", "gender", "locale", "path", "segment", "up_votes"]
    voices = voices.remove_columns(unused).cast_column("audio", Audio(sampling_rate=16000))
    whisper = transformers.WhisperProcessor.from_pretrained(tiny, language="Hindi", task="transcribe")

    def prepare(row):
        sound = row["audio"]
        mels = whisper.feature_extractor(sound["array"], sampling_rate=sound["sampling_rate"]).input_features
        return {"input_features": mels[0], "labels": whisper.tokenizer(row["sentence"]).input_ids}

    voices = voices.map(prepare, remove_columns=voices.column_names["train"])
    assert voices.num_rows == {"train": 3, "test": 1}
    assert voices["train"].column_names == ["input_features", "labels"]
    ours = load_dataset(BUILDER, "hi", data_dir=str(release), model=tiny, split="test")[0]
    assert voices["test"][0]["labels"] == ours["labels"]
    np.testing.assert_allclose(voices["test"][0]["input_features"], ours["input_features"], 0, 1e-3)
