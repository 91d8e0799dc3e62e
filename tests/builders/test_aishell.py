from support.downloads import aishell, rows_of
from support.speech import listed


def test_a_speakers_folder_or_tar_tells_the_split(tmp_path):
    assert rows_of("aishell", tmp_path, aishell()) == {
        "train": [("BAC009S0002W0122", "今天下雨"), ("BAC009S0002W0123", "没有")],
        "validation": [("BAC009S0724W0121", "明天晴")],
    }
    (row,) = listed("aishell", tmp_path, keep_spaces=True)["validation"]
    assert (row.fields["text"], row.fields["language"], row.speaker) == ("明天 晴", "zh", "S0724")
    assert row.fields["audio"].found


def test_no_line_is_lost_with_its_speaker_or_its_id(tmp_path):
    files = {"transcript/aishell_transcript_v0.8.txt": "BAC009S0009W0001 好\n好 的\n"}
    assert rows_of("aishell", tmp_path, files) == {
        "train": [("BAC009S0009W0001", "好"), ("", "malformed_row")]
    }
