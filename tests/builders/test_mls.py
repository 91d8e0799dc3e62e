from support.downloads import mls, rows_of
from support.speech import listed, write_files


def test_languages_go_by_their_folders_and_an_opus_copy_is_left_out(tmp_path):
    opus = {
        name.replace("polish", "polish_opus").replace(".flac", ".opus"): one for name, one in mls().items()
    }
    german = {name.replace("polish", "german"): content for name, content in opus.items()}
    rows = listed("mls", write_files(tmp_path, mls() | opus | german))["train"]
    assert [(row.fields["language"], row.fields["audio"].name, row.speaker) for row in rows] == [
        ("de", "mls_german_opus/train/audio/10/77/10_77_000000.opus", "10"),
        ("pl", "mls_polish/train/audio/10/77/10_77_000000.flac", "10"),
    ]


def test_limited_supervision_is_built_when_named(tmp_path):
    files = {
        "train/transcripts.txt": "".join(f"1_2_{n}\tsaid {n}\n" for n in range(4)) + "odd\tid\n",
        "train/segments.txt": "",
        "train/limited_supervision/1hr/0/handles.txt": "1_2_0\n",
        "train/limited_supervision/1hr/1/handles.txt": "1_2_9\n",
        "train/limited_supervision/9hr/handles.txt": "1_2_2\n",
    }
    (rows,) = rows_of("mls", tmp_path, files).values()
    assert rows[3:] == [("1_2_3", "said 3"), ("", "malformed_row")]
    assert rows_of("mls", tmp_path, split="train_1h") == {"train_1h": [rows[0], ("1_2_9", "empty_text")]}
    assert rows_of("mls", tmp_path, split="train_9h") == {"train_9h": [rows[2]]}
    assert len(rows_of("mls", tmp_path, split="train_10h")["train_10h"]) == 3
