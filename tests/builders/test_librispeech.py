import pytest
import soundfile
from support.speech import librispeech, listed, write_files

import shardsmith
from shardsmith.api import find_corpus


@pytest.mark.parametrize(
    ("subsets", "splits"),
    [
        (["train-clean-100", "dev-clean"], ["train", "validation"]),
        (
            ["train-clean-100", "train-other-500", "test-other"],
            ["train_clean_100", "train_other_500", "test"],
        ),
        (["mine"], ["train"]),
    ],
)
def test_each_subset_is_a_split(tmp_path, subsets, splits):
    librispeech(tmp_path / "LibriSpeech", subsets)
    assert find_corpus(tmp_path)[0] == "librispeech"
    found = listed("librispeech", tmp_path)
    assert {split: [row.speaker for row in rows] for split, rows in found.items()} == {
        split: [str(speaker)] * 2 for speaker, split in enumerate(splits, 84)
    }
    assert list(listed("librispeech", tmp_path / "LibriSpeech" / subsets[-1])) == splits[-1:]


def test_flattened_converted_and_cut_down_by_hand(tmp_path, out):
    transcript = "\ufeff1-2-0 ONE  TWO \r\n\r\n1-2-1\tNONE\r\n1-2-2 GONE\r\n1-2-3"
    clips = dict.fromkeys(["1-2-0.wav", "1-2-1.flac", "1-2-3.wav", "deep/er/3-4-0.wav"])
    clutter = {"._1-2.trans.txt": b"\0\5\xff", "__MACOSX/1-2.trans.txt": "x y"}
    files = {"1-2.trans.txt": transcript, "deep/er/3-4.trans.txt": "3-4-0 DEEP", **clips, **clutter}
    (write_files(tmp_path / "corpus", files) / "deep/loop").symlink_to(tmp_path / "corpus")
    summary = shardsmith.build(tmp_path / "corpus", out, processor="audio", num_proc=1)
    assert [row["text"] for row in shardsmith.read(out)] == ["ONE  TWO", "NONE", "DEEP"]
    assert summary["splits"]["train"]["rejected_by_reason"] == {"missing_media": 1, "empty_text": 1}


def test_test_clean(real_data, out, tiny):
    source = real_data / "librispeech-test-clean"
    shardsmith.build(source, out, model=tiny, num_proc=1)
    rows = list(shardsmith.read(out, "test"))
    assert {row["key"]: row["duration"] for row in rows} == {
        path.stem: soundfile.info(path).duration for path in source.rglob("*.flac")
    }
    assert (rows[2]["text"], rows[2]["language"]) == ("HE COULD WAIT NO LONGER", "en")
