"""`shardsmith show`, and `report --json`."""

import json
import shutil

import pytest
from datasets import Features, List, Value
from support import notes
from support.conversations import chat, picture, save_rows
from support.images import noise, saved, write_tree
from support.outputs import IN_PROCESS, cli_in_process
from support.speech import common_voice
from support.stored import STORED

import shardsmith
from shardsmith import Builder, Filtered, Processor, Record, Reject
from shardsmith.storage import models


def shown(*arguments):
    return json.loads(cli_in_process("show", *arguments, "--json").stdout)


def outcomes(*arguments):
    return [(entry["split"], entry["key"], entry["outcome"]) for entry in shown(*arguments)]


def refusal(*arguments, status=1):
    return cli_in_process("show", *arguments, status=status).stderr


def as_pushed(out, copy):
    """A copy with only what a push keeps."""
    state = shutil.copytree(out, copy) / ".shardsmith"
    manifest = json.loads((state / "manifest.json").read_text())
    for receipt in (one for receipts in manifest["splits"].values() for one in receipts):
        for role in ("rejects", "filtered", "statistics"):
            receipt["files"].pop(role, None)
    (state / "manifest.json").write_text(json.dumps(manifest))
    (state / "recipe.json").unlink()
    return copy


class Words(Builder):
    def columns(self):
        return Features(text=Value("string"))

    def splits(self):
        return ["train", "test"]

    def records(self, split):
        if split == "test":
            yield Record("a.b", {"text": "tested"})
            return
        for name, text in [("a.b", "one bad two"), ("a.b", "again"), ("a", "\x1b[2Jx\ny"), ("ab", "short")]:
            yield Record(name, {"text": text}, f"words.txt: {name}")
        yield Reject("torn", "its line is torn", key="c d", source="words.txt line 9")


class EachWord(Processor):
    def expand(self, record):
        for word in record.fields["text"].split(" "):
            dropped = {
                "bad": Reject("bad_word", "it is bad"),
                "short": Filtered("short", "under \x07 letters"),
            }
            yield dropped.get(word, {"text": word})


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    out = tmp_path_factory.mktemp("words") / "out"
    shardsmith.build(__file__, out, builder=Words, processor=EachWord, **IN_PROCESS)
    return out


def test_the_first_rows_of_each_split(words):
    assert [key for _, key, _ in outcomes(words)] == ["a%2Eb+0", "a%2Eb+2", "a%2Eb~2+0", "a%2Eb+0"]
    assert cli_in_process("show", words, "--split", "test").stdout == "test  a%2Eb+0\n  text  tested\n"
    assert len(shown(words, "-n", 1)) == 2
    assert "Did you mean test?" in refusal(words, "--split", "tst", status=2)


@pytest.mark.parametrize("name", ["a.b", "a%2Eb"])
def test_a_name_finds_its_repeats_and_pieces_in_every_split(words, name):
    assert outcomes(words, name) == [
        ("train", "a%2Eb+0", "written"),
        ("train", "a%2Eb+2", "written"),
        ("train", "a%2Eb~2+0", "written"),
        ("test", "a%2Eb+0", "written"),
        ("train", "a%2Eb+1", "rejected"),
    ]
    assert outcomes(words, f"{name}+1") == [("train", "a%2Eb+1", "rejected")]
    assert outcomes(words, name, "--split", "test") == [("test", "a%2Eb+0", "written")]


@pytest.mark.parametrize("name", ["c d", "c%20d", "words.txt line 9"])
def test_a_row_that_the_builder_rejected(words, name):
    lines = ["train  c d", "  rejected  torn", "  detail    its line is torn", "  source    words.txt line 9"]
    assert cli_in_process("show", words, name).stdout.splitlines() == lines


def test_an_unknown_key_gets_a_hint(words):
    assert (
        "has no row clips/AB.wav" in (message := refusal(words, "clips/AB.wav")) and "mean ab+0?" in message
    )
    assert "Its keys look like a%2Eb+0." in refusal(words, "zzz")
    assert "has no row" in refusal(words, "")


def test_rows_left_out_by_reason(words):
    assert outcomes(words, "--reason", "short") == [("train", "ab+0", "filtered")]
    assert (
        len(shown(words, "--reason", "all")) == 3 and shown(words, "--reason", "all", "--split", "test") == []
    )
    assert "Its reasons are: " in refusal(words, "--reason", "leak")
    assert f"See shardsmith show {words} --reason short" in cli_in_process("info", words).stdout
    page = cli_in_process("report", words, "-o", words.parent / "page.html").stdout.strip()
    assert '<bdi class="key">ab+0</bdi>' in (words.parent / page).read_text()


def test_text_stays_text(words):
    assert cli_in_process("show", words, "a").stdout == "train  a+0\n  text  \\x1b[2Jx\\ny\n"
    assert "under \\x07 letters" in cli_in_process("show", words, "--reason", "short").stdout
    assert shown(words, "a")[0]["values"] == {"text": "\x1b[2Jx\ny"}


def test_a_pushed_copy_says_what_it_lacks(words, tmp_path):
    copy = as_pushed(words, tmp_path / "copy")
    assert "no list of the 3 rows left out" in refusal(copy, "c d")
    assert "only the counts" in refusal(copy, "--reason", "short")
    figures = json.loads(cli_in_process("report", copy, "--json").stdout)
    assert figures["duplicates"] is figures["leaks"] is figures["removed"] is None


def test_a_cut_list_is_no_shorter_answer(words, out):
    (path,) = (shutil.copytree(words, out) / ".shardsmith/filtered").iterdir()
    path.write_text("")
    assert "Run the build again" in refusal(out, "--reason", "short")


@pytest.mark.parametrize("name", [path.name for path in (STORED / "1").iterdir() if path.is_dir()])
def test_every_format_of_the_first_release(name):
    first, *_ = shown(out := STORED / "1" / name)
    assert shown(out, first["key"])[0] == first
    assert len(cli_in_process("show", out).stdout) < 4000


def test_media_are_described_and_classes_named(tmp_path, out):
    write_tree(tmp_path / "pets", {"cat/1.png": saved(noise()), "dog/1.png": saved(noise(seed=1))})
    shardsmith.build(tmp_path / "pets", out, shuffle="none", **IN_PROCESS)
    values = shown(out)[1]["values"]
    assert values["label"] == "dog" and values["image"].startswith("<image, PNG, 64 x 48, RGB, ")


def test_labels_are_decoded_and_no_model_is_guessed(tmp_path, out, tiny, monkeypatch, caplog):
    model = shutil.copytree(tiny, tmp_path / "mine", ignore=shutil.ignore_patterns("*.safetensors"))
    shardsmith.build(common_voice(tmp_path / "hi", 1, 1, 1), out, model=model, keep_audio=True, **IN_PROCESS)
    monkeypatch.setattr(models, "hf_hub_download", lambda *_, **__: pytest.fail("The Hub was asked."))
    row = shown(out)[0]
    prefix = "<|startoftranscript|><|hi|><|transcribe|><|notimestamps|>"
    assert row["decoded"] == {"labels": f"{prefix}{row['values']['text']}<|endoftext|>"}
    assert row["values"]["input_features"] == "<float32 array, 80 x 3000>"
    assert " kHz, 1 channel, " in row["values"]["audio"]

    copy, moved = as_pushed(out, tmp_path / "copy"), model.rename(tmp_path / "moved")
    for dataset, notice in [(out, f"{model} is gone. Pass --model"), (copy, "only as mine, which may be")]:
        assert shown(dataset)[0]["decoded"] == {} and notice in caplog.text
    assert shown(copy, "--model", moved)[0] == row


class Masked(Processor):
    def features(self, columns):
        return Features(labels=List(Value("int32")))

    def process(self, record):
        return {"labels": [-100, -100, 2425, 50257, 999_999, -100]}


def test_masked_and_unknown_ids(source, out, tiny, caplog):
    notes.build_in_process(source, out, processor=Masked, limit=1)
    assert "[-100, -100, 2425, " in cli_in_process("show", out).stdout and "Pass --model" in caplog.text
    text = "6 tokens: [2 masked] Hello<|endoftext|>[id 999999][1 masked]"
    assert text in cli_in_process("show", out, "--model", tiny).stdout


def test_the_report_as_json_has_every_group_and_row(tmp_path, out):
    texts = [f"note {number}" for number in range(120)]
    source = notes.write_notes(tmp_path / "notes", [*texts, *texts, *["often"] * 9])
    notes.build_in_process(notes.write_notes(source, ["own", "note 3"], "test"), out, shard_samples=100)
    figures = json.loads(cli_in_process("report", out, "--json").stdout)
    assert figures["splits"] == shardsmith.info(out)["splits"] and not (out / "report.html").exists()
    assert figures["measures"]["characters"]["test"]["mean"] == 4.5
    assert figures["findings"]["copy"] == {"groups": 121, "rows": 250}

    def keys(group):
        assert group["size"] == len(group["rows"])
        return " ".join(f"{row['split']}/{row['key']}" for row in group["rows"])

    leaking = "test/0001 train/0003 train/0123"
    pairs = [f"train/{at:04d} train/{at + 120:04d}" for at in range(120) if at != 3]
    often = " ".join(f"train/{at:04d}" for at in range(240, 249))
    assert list(map(keys, figures["duplicates"])) == [often, leaking, *pairs]
    assert [(group["kind"], keys(group)) for group in figures["leaks"]] == [("media_file", leaking)]
    assert figures["removed"] == []


def test_conversations_have_a_line_for_each_turn(tmp_path, out):
    (tmp_path / "a.png").write_bytes(picture())
    save_rows(tmp_path / "chat.json", [chat("<image>" + "long " * 200, images=["a.png"], id="first")])
    shardsmith.build(tmp_path / "chat.json", out, **IN_PROCESS)
    text = cli_in_process("show", out).stdout
    assert "user: <image>long" in text and "characters)\n" in text and "<image, PNG" in text
    assert "characters)" not in cli_in_process("show", out, "first").stdout
