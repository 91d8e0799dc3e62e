import pytest
from support.downloads import covost, packed, rows_of
from support.outputs import IN_PROCESS
from support.speech import listed, write_files, write_list

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.api import find_corpus

SPLITS = ("train", "train_covost", "dev", "test_covost", "test")
WHOLE = "path\ttranslation\tsplit\n" + "".join(
    f"validated_{n}.wav\tOne {n}\t{split}\n" for n, split in enumerate(SPLITS)
)


@pytest.mark.parametrize("suffix", ["", ".tar.gz"])
def test_the_list_as_downloaded_is_joined_to_common_voice(suffix, tmp_path, caplog):
    folder = write_list(tmp_path / "fr", "validated.tsv", [f"Un {n}" for n in range(4)])
    name = "covost_v2.fr_en.tsv"
    write_files(folder, {name + suffix: packed({name: WHOLE.encode()}) if suffix else WHOLE})
    source = folder / (name + suffix)
    assert rows_of("covost", source) == {
        "train": [("validated_0", "Un 0"), ("validated_1", "Un 1")],
        "validation": [("validated_2", "Un 2")],
        "test": [("validated_4", "empty_text")],
    }
    (row,) = listed("covost", source, "test_covost")["test_covost"]
    assert (row.fields["translation"], row.fields["language"], row.speaker) == ("One 3", "fr", "speaker3")
    assert row.fields["audio"].found
    assert find_corpus(folder)[0] == "common_voice" and listed("common_voice", folder)
    assert "--builder covost" in caplog.text


def test_a_pair_and_common_voices_folder_are_asked_for(tmp_path):
    write_list(tmp_path / "cv/release/en", "validated.tsv", ["Yes"])
    lists = write_files(tmp_path / "a/lists", {f"covost_v2.en_{to}.tsv": WHOLE for to in ("de", "zh-CN")})
    with pytest.raises(ShardsmithError, match="--locale with one of: en_de, en_zh-CN"):
        rows_of("covost", lists)
    with pytest.raises(ShardsmithError, match="--media-root"):
        rows_of("covost", lists, locale="en_de")
    for root in ("release", "release/en", "release/en/clips"):
        row = listed("covost", lists, locale="en_zh-CN", media_root=tmp_path / "cv" / root)["train"][0]
        assert (row.fields["text"], row.fields["audio"].found) == ("Yes", True)


def test_whisper_translates_from_the_spoken_language(tmp_path, out, tiny):
    shardsmith.build(write_files(tmp_path / "c", covost()), out, model=tiny, task="translate", **IN_PROCESS)
    rows = [(row["language"], row["text"]) for row in shardsmith.read(out)]
    assert rows == [("fr", "It rains."), ("fr", "It snows.")]
