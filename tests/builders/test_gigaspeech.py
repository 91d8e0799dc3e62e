import pytest
from support.downloads import giga_list, giga_recording, rows_of
from support.speech import listed, write_files

from shardsmith import ShardsmithError


def test_the_largest_subset_on_disk_is_train(tmp_path, caplog):
    small = giga_recording("A", "XL S XS", "ONE", "TWO")
    small["segments"][1]["subsets"] = ["{XL}", "{S}"]
    others = (
        giga_recording("B", "XL", "BIG"),
        giga_recording("C", "DEV", "HI"),
        giga_recording("D", "TEST", "HO"),
    )
    files = {"GigaSpeech.json": giga_list(small, *others), "audio/A.opus": None, "audio/C.wav": None}
    assert rows_of("gigaspeech", tmp_path, files) == {
        "train": [("A_S0", "ONE"), ("A_S1", "TWO")],
        "validation": [("C_S0", "HI")],
    }
    assert "Subset S is taken" in caplog.text and "on disk: test" in caplog.text
    assert rows_of("gigaspeech", tmp_path, subset="xs")["train"] == [("A_S0", "ONE")]
    assert len(rows_of("gigaspeech", tmp_path, subset="XL")["train"]) == 3
    with pytest.raises(ShardsmithError, match="no subset M"):
        rows_of("gigaspeech", tmp_path, subset="M")


def test_tags_become_punctuation_and_bad_segments_are_named(tmp_path):
    said = "OH <COMMA> WHY <QUESTIONMARK> <NOISE> GO <EXCLAMATIONPOINT> NOW <PERIOD>"
    recording = giga_recording("A", "XL", said, "<MUSIC>", "LATE", "OPEN", "ODD")
    recording["segments"][4]["subsets"] = []
    recording["segments"][2]["end_time"] = 1
    del recording["segments"][3]["end_time"]
    write_files(tmp_path, {"GigaSpeech.json": giga_list(recording, {"aid": "B"}), "audio/A.opus": None})
    assert rows_of("gigaspeech", tmp_path)["train"] == [
        ("A_S0", "OH, WHY? GO! NOW."),
        ("A_S1", "no_speech"),
        ("A_S2", "bad_segment"),
        ("A_S3", "malformed_row"),
        ("A_S4", "no_subset"),
        ("", "malformed_row"),
    ]
    first, second, *_ = listed("gigaspeech", tmp_path, keep_tags=True)["train"]
    assert (first.fields["text"], second.fields["text"], second.speaker) == (said, "<MUSIC>", "")
    assert (second.fields["audio"].start, second.fields["audio"].end) == (1, 1.5)
