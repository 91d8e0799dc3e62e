import numpy as np
from support.downloads import cut, json_lines, recording, rows_of, supervision, talk
from support.outputs import IN_PROCESS
from support.speech import listed, sound_file, tone, write_files

import shardsmith


def test_cuts_that_cannot_be_reproduced_are_named(tmp_path):
    command = [{"type": "command", "channels": [0], "source": f"touch {tmp_path}/ran"}]
    cuts = [
        cut("joined", 0, 3, supervision("b", 2, 1), supervision("a", 0.5, 1)),
        cut("own", 1, 1, supervision("before", -0.5, 1), supervision("own", 0, 1)),
        cut("half", 1, 1, supervision("a", 0.5, 1)),
        cut("fast", 0, 1, recording=recording(transforms=[{"name": "Speed"}])),
        cut("piped", 0, 1, recording=recording(sources=command)),
        cut("some", 0, 1, channel=[0, 1], recording=recording(channels=[0, 1, 2]), type="MultiCut"),
        {"id": "silence", "duration": 1, "type": "PaddingCut"},
        cut("features", 0, 1, recording=None),
        cut("odd", 0, 1, supervisions=7),
    ]
    files = {"cuts.jsonl": json_lines(*cuts), "talk.wav": talk()}
    assert rows_of("lhotse_cuts", tmp_path, files)["train"] == [
        ("joined", "a b"),
        ("own", "own"),
        ("half", "bad_segment"),
        *((key, "unsupported_cut") for key in ("fast", "piped", "some", "silence")),
        ("features", "missing_media"),
        ("odd", "malformed_row"),
    ]
    assert listed("lhotse_cuts", tmp_path)["train"][0].fields["audio"].read() == talk()
    rows = listed("lhotse_cuts", tmp_path, trim_to_supervisions=True)["train"][:3]
    assert [(row.key, row.fields["audio"].start) for row in rows] == [("a", 0.5), ("b", 2), ("own", 1)]


def test_supervisions_are_cut_from_their_channel_of_the_recordings(tmp_path, out):
    sound = np.stack([tone(3), tone(3, pitch=333)], 1)
    files = {
        "x_recordings_dev.jsonl": json_lines(recording(channels=[0, 1])),
        "x_supervisions_dev.jsonl": json_lines(supervision("right", 1, 0.5, channel=1, speaker="ann")),
        "talk.wav": sound_file(sound, subtype="FLOAT"),
    }
    source = write_files(tmp_path / "c", files)
    shardsmith.build(source / "x_recordings_dev.jsonl", out, processor="audio", **IN_PROCESS)
    (row,) = shardsmith.read(out, "validation")
    np.testing.assert_equal(row["audio"]["array"], sound[16000:24000, 1])
    assert (row["language"], listed("lhotse_cuts", source)["validation"][0].speaker) == ("English", "ann")


def test_splits_go_by_the_names_and_cuts_win_over_supervisions(tmp_path):
    names = "ls_cuts_dev-clean", "ls_cuts_dev-other", "train_cuts.000", "train_cuts.001"
    files = {f"{name}.jsonl": json_lines(cut("a", 0, 1, supervisions=[])) for name in names}
    files["ls_supervisions_test.jsonl"] = json_lines(supervision("a", 0, 1))
    untranscribed = [("a", None)]
    assert rows_of("lhotse_cuts", tmp_path, files) == {
        "train": 2 * untranscribed,
        "dev_clean": untranscribed,
        "dev_other": untranscribed,
    }
