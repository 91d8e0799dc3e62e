"""Windows that are cut from a recording."""

import os
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
from datasets import Features, Value
from hypothesis import given, settings
from hypothesis import strategies as st
from support.curation import filtered
from support.outputs import cli_in_process, published_bytes, rejects
from support.speech import write_files
from support.windows import MAX_WORDS, RATE, Levels, build_levels, level_sound, outline, talk, windows

import shardsmith
from shardsmith import Processor, Reject
from shardsmith.building.windows.fields import joined_fields

STEADY = [(7 * n, 7 * n + 6) for n in range(10)]


@pytest.fixture
def build(tmp_path, out):
    def build(cues, seconds=None, columns=None, **options):
        build_levels(talk(tmp_path / "talk", cues, seconds, **columns or {}), out, **options)
        return outline(out)

    return build


@settings(max_examples=30)
@given(
    shapes=st.lists(
        st.tuples(
            st.sampled_from([0, 0, 0.3, 4, 28, 45]),
            st.sampled_from([0.2, 3.3, 3.3, 12, 30, 31]),
            st.sampled_from([1, 1, 1, 0, 12]),
        ),
        min_size=1,
        max_size=14,
    ),
    options=st.fixed_dictionaries(
        {
            "timestamps": st.sampled_from([0, 0.5, 1]),
            "max_gap": st.sampled_from([None, 1, 30]),
            "shuffle": st.sampled_from([None, 3]),
            "where": st.sampled_from([None, "key not like '%2'"]),
        }
    ),
)
def test_all_that_is_heard_in_a_window_is_in_its_text_at_its_time(shapes, options):
    cues, end = [(0, 1, "c0")], 1
    for number, (gap, seconds, words) in enumerate(shapes, 1):
        cues.append((round(end + gap, 3), end := round(end + gap + seconds, 3), f"c{number} " * words))
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out")
        summary = build_levels(talk(Path(folder, "talk"), cues), out, no_speech=1, **options)
        rows, left_out = windows(out), [*(reject["key"] for reject in rejects(out)), *filtered(out)]
    assert summary["splits"]["train"]["listed"] == len(cues)
    held = [key for row in rows for key in row["clips"]]
    assert sorted(held + left_out) == sorted(f"c{number}" for number in range(len(cues)))
    assert all(
        cues[n][1] - cues[n][0] > 30.5 or not cues[n][2] or n % 10 == 2
        for n in [int(k[1:]) for k in left_out]
    )
    for row in rows:
        assert row["duration"] <= 30 and len(row["text"].split()) <= MAX_WORDS
        expected = np.zeros(len(row["audio"]))
        for key, (start, end, text) in zip(row["clips"], row["cues"], strict=True):
            assert (row["start"] + start, row["start"] + end) == pytest.approx(cues[int(key[1:])][:2])
            assert text.split()[0] == key
            expected[round(start * RATE) : round(end * RATE)] = int(key[1:]) + 1
        known = len(expected) if row["next_start"] is None else round(row["next_start"] * RATE)
        np.testing.assert_array_equal(row["audio"][:known], expected[:known])
        assert known == len(expected) or (row["is_timed"] and row["audio"][known] and row["duration"] == 30)


def test_a_cue_that_crosses_the_end_gives_its_start_and_opens_the_next_window(build, out):
    assert build(STEADY) == [(0, 30, "c0 c1 c2 c3"), (28, 30, "c4 c5 c6 c7"), (56, 13, "c8 c9")]
    assert [row["next_start"] for row in windows(out)] == [28, 28, None]
    assert [row[:2] for row in build(STEADY, timestamps=0)] == [(0, 28), (28, 28), (56, 13)]


def test_a_window_ends_before_its_tokens_run_out_and_the_next_is_full(build):
    cues = [(n, n + 1, "word " * 8) for n in range(6)]
    assert build(cues) == [(0, 2, "c0 c1"), (2, 2, "c2 c3"), (4, 2, "c4 c5")]


def test_gaps_are_bridged_aloud_and_taken_only_when_they_are_known_to_be_quiet(build, caplog):
    cues = [(5, 6), (10, 11), (40, 41)]
    assert build(cues) == [(5, 6, "c0 c1"), (40, 1, "c2")]
    assert "is taken to hold no speech, in 1 window" in caplog.text
    caplog.clear()
    assert build(cues, max_gap=3) == [(5, 1, "c0"), (10, 1, "c1"), (40, 1, "c2")]
    assert build(cues, max_gap=30) == [(0, 30, "c0 c1"), (30, 11, "c2")]
    assert "no speech" not in caplog.text


def test_stretches_without_speech_keep_away_from_all_speech(build, out):
    cues = [(40, 41), (80, 120), (130, 131)]
    assert build(cues, 170, no_speech=1) == [
        (40, 1, "c0"),
        (0, 30, ""),
        (30, 9.5, ""),
        (130, 1, "c2"),
        (131.5, 30, ""),
        (161.5, 8, ""),
    ]
    assert [row["key"] for row in windows(out)][:3] == ["c0", "c0+0", "c0+1"]
    assert build(cues, 170, no_speech=1, limit=1) == [(40, 1, "c0"), (0, 30, ""), (30, 9.5, "")]


def test_cues_are_put_in_order_and_their_times_never_go_back(build, out):
    assert build([(9, 12), (0, 3.2), (3, 5), (8, 14)]) == [(0, 14, "c1 c2 c3 c0")]
    assert windows(out)[0]["cues"] == [[0, 3, "c1"], [3, 5, "c2"], [8, 14, "c3 c0"]]


def test_a_window_does_not_end_among_cues_that_overlap(build):
    assert [row[2] for row in build([(0, 20), (22, 28), (25, 33)])] == ["c0", "c1 c2"]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ((4, 6, ""), "empty_text"),
        ((4, 6, "<|0.00|> Hello<|1.20|>"), "time_marks"),
        ((3, 40), "audio_too_long"),
    ],
)
def test_a_bad_cue_costs_only_itself(build, out, bad, reason):
    assert build([(0, 1), (1, 2), bad, (50, 51)]) == [(0, 2, "c0 c1"), (50, 1, "c3")]
    assert [(one["key"], one["reason"]) for one in rejects(out)] == [("c2", reason)]


@pytest.mark.parametrize("late", [(9, 12), (10.1, 10.4), (14, 15), (25, 35)])
def test_a_cue_past_the_end_costs_only_itself(build, out, late):
    assert [row[2] for row in build([(0, 1), (1, 2), late], 10, max_gap=30)] == ["c0 c1"]
    assert [(one["key"], one["reason"]) for one in rejects(out)] == [("c2", "bad_segment")]
    assert windows(out)[0]["next_start"] is None


@pytest.mark.parametrize("times", [(8, 5), (5, "x")])
def test_a_row_without_usable_times_lies_between_its_neighbours(build, times):
    columns = {"start": [0, times[0], 9], "end": [4, times[1], 10]}
    assert build([(0, 4), (5, 8), (9, 10)], 10.5, columns, no_speech=1) == [(0, 4, "c0"), (9, 1, "c2")]


def test_a_kaldi_segment_without_text_is_not_spanned(tmp_path, out):
    source = talk(tmp_path / "k", [(0, 1), (1, 5), (5, 6)], 6)
    (source / "list.jsonl").unlink()
    segments = "a0 r 0 1\na2 r 5 6\nb1 r 1 5\n"
    write_files(source, {"wav.scp": "r talk.wav\n", "segments": segments, "text": "a0 x\na2 y\n"})
    build_levels(source, out, no_speech=1)
    assert outline(out) == [(0, 1, "a0"), (5, 1, "a2")]


def test_a_limit_leaves_no_unlisted_speech_in_a_window(build):
    assert build([(0, 1), (5, 6), (2, 4)], limit=2) == [(0, 1, "c0"), (5, 1, "c1")]


def test_an_end_that_is_mistyped_by_an_hour_parts_only_its_neighbours(build):
    cues = [(4 * n, 4 * n + 3.9) for n in range(6)]
    ends = [3600 + end if number == 1 else end for number, (_, end) in enumerate(cues)]
    assert [row[2] for row in build(cues, None, {"end": ends})] == ["c0", "c2 c3 c4 c5"]


def test_windows_that_must_end_among_overlapping_cues_are_counted(build, caplog):
    assert len(build([(4 * n, 4 * n + 8) for n in range(10)])) == 2
    assert "Cues overlap at the end of 1 window" in caplog.text


def test_a_silent_cue_is_rejected_among_others(tmp_path, out):
    source = talk(tmp_path / "talk", [(0, 1), (1, 2), (2, 3)])
    (source / "talk.wav").write_bytes(level_sound(np.repeat([1, 0, 3], RATE)))
    build_levels(source, out)
    assert outline(out) == [(0, 1, "c0"), (2, 1, "c2")] and rejects(out)[0]["reason"] == "silent_audio"


def test_no_window_holds_the_speech_of_another_split_or_of_a_row_that_was_not_drawn(build, out):
    cues = [(2 * n, 2 * n + 1) for n in range(30)]
    for options in [{"holdout": "test=30%"}, {"limit": 15, "shuffle": 1}]:
        build(cues, max_gap=30, timestamps=0, previous_text=1, **options)
        for split in shardsmith.info(out)["splits"]:
            own = {key for row in windows(out, split) for key in row["clips"]}
            for row in windows(out, split):
                assert {f"c{level - 1}" for level in row["audio"] if level} == set(row["clips"])
                assert set(row["previous_text"].split()) <= own < {f"c{n}" for n in range(30)}


def test_a_window_has_one_language_and_where_asked_one_speaker(build):
    columns = {"language": ["en", "en", "en", "fr"], "speaker": ["ann", "ann", "bob", "bob"]}
    assert [row[2] for row in build(STEADY[:4], None, columns)] == ["c0 c1 c2", "c3"]
    assert [row[2] for row in build(STEADY[:4], None, columns, same_speaker=True)] == ["c0 c1", "c2", "c3"]


def test_the_prompt_is_the_window_before_in_any_order_of_the_rows(build, out):
    build(STEADY, previous_text=1, shuffle=0, shard_samples=1)
    prompts = {row["key"]: row["previous_text"] for row in windows(out)}
    assert prompts == {"c0": "", "c4": "c0 c1 c2 c3", "c8": "c4 c5 c6 c7"} and list(prompts) != sorted(
        prompts
    )
    assert shardsmith.info(out)["splits"]["train"]["shards"] == 3


def test_shares_go_by_the_key_and_apart_from_each_other(build, out):
    build([(n, n + 1, "word " * 15) for n in range(200)], timestamps="0.5", previous_text=0.5)
    kinds = [(row["is_timed"], bool(row["previous_text"])) for row in windows(out)]
    assert all(30 < kinds.count(kind) < 70 for kind in set(kinds)) and len(set(kinds)) == 4


class Scores(Processor):
    def features(self, columns):
        return Features({**columns, "score": Value("float64"), "tag": Value("string")})

    def process(self, record):
        if record.key == "c5":
            raise Reject("unlucky")
        return {**record.fields, "score": float(record.key[1:]), "tag": str(record.key < "c3")}


def test_an_earlier_step_judges_each_cue_and_its_columns_are_joined(build, out, caplog):
    found = build(STEADY, processor=[Scores, Levels], where="score != 2", previous_text=1, timestamps=0)
    assert found == [(0, 13, "c0 c1"), (21, 6, "c3"), (28, 6, "c4"), (42, 13, "c6 c7"), (56, 13, "c8 c9")]
    assert [(row["score"], row["tag"]) for row in windows(out)][:2] == [(0.5, "True"), (3, "False")]
    assert "Prompts are the text as it is listed" in caplog.text


def test_a_window_shows_that_a_model_wrote_part_of_it():
    rows = [{"hypothesis": "a", "model_labelled": False}, {"hypothesis": "b", "model_labelled": True}]
    assert joined_fields(rows, [1, 1]) == {"hypothesis": "a b", "model_labelled": True}
    assert joined_fields([{"translation": "a"}, {"translation": ""}], [1, 1]) == {"translation": None}


def test_cues_whose_sound_an_earlier_step_changed_are_clips(build, out):
    options = {"processor": ["audio", Levels], "sampling_rate": 2000}
    assert build(STEADY[:2], **options) == [(None, 6, "c0"), (None, 6, "c1")]
    assert build(STEADY[:2], pack=True, **options) == [(None, 12, "c0 c1")]


def test_each_cue_shares_the_fate_of_its_window_and_is_found_by_its_key(build, out, caplog):
    assert len(build(STEADY, where="duration > 20 and recording = 'talk.wav'")) == 2
    assert list(filtered(out)) == ["c8", "c9"]
    assert "duration in --where is that of a window" in caplog.text
    assert cli_in_process("show", out, "c6").output.startswith("train  c4\n")
    assert "Cues or clips listed: 10" in cli_in_process("info", out).output


class Crashes(Processor):
    def process(self, record):
        if record.key == "c1":
            os.kill(os.getpid(), signal.SIGKILL)
        return dict(record.fields)


def test_a_cue_that_kills_its_worker_costs_only_itself(build, out):
    found = build(STEADY[:4], processor=[Crashes, Levels], num_proc=2)
    assert found == [(0, 6, "c0"), (14, 13, "c2 c3")] and [one["key"] for one in rejects(out)] == ["c1"]


def test_the_bytes_are_the_same_for_any_workers_and_parts_and_a_dry_run_counts_windows(tmp_path, out):
    source = talk(tmp_path / "talk", [(4 * n, 4 * n + 3) for n in range(100)])
    options = {"timestamps": 0.5, "previous_text": 0.5, "shard_samples": 4, "shuffle": 1}
    rows = build_levels(source, out, **options)["splits"]["train"]["rows"]
    build_levels(source, tmp_path / "parts", plan_only=True, **options)
    cli_in_process("work", tmp_path / "parts", "--part", "0/2")
    build_levels(source, tmp_path / "parts", num_proc=2, **options)
    assert published_bytes(out) == published_bytes(tmp_path / "parts")
    assert build_levels(source, out, **options)["shards_built"] == 0
    assert build_levels(source, tmp_path / "dry", dry_run=True, **options)["splits"]["train"]["rows"] == rows


def test_a_changed_cue_changes_the_prompt_in_the_next_shard(build, out):
    build(STEADY, previous_text=1, shard_samples=1)
    build([(0, 6, "new"), *STEADY[1:]], previous_text=1, shard_samples=1)
    assert windows(out)[1]["previous_text"] == "new c1 c2 c3"
