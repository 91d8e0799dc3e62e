"""Windows that are joined from clips."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.outputs import rejects
from support.windows import RATE, Levels, build_levels, clips, level_sound, outline, windows

from shardsmith import Processor, ShardsmithError


@pytest.fixture
def build(tmp_path, out):
    def build(seconds, columns=None, **options):
        build_levels(clips(tmp_path / "clips", seconds, **columns or {}), out, **{"pack": True, **options})
        return [row[2] for row in outline(out)]

    return build


@settings(max_examples=15)
@given(st.lists(st.sampled_from([0.5, 4, 4, 11, 15, 30, 31, None]), max_size=30), st.sampled_from([None, 1]))
def test_each_good_clip_is_heard_once_at_its_times(seconds, shuffle):
    seconds = [1, *seconds]
    with tempfile.TemporaryDirectory() as folder:
        build_levels(
            clips(Path(folder, "in"), seconds), out := Path(folder, "out"), pack=True, shuffle=shuffle
        )
        rows, bad = windows(out), {reject["key"] for reject in rejects(out)}
    assert bad == {f"c{number}" for number, one in enumerate(seconds) if one in (31, None)}
    assert sorted([*bad, *(key for row in rows for key in row["clips"])]) == sorted(
        f"c{number}" for number in range(len(seconds))
    )
    for row in rows:
        numbers = np.array([int(key[1:]) for key in row["clips"]])
        lengths = [seconds[number] for number in numbers]
        np.testing.assert_array_equal(row["audio"], np.repeat(numbers + 1, [int(n * RATE) for n in lengths]))
        assert [end for _, end, _ in row["cues"]] == np.cumsum(lengths).tolist() and row["duration"] <= 30
        assert [text for *_, text in row["cues"]] == row["clips"] == row["text"].split()


def test_a_short_clip_fills_the_room_that_a_long_one_left(build, out):
    assert build([20, 20, 9, 9, 5]) == ["c0 c2", "c1 c3", "c4"]
    assert [(row["recording"], row["start"]) for row in windows(out)] == [(None, None)] * 2 + [("c4.wav", 0)]


def test_without_pack_each_clip_is_a_window(build, out):
    assert build([2, 3], pack=False, previous_text=1) == ["c0", "c1"]
    assert [(row["cues"], row["previous_text"]) for row in windows(out)][1] == ([[0, 3, "c1"]], "")


def test_a_clip_that_fails_late_leaves_the_others_together(build, out):
    assert build([2, 2, 2, 2], {"text": ["", "a", " ", "b"]}) == ["c1 c3"]
    assert [reject["key"] for reject in rejects(out)] == ["c0", "c2"]


def test_languages_and_where_asked_speakers_stay_apart(build):
    columns = {"language": ["en", "fr"] * 3, "speaker": ["ann", "ann", "bob", "ann", "", ""]}
    assert build([1] * 6, columns) == ["c0 c2 c4", "c1 c3 c5"]
    assert build([1] * 6, columns, same_speaker=True) == ["c0", "c1 c3", "c2", "c4", "c5"]
    with pytest.raises(ShardsmithError, match="names no speakers"):
        build([1, 1], same_speaker=True)


def test_splits_stay_apart(build, out):
    build([1] * 20, holdout="test=5")
    assert [len(windows(out, split)[0]["clips"]) for split in ("train", "test")] == [15, 5]


def test_the_only_segment_of_its_recording_is_a_clip(build):
    assert build([3, 3], {"start": [0.5, 0], "end": [2, 1]}) == ["c0 c1"]


class Halves(Processor):
    def expand(self, record):
        audio = {"array": np.full(20 * RATE, 0.5, np.float32), "sampling_rate": RATE}
        yield {**record.fields, "audio": audio}
        yield {**record.fields, "audio": {"bytes": level_sound([1] * RATE), "path": "half.wav"}}


def test_clips_that_an_earlier_step_lengthened_or_divided_still_fit(build):
    assert build([1, 1], processor=[Halves, Levels]) == ["c0+0 c0+1", "c1+0 c1+1"]


def test_a_missing_file_is_named(tmp_path, out):
    source = clips(tmp_path / "clips", [1, 1, 1])
    (source / "c1.wav").unlink()
    build_levels(source, out, pack=True)
    assert outline(out) == [(None, 2, "c0 c2")] and rejects(out)[0]["reason"] == "missing_media"
