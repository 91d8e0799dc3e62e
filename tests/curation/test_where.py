import json
import logging

import numpy as np
import pytest
from datasets import Value, load_dataset
from support.curation import blurry, build_lines, filtered, keys
from support.images import saved, write_tree
from support.outputs import IN_PROCESS, cli_in_process, rejects
from support.speech import common_voice, sound_file, speech_list, tone, write_files

import shardsmith
from shardsmith import Option, Processor, UsageError

ROWS = [
    {
        "id": "a",
        "up": "10",
        "down": "9",
        "gender": "male",
        "code": "007",
        "ok": True,
        "label": 0,
        "who": "ann",
    },
    {
        "id": "b",
        "up": "2",
        "down": "0.4",
        "gender": "",
        "code": "7",
        "ok": False,
        "label": 1,
        "kinds": ["z"],
        "tags": ["x"],
    },
    {
        "id": "c",
        "up": 3,
        "down": "0,0",
        "gender": "female",
        "Meta Data": {"score": 0.9},
        "text": "Hi [noise]",
    },
    {
        "id": "d",
        "up": "n/a",
        "down": "",
        "label": 2,
        "kinds": '["x", "y"]',
        "tags": ["x", "y"],
        "text": '{"n": 4}',
    },
]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("down = 0", "c"),
        ("up > down", "abc"),
        ("up - down >= 1.6 and DOWN in (0, 0.4)", "bc"),
        ("greatest(up, down) between 3 and 9", "c"),
        ("coalesce(down, 0) = 0", "cd"),
        ("code = '007'", "a"),
        ("code = 7", "ab"),
        ("up != 'n/a' and up > 2", "ac"),
        ("gender != 'male'", "bcd"),
        ("gender is null", "bd"),
        ("gender = ''", "bd"),
        ("ok", "a"),
        ("not ok or ok = true", "ab"),
        ("label = 'b' or label = 2", "bd"),
        ("len(list_filter(tags, lambda tag: tag > 'x')) = 1", "d"),
        ('"Meta Data".score > 0.5 or text.n = 4', "cd"),
        ("speaker = 'ann' or key = 'b' -- a comment", "ab"),
        ("text like '%[noise]%' and characters = 10 and split = 'train'", "c"),
        (["up > 2", "down < 1"], "c"),
        ("greatest(up, down) = up and coalesce(up, down) > down", "abc"),
        ("len(kinds) = 2 or list_contains(kinds, 'z') or length(code) = 3", "abd"),
        ("gender < 'g' and gender > ''", "c"),
        ("1 = 1", "abcd"),
    ],
)
def test_a_cell_is_text_or_a_number_by_the_way_it_is_used(tmp_path, out, where, kept):
    summary = build_lines(tmp_path, out, ROWS, where=where)
    assert keys(out)["train"] == list(kept)
    assert sorted(filtered(out)) == sorted(set("abcd") - set(kept))
    assert summary["columns"] == ["key", "text", "label", "tags"]


def test_a_row_says_which_term_left_it_out_and_a_word_for_a_number_is_a_reject(tmp_path, out):
    build_lines(tmp_path, out, [{"n": 1, "m": 5}, {"n": "many"}, {"n": 2, "m": 1}], where="n < 3 and m > 2")
    assert filtered(out)["2"]["detail"] == "m > 2 does not hold: m is 1"
    assert [(one["source"], one["detail"]) for one in rejects(out)] == [
        ("train row 2", "n is 'many', and n < 3 needs a number")
    ]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (
            "gendre = 'male'",
            "names gendre, which is no column. Did you mean gender\\? The names are: .*down, ",
        ),
        ('gender = "zzz"', "Text goes in single quotes"),
        ("duration < 20", "names duration"),
        ("up >", "syntax error"),
        ("true; drop table x", "one condition"),
        ("true union select 1", "one condition"),
        ("true order by 1", "one condition"),
        ("count(*) > 1", "cannot hold"),
        ("random() < 0.5", "random\\(\\), whose result changes"),
        ("now() > '2020-01-01'", "now\\(\\)"),
        ("code = 1234567890123456783", "would round"),
        ("offset > 1", "double quotes"),
        ("nope(up)", "nope"),
        ("gender::int > 1", "fails on a row"),
        ("(" * 3000 + "up" + ")" * 3000, "--where"),
        (" ", "takes a condition"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_expression_is_a_usage_error(tmp_path, out, where, message):
    with pytest.raises(UsageError, match=message):
        build_lines(tmp_path, out, ROWS, where=where)


def test_an_expression_reads_no_file(tmp_path, out):
    from duckdb import PermissionException

    from shardsmith.building.curation.sql import query

    (secret := tmp_path / "secret.csv").write_text("a\n")
    for where in (f"key in (from '{secret}')", f"exists (select 1 from read_text('{secret}'))"):
        with pytest.raises(UsageError, match="cannot hold a query"):
            build_lines(tmp_path, out, ROWS, where=where)
    with pytest.raises(PermissionException):
        query(f"FROM read_text('{secret}')")


def test_what_needs_no_media_is_applied_before_any_is_opened(tmp_path, out, tiny):
    source = common_voice(tmp_path / "hi", train=5)
    (source / "clips/train_1.wav").write_text("broken")
    where = "client_id != 'speaker1' and duration < 0.235 and length > 5"
    summary = shardsmith.build(source, out, model=tiny, where=where, **IN_PROCESS)
    assert keys(out)["train"] == ["train_0", "train_2", "train_3"] and not rejects(out)
    assert filtered(out)["train_4"]["detail"] == "duration < 0.235 does not hold: duration is 0.24"
    assert summary["splits"]["train"]["filtered_by_reason"] == {"where": 2}


def test_a_clip_too_long_for_whisper_is_filtered_if_the_user_left_it_out(tmp_path, out, tiny):
    source = speech_list(tmp_path / "list", {"short.wav": None, "long.wav": sound_file(tone(31))})
    shardsmith.build(source, out, model=tiny, where="duration < 20", **IN_PROCESS)
    assert list(filtered(out)) == ["long"] and not rejects(out)
    shardsmith.build(source, out, model=tiny, where="duration < 40", **IN_PROCESS)
    assert [one["reason"] for one in rejects(out)] == ["audio_too_long"]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("abs(loudness + 10.97) < 0.01", ["plain"]),
        ("loudness < -40", ["quiet"]),
        ("silent_share between 0.74 and 0.76", ["pause"]),
        ("clipped_share > 0.5", ["clipped"]),
        ("chars_per_second = 2.5", ["pause"]),
        ("duration > 1 or loudness < -40 or key = 'plain'", ["plain", "quiet", "pause"]),
    ],
)
@pytest.mark.parametrize("processor", ["none", "audio"])
def test_the_measures_of_sound(tmp_path, out, where, kept, processor):
    sounds = {
        "plain": tone(),
        "quiet": tone() / 100,
        "pause": np.pad(tone(), (0, 24_000)),
        "clipped": (10 * tone()).clip(-1, 1),
    }
    source = speech_list(tmp_path / "list", {f"{name}.wav": sound_file(one) for name, one in sounds.items()})
    shardsmith.build(source, out, processor=processor, where=where, num_proc=1)
    assert keys(out)["train"] == kept


def test_a_measure_wins_over_a_column_of_its_name_and_says_so(tmp_path, out, caplog):
    lines = [json.dumps({"audio_filepath": f"{n}.wav", "text": "a", "duration": 0.5}) for n in "ab"]
    source = write_files(tmp_path / "nemo", {"a.wav": None, "b.wav": None, "train.jsonl": "\n".join(lines)})
    options = {"processor": "audio", "segments": False, **IN_PROCESS}
    (source / "b.wav").write_bytes(sound_file(tone(2)))
    shardsmith.build(source, out, where="duration < 1", **options)
    assert keys(out)["train"] == ["a"] and "corpus.duration" in caplog.text
    shardsmith.build(source, out, where="corpus.duration < 1", **options)
    assert keys(out)["train"] == ["a", "b"]


def test_an_image_is_measured_upright_and_before_it_is_shrunk(tmp_path, out):
    (exif := blurry(0).getexif())[0x0112] = 6
    files = {"wide": saved(blurry(0), "JPEG"), "turned": saved(blurry(1), "JPEG", exif=exif)}
    files |= {"small": saved(blurry(2, (40, 30))), "broken": b"\xff\xd8 no"}
    source = write_tree(tmp_path / "photos", {f"{name}.jpg": one for name, one in files.items()})
    cli_in_process("build", source, out, "--max-side", 32, "--where", "width > 100 and aspect_ratio > 1")
    assert [key.rpartition("_")[2] for key in keys(out)["train"]] == ["wide"]
    assert len(filtered(out)) == 2 and [one["reason"] for one in rejects(out)] == ["bad_image"]


class Words(Processor):
    def features(self, columns):
        return {"word": Value("string"), "place": Value("int32")}

    def expand(self, record):
        for place, word in enumerate(record.fields["text"].split()):
            yield {"word": word, "place": place}


class Score(Processor):
    def features(self, columns):
        return {"score": Value("int32")}

    def process(self, record):
        assert record.fields["word"] != "never"
        return {"score": len(record.fields["word"])}


def test_a_term_waits_for_the_step_that_makes_its_column(tmp_path, out):
    rows = [{"text": "a never bbb cc", "bonus": 0}, {"text": "d", "bonus": 5}]
    where = "word != 'never' and score + place + bonus > 4"
    summary = build_lines(tmp_path, out, rows, processor=[Words, Score], where=where)
    assert keys(out)["train"] == ["0+2", "0+3", "1+0"] and not rejects(out)
    assert summary["splits"]["train"]["listed"] == 2
    rows[1]["bonus"] = 0
    build_lines(tmp_path, out, rows, processor=[Words, Score], where=where)
    assert keys(out)["train"] == ["0+2", "0+3"]


def test_where_nothing_is_left_the_first_row_says_why(tmp_path, out):
    with pytest.raises(
        shardsmith.ShardsmithError, match="The first is train row 1: up > 50 does not hold: up is 10"
    ):
        build_lines(tmp_path, out, ROWS, where="up > 50")


def test_a_built_datasets_speakers_go_by_their_names(tmp_path, out):
    build_lines(tmp_path, first := tmp_path / "first", [{"who": "ann"}, {"who": "bob"}, {"who": "eve"}])
    shardsmith.build(first, out, where="speaker not in ('ann', 'eve')", **IN_PROCESS)
    assert keys(out)["train"] == ["1"]


def test_none_switches_off_what_a_recipe_asks(tmp_path, out):
    (recipe := tmp_path / "recipe.yaml").write_text("where: up > 2\nholdout: test=1\ndedup: exact\n")
    build_lines(tmp_path, out, ROWS, recipe=recipe, where="none", holdout=["none"], dedup="none")
    assert keys(out) == {"train": list("abcd")}


def test_a_filter_renames_no_row(tmp_path, out):
    build_lines(tmp_path, out, [{"id": "a", "n": 1}, {"id": "a", "n": 2}, {"n": 3}], where="n > 1")
    assert keys(out)["train"] == ["a~2", "2"] and list(filtered(out)) == ["a"]


def test_a_scripts_own_option_of_that_name_wins(tmp_path, out):
    class Own(Processor):
        where = Option("here", "A place.")
        normalize = Option(False, "Its own.")

        def process(self, record):
            return {**record.fields, "text": f"{self.where} {self.normalize}"}

    build_lines(tmp_path, out, [{}], processor=Own, where="there!", normalize=True)
    assert shardsmith.read(out)[0]["text"] == "there! True"


def test_load_dataset_curates_as_the_command_does(hindi, out, tiny, caplog):
    options = {"model": tiny, "limit": 24, "mel_storage": "compact", "normalize": "punctuation"}
    options |= {
        "where": "down_votes = 0 and duration < 5",
        "holdout": ["validation=30%", "test=3"],
        "dedup": "exact",
    }
    shardsmith.build(hindi, out, **options)
    with caplog.at_level(logging.WARNING):
        loaded = load_dataset("shardsmith:common_voice", data_dir=str(hindi), **options)
    assert {split: list(rows["key"]) for split, rows in loaded.items()} == keys(out)
    assert len(loaded["test"]) == 3 and max(loaded["train"]["duration"]) < 5
    assert f"Filtered: where {len(filtered(out))}. They are listed in" in caplog.text
    stream = load_dataset("shardsmith:common_voice", data_dir=str(hindi), streaming=True, **options)
    assert [row["key"] for row in stream["test"]] == keys(out)["test"]
