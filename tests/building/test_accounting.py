import json
import re

import pytest
from datasets import Features, Image, Value, load_dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from support.conversations import chat, save_rows
from support.images import plain, write_tree
from support.outputs import IN_PROCESS, cli_in_process
from support.speech import common_voice, sound_file, speech_list, tone, write_files

import shardsmith
from shardsmith import Record, ShardsmithError
from shardsmith.corpus import Row

AUDIO = {"processor": "audio", **IN_PROCESS}
MESSY = {
    "list.csv": "audio,text,mood,room\nclips/a.wav,Hi,glad,1\n./clips/../clips/b.wav,Ho,sad,2\n",
    **dict.fromkeys(["clips/a.wav", "clips/b.wav", "clips/c.wav", "more/d.m4a"]),
    "more/speakers.json": "{}",
    "plan.docx": "x",
    "README.md": "x",
    "LICENSE.txt": "x",
    ".DS_Store": "x",
}
UNUSED = {
    "media": {"count": 2, "examples": ["c/clips/c.wav", "c/more/d.m4a"]},
    "annotations": {"count": 1, "examples": ["c/more/speakers.json"]},
    "other_files": {"count": 1, "examples": ["c/plan.docx"]},
    "columns": {"count": 2, "examples": ["mood", "room"]},
}
PETS = {"cat/1.jpg": plain(), "dog/2.jpg": plain()}


def test_every_view_of_a_build_names_what_is_unused(tmp_path, out, caplog):
    source = write_files(tmp_path / "c", MESSY)
    build = ["build", source, out, "--processor=audio", "--num-proc=1"]
    for command in ([*build, "--dry-run"], [*build, "--plan-only"], build, ["publish", out], ["info", out]):
        assert json.loads(cli_in_process(*command, "--json").stdout)["unused"] == UNUSED
        text = cli_in_process(*command).stdout
        assert "2 media files: c/clips/c.wav, c/more/d.m4a\n" in text and "2 columns: mood, room\n" in text
    cli_in_process("report", out)
    assert "<bdi>c/more/speakers.json</bdi>" in (out / "report.html").read_text("utf-8")
    assert "plan.docx" not in (out / "README.md").read_text("utf-8")

    load_dataset("shardsmith:speech_table", data_dir=str(source), processor="audio")
    assert "Not used: 2 media files: c/clips/c.wav" in caplog.text


def test_a_rebuild_that_changes_no_shard_renews_the_account(tmp_path, out):
    source = speech_list(tmp_path / "c", {"a.wav": None})
    assert shardsmith.build(source, out, **AUDIO)["unused"] == {}
    write_files(source, {f"late/{number}.wav": b"" for number in range(9)} | {"late/z.mp3": b""})
    assert shardsmith.build(source, out, **AUDIO)["shards_built"] == 0
    examples = [*(f"c/late/{number}.wav" for number in range(4)), "c/late/z.mp3"]
    assert shardsmith.info(out)["unused"] == {"media": {"count": 10, "examples": examples}}


def test_workers_give_the_same_account_and_each_guess_once(tmp_path, caplog):
    rows = "".join(f'a.wav,{"word " * 400},x,"1,000","1,250"\n' for _ in range(1200))
    files = {
        "list.csv": "audio,text,mood,start_ms,end_ms\n" + rows,
        "a.wav": sound_file(tone(2)),
        "b.wav": None,
    }
    source = write_files(tmp_path / "c", files)
    options = {"processor": "audio", "plan_only": True}
    alone, shared = (shardsmith.build(source, tmp_path / f"{n}", num_proc=n, **options) for n in (1, 2))
    assert alone == shared and list(shared["unused"]) == ["media", "columns"]
    assert caplog.text.count("marks thousands") == 2


@settings(max_examples=15)
@given(st.dictionaries(st.from_regex(r"([ab]/){,2}[xyz]\.wav", fullmatch=True), st.booleans(), min_size=1))
def test_each_media_file_is_used_or_counted(tmp_path_factory, is_used):
    source = speech_list(
        tmp_path_factory.mktemp("c"), {"0.wav": b"x"} | {n: b"x" for n in is_used if is_used[n]}
    )
    write_files(source, dict.fromkeys(is_used, b"x"))
    unused = shardsmith.build(source, source / "out", plan_only=True, **AUDIO)["unused"]
    assert unused.get("media", {"count": 0})["count"] == list(is_used.values()).count(False)


def test_a_list_that_is_only_looked_at_is_unread(tmp_path, out):
    files = {"train.csv": "audio,text\na.wav,Hi\n", "all.csv": "audio,text\na.wav,Hi\n", "a.wav": None}
    unused = shardsmith.build(write_files(tmp_path / "c", files), out, **AUDIO)["unused"]
    assert unused == {"annotations": {"count": 1, "examples": ["c/all.csv"]}}


def test_a_field_that_only_a_late_row_has_is_reported(tmp_path, out):
    rows = [{"audio_filepath": "a.wav", "text": "Hi"} for _ in range(50)]
    rows[-1]["Noise Level"] = 3
    save_rows(write_files(tmp_path / "c", {"a.wav": None}) / "manifest.jsonl", rows)
    summary = shardsmith.build(tmp_path / "c", out, plan_only=True, **AUDIO)
    assert summary["unused"] == {"columns": {"count": 1, "examples": ["noise_level"]}}


def test_kept_columns_are_read(tmp_path, out):
    source = common_voice(tmp_path / "hi")
    assert "up_votes" in shardsmith.build(source, out, **AUDIO)["unused"]["columns"]["examples"]
    assert shardsmith.build(source, out, keep_columns=True, **AUDIO)["unused"] == {}


def test_beside_a_list_only_the_folders_that_it_draws_on_count(tmp_path, out):
    files = {"list.csv": "audio,text\nset/clips/1/a.wav,Hi\nset/clips/2/b.wav,Ho\n", "other.csv": "x"}
    files |= dict.fromkeys(["set/clips/1/a.wav", "set/clips/2/b.wav", "set/clips/3/c.wav", "music/d.mp3"])
    unused = shardsmith.build(write_files(tmp_path / "home", files) / "list.csv", out, **AUDIO)["unused"]
    assert unused == {"media": {"count": 1, "examples": ["home/set/clips/3/c.wav"]}}


def test_other_builds_and_links_to_elsewhere_are_not_part_of_the_corpus(tmp_path):
    source = speech_list(tmp_path / "c", {"a.wav": None})
    (source / "music").symlink_to(write_files(tmp_path / "music", {"b.mp3": b"x"}))
    assert [shardsmith.build(source, source / name, **AUDIO)["unused"] for name in "12"] == [{}, {}]


def test_with_a_limit_only_columns_are_reported(tmp_path, out):
    summary = shardsmith.build(write_files(tmp_path / "c", MESSY), out, limit=1, **AUDIO)
    assert summary["unused"] == {"columns": UNUSED["columns"]}


class Labels(shardsmith.Builder):
    def columns(self):
        return Features(image=Image(), text=Value("string"))

    def records(self, split):
        for row in self.rows():
            yield Record("", {"image": self.find_media(row["file"]), "text": row["text"]})

    def rows(self):
        return self.read_table(self.source / "list.csv", ["file"])


class OwnReader(Labels):
    def rows(self):
        return [Row({"file": (self.source / "list.csv").read_text().split()[1][:9], "text": ""}, "")]


def test_a_users_script_is_accounted_for_as_far_as_it_can_be_known(tmp_path, out):
    source = write_tree(
        tmp_path / "c", {**PETS, "list.csv": "file,text,age\ncat/1.jpg,Tom,3\n", "b.csv": "x"}
    )
    media = {"media": {"count": 1, "examples": ["c/dog/2.jpg"]}}
    assert shardsmith.build(source, out, builder=OwnReader, **IN_PROCESS)["unused"] == media
    assert shardsmith.build(source, out, builder=Labels, **IN_PROCESS)["unused"] == media | {
        "annotations": {"count": 1, "examples": ["c/b.csv"]},
        "columns": {"count": 1, "examples": ["age"]},
    }


def test_files_from_outside_the_corpus_are_named(tmp_path, out, caplog):
    private = write_tree(tmp_path / "private", ["a.jpg"])
    (source := tmp_path / "c").mkdir()
    (source / "link.jpg").symlink_to(private / "a.jpg")
    for path in ("../private/a.jpg", str(private / "a.jpg"), "link.jpg"):
        save_rows(source / "chats.jsonl", [chat("<image>Who?", image=path)])
        for roots, is_outside in (([], True), ([private], False)):
            caplog.clear()
            shardsmith.build(source, out, media_root=roots, plan_only=True, **IN_PROCESS)
            assert (f"outside SOURCE and --media-root, such as {private}/a.jpg" in caplog.text) == is_outside


def test_so_is_a_list_that_links_out_of_it(tmp_path, out, caplog):
    private = write_files(tmp_path / "private", {"key.txt": "84-1-0000 SECRET"}) / "key.txt"
    (write_files(tmp_path / "c", {"84-1-0000.flac": None}) / "84-1.trans.txt").symlink_to(private)
    assert shardsmith.build(tmp_path / "c", out, plan_only=True, **AUDIO)["unused"] == {}
    assert f"outside SOURCE and --media-root, such as {private}." in caplog.text


def test_guesses_are_said_and_returned(tmp_path, out, caplog):
    table = "wav,sentence,spk,start_ms,stop_ms\na.wav,Hi,ann,0,200\n"
    source = write_files(tmp_path / "c", {"train.csv": table, "a.wav": None})
    guesses = shardsmith.build(source, out, **AUDIO)["guesses"]
    assert [guess.partition(". ")[0] for guess in guesses] == [
        "The builder is speech_table",
        "c/train.csv: audio from wav, text from sentence, speaker from spk, "
        "start from start_ms, end from stop_ms",
        "The splits go by names: train from c/train.csv.",
        "c/train.csv: the times are start_ms in ms, stop_ms in ms",
    ]
    assert caplog.messages == guesses == shardsmith.info(out)["guesses"]


COCO = json.dumps({"images": [{"id": 1, "file_name": "1.jpg"}], "annotations": []})


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (PETS | {"cat/1.txt": "a cat", "dog/2.txt": "a dog"}, "c/cat/1.txt"),
        (PETS | {"dog/2.jpg.caption": "a dog"}, "c/dog/2.jpg.caption"),
        (PETS | {"cat/1.json": '{"caption": "a cat"}'}, "c/cat/1.json"),
        ({"images/1.jpg": plain(), "captions/1.txt": "a cat"}, "c/captions/1.txt"),
        (
            {"images/my 1.jpg": plain(), "list.csv": "id,caption\nmy 1,a cat\n"},
            "list.csv gives the media captions",
        ),
        (
            {f"{'ab'[n > 39]}/{n}.jpg": plain() for n in range(80)}
            | {f"b/{n}.txt": "x" for n in range(60, 80)},
            "c/b/6",
        ),
        (PETS | {"annotations/captions_train.json": COCO}, "captions_train.json gives the media captions"),
        (PETS | {"notes.tsv": "image\tprompt\ndog/2.jpg\ta dog\n"}, "notes.tsv gives the media captions"),
        ({"images/1.jpg": plain(), "truth.csv": "id,label\n1.jpg,cat\n"}, "truth.csv gives the media labels"),
    ],
)
def test_unread_captions_stop_the_build_until_the_flag_is_given(files, named, tmp_path, out):
    source, classes = write_tree(tmp_path / "c", files), {"builder": "image_folder", **IN_PROCESS}
    for options in ({}, {"dry_run": True}, {"limit": 99}):
        with pytest.raises(ShardsmithError, match=f"{re.escape(named)}.*captioned_images.*--ignore-unread"):
            shardsmith.build(source, out, **options, **classes)
    assert not out.exists()
    assert shardsmith.build(source, out, ignore_unread=True, **classes)["unused"]["annotations"]["count"]


@pytest.mark.parametrize(
    "files",
    [
        {"cat/1.xml": "<box/>", "cat/about.txt": "Cats"},
        {"cat/1.json": '{"camera": "x"}'},
        {"credits.csv": "file,license_text\ncat/1.jpg,CC0\n"},
        {"images.txt": "1 cat/1.jpg\n2 dog/2.jpg\n"},
        {"pets.csv": "path,label\ncat/1.jpg,cat\n"},
        {"captions.csv": "image,caption\nof_another_corpus.jpg,a bus\n"},
    ],
)
def test_other_extra_files_are_normal(files, tmp_path, out):
    summary = shardsmith.build(write_tree(tmp_path / "c", PETS | files), out, plan_only=True, **IN_PROCESS)
    assert summary["listed"] == 2 and summary["unused"]["annotations"]["count"] == len(files)


def test_a_users_script_is_warned_and_not_stopped(tmp_path, out, caplog):
    class Bare(shardsmith.Builder):
        def columns(self):
            return Features(image=Image())

        def records(self, split):
            yield Record("1", {"image": self.find_media("cat/1.jpg")})

    source = write_tree(tmp_path / "c", PETS | {"cat/1.txt": "a cat"})
    assert shardsmith.build(source, out, builder=Bare, **IN_PROCESS)["splits"]["train"]["rows"] == 1
    assert "captions or labels beside them, such as cat/1.txt" in caplog.text


def test_captions_in_split_folders_are_read(tmp_path, out):
    for split in ("train", "test"):
        row = json.dumps({"file_name": "1.jpg", "text": f"for {split}"})
        write_tree(tmp_path / "c" / split, {"1.jpg": plain(), "2.jpg": plain(), "metadata.jsonl": row})
    summary = shardsmith.build(tmp_path / "c", out, **IN_PROCESS)
    assert [shardsmith.read(out, split)[0]["text"] for split in ("train", "test")] == [
        "for train",
        "for test",
    ]
    assert summary["unused"] == {"media": {"count": 2, "examples": ["c/test/2.jpg", "c/train/2.jpg"]}}


@pytest.mark.parametrize(
    ("header", "cells", "named"),
    [
        ("from,to", ["0.1,0.2", "0.2,0.4"], "from, to"),
        ("début,fin", ["100,200", "200,400"], "début, fin"),
        ("t0,end", ["0,0.2", "0.2,0.4"], "t0"),
        ("when", ["00:00.1 --> 00:00.2", "00:00.2 --> 00:00.4"], "when"),
    ],
)
@pytest.mark.parametrize("keep_columns", [False, True])
def test_unread_times_of_a_shared_recording_stop_the_build(header, cells, named, keep_columns, tmp_path, out):
    table = f"audio,text,{header}\na.wav,One,{cells[0]}\na.wav,Two,{cells[1]}\n"
    source = write_files(tmp_path / "c", {"list.csv": table, "a.wav": None})
    with pytest.raises(
        ShardsmithError, match=rf"out of a\.wav .*{named}.*Pass --start-column and --end-column"
    ):
        shardsmith.build(source, out, keep_columns=keep_columns, **AUDIO)


@pytest.mark.parametrize(("column", "second"), [("until", "a"), ("length", "a"), ("len_ms", "b")])
def test_starts_whose_ends_are_unread_stop_the_build(column, second, tmp_path, out):
    files = {"list.csv": f"audio,text,start,{column}\na.wav,One,0,2\n{second}.wav,Two,2,3\n"}
    source = write_files(tmp_path / "c", files | {"a.wav": None, "b.wav": None})
    with pytest.raises(ShardsmithError, match=rf"times: {column}\. Pass --end-column or --duration-column"):
        shardsmith.build(source, out, **AUDIO)


def test_unread_times_of_a_long_recording_stop_the_build(tmp_path, out):
    files = {"list.csv": "audio,text,from,to\na.mp3,One,3,5\n", "a.mp3": bytes(2_000_000)}
    with pytest.raises(ShardsmithError, match="look like times: from, to"):
        shardsmith.build(write_files(tmp_path / "c", files), out, **AUDIO)


@pytest.mark.parametrize(
    "table",
    [
        "audio,text,orig_start,orig_end\na.wav,One,7.5,8\nb.wav,Two,8,8.5\n",
        "audio,text,listener,score\na.wav,One,1,4.5\na.wav,One,2,3.5\n",
        "audio,text,score\na.wav,A bell,0.7\na.wav,A chime,0.9\n",
        "audio,text,annotator,rating\na.wav,A bell,1,4\na.wav,A chime,2,5\n",
        "audio,text,number\na.wav,A bell,1\na.wav,A chime,2\n",
    ],
)
def test_numbers_that_cut_nothing_are_only_reported(table, tmp_path, out):
    source = write_files(tmp_path / "c", {"list.csv": table, "a.wav": None, "b.wav": None})
    assert shardsmith.build(source, out, plan_only=True, **AUDIO)["unused"]["columns"]["count"]


def test_kept_times_that_are_read_stop_nothing(tmp_path, out):
    files = {"list.csv": "audio,text,start,end\na.wav,One,0,0.2\na.wav,One two,0,0.4\n", "a.wav": None}
    shardsmith.build(write_files(tmp_path / "c", files), out, keep_columns=True, **AUDIO)
    assert [row["end"] for row in shardsmith.read(out)] == ["0.2", "0.4"]


def test_the_text_must_be_that_of_the_task(tmp_path, out, tiny):
    def text_of(header, task, **options):
        source = write_files(
            tmp_path / "c", {"list.csv": f"audio,{header}\na.wav,Salut,Hello\n", "a.wav": None}
        )
        shardsmith.build(source, out, model=tiny, language="fr", task=task, **options, **IN_PROCESS)
        return shardsmith.read(out)[0]["text"]

    for header, task, column in [
        ("sentence,translation", "translate", "translation"),
        ("text,en_sentence", "translate", "en_sentence"),
        ("src_text,tgt_text", "transcribe", "src_text"),
    ]:
        with pytest.raises(ShardsmithError, match=f"Pass --text-column {column} to train on it"):
            text_of(header, task)
    assert text_of("sentence,translation", "transcribe") == "Salut"
    assert text_of("sentence,translation", "translate", text_column="translation") == "Hello"
    assert text_of("sentence,translation", "translate", keep_columns=True) == "Hello"
    assert text_of("text,translator", "translate") == "Salut"
    assert text_of("src_text,tgt_text", "translate") == "Hello"


def test_translations_in_another_list_stop_the_task(tmp_path, out, tiny):
    source = common_voice(tmp_path / "fr", locale="fr")
    write_files(source, {"covost_v2.fr_en.tsv": "path\ttranslation\tsplit\ntrain_0.wav\tHello\ttrain\n"})
    with pytest.raises(ShardsmithError, match=r"seem to be in fr/covost_v2\.fr_en\.tsv\. Name it as SOURCE"):
        shardsmith.build(source, out, model=tiny, task="translate", **IN_PROCESS)


@pytest.mark.parametrize("content", ["", "\ufeff \r\n", "[ ]"])
def test_an_empty_file_is_called_so(content, tmp_path, out):
    with pytest.raises(ShardsmithError, match=r"chats\.json is empty, so it has no rows"):
        shardsmith.build(write_files(tmp_path, {"chats.json": content}) / "chats.json", out)


def test_when_no_builder_fits_it_says_what_was_seen_and_what_the_nearest_lacked(tmp_path, out):
    source = write_files(tmp_path / "c", {"a.wav": None, "b.wav": None, "words.json": '{"a": 1}'})
    with pytest.raises(ShardsmithError) as error:
        shardsmith.build(source, out)
    assert "It holds 2 media files: c/a.wav, c/b.wav; 1 annotation file: c/words.json." in str(error.value)
    assert "The nearest is speech_table, which finds audio files, but lacks a table" in str(error.value)
    with pytest.raises(ShardsmithError, match=re.escape("""It starts with '{"a": 1}'""")):
        shardsmith.build(source / "words.json", out)
