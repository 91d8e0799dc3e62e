"""`info --recipe` prints what `build --recipe` takes."""

import json
import re
import shutil

import pytest
import yaml
from datasets import Value, load_dataset
from support import notes
from support.corpora import write_corpus
from support.images import noise, saved, write_tree
from support.outputs import IN_PROCESS, cli_in_process, published_bytes
from support.speech import common_voice, write_files
from support.stored import STORED

import shardsmith
from shardsmith import UsageError
from shardsmith.building.recipe_files import read_recipe, recipe_yaml

QUICK = ["--num-proc", 1, "--sample-timeout", "none"]
SCRIPT = """
import re
from shardsmith import Option, Processor

class Mine(Processor):
    pattern = Option(None, "Removed.", parse=re.compile)
    twice = Option(0, "Doubled.", parse=lambda value: 2 * int(value))
    recipe = Option("plain", "Its own.")
    loud = Option(False, "A switch.")
    api_key = Option(None, "A secret.")

    def process(self, record):
        text = f"{self.pattern} {self.twice} {self.recipe} {self.loud}"
        return {**record.fields, "text": text}
"""


def saved_recipe(out):
    (path := out.with_suffix(".yaml")).write_text(cli_in_process("info", out, "--recipe").stdout, "utf-8")
    return path


def assert_repeats(source, out):
    shardsmith.build(source, again := out.with_suffix(".again"), recipe=saved_recipe(out), num_proc=1)
    assert published_bytes(again) == published_bytes(out)
    assert saved_recipe(again).read_text() == saved_recipe(out).read_text()


@pytest.fixture
def pets(tmp_path):
    names = [f"{kind}/{number}.png" for kind in ("cat", "dog") for number in range(4)]
    return write_tree(tmp_path / "pets", {name: saved(noise(seed=at)) for at, name in enumerate(names)})


@pytest.fixture
def script(tmp_path):
    return write_files(tmp_path, {"mine.py": SCRIPT}) / "mine.py"


def test_local_paths_hold_in_another_folder_and_are_not_published(tmp_path, out, tiny, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, _ = common_voice(tmp_path / "hi"), (tmp_path / "model").symlink_to(tiny)
    (source / "clips").rename("sounds")
    flags = "--processor audio --processor whisper --model model --media-root sounds --keep-columns --limit 3"
    more = "--format arrow --shard-samples 2 --split train --shuffle 5 --max-audio-seconds 9 --language no"
    cli_in_process("build", source, out, *flags.split(), *more.split(), *QUICK)
    monkeypatch.chdir(source)
    assert_repeats(source, out)
    recipe = yaml.safe_load(saved_recipe(out).read_text())
    assert recipe["model"] == str(tmp_path / "model") and recipe["processor"] == ["audio", "whisper"]
    assert recipe["language"] == "no" and "num_proc" not in recipe
    published = [(out / ".shardsmith/manifest.json").read_bytes(), *published_bytes(out).values()]
    assert not any(str(tmp_path).encode() in content for content in published)


def test_an_option_with_a_path_inside(tmp_path, out, monkeypatch):
    write_corpus("video_features", source := tmp_path / "corpus")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "some.lst").write_text(min(source.rglob("*.npy"), key=lambda one: -one.stat().st_size).stem)
    shardsmith.build(source, out, ids="train=some.lst", **IN_PROCESS)
    monkeypatch.chdir(source)
    assert_repeats(source, out)


def test_a_corpus_that_detection_found_in_an_archive(pets, out):
    source = shutil.make_archive(pets, "zip", pets)
    shardsmith.build(source, out, format="petastorm", **IN_PROCESS)
    assert_repeats(source, out)


def test_curation_is_part_of_it(pets, out):
    options = {
        "where": ["width > 1", "height > 1"],
        "holdout": "test=2",
        "stratify": "label",
        "dedup": "near",
    }
    shutil.copy(pets / "cat/0.png", pets / "cat/9.png")
    shardsmith.build(pets, out, **options, drop_leaks=True, **IN_PROCESS)
    assert_repeats(pets, out)
    (removed,) = json.loads(cli_in_process("report", out, "--json").stdout)["removed"]
    assert {removed["key"], removed["repeats"]["key"]} == {"cat_0", "cat_9"}
    assert re.search(
        f"repeats +\\w+ {removed['repeats']['key']}", cli_in_process("show", out, removed["key"]).stdout
    )


def test_a_scripts_options_come_back_and_flags_override_them(source, out, script, tmp_path):
    own = {"pattern": "a+", "twice": 3, "recipe": "soup", "loud": True}
    notes.build_in_process(source, out, processor=[notes.__file__, script], width=2, limit=2, **own)
    assert_repeats(source, out)
    flags = ["--recipe", saved_recipe(out), "--twice", 5, "--no-loud", "--limit", 1]
    cli_in_process("build", source, other := tmp_path / "other", *flags, *QUICK)
    assert notes.texts(other) == ["re.compile('a+') 10 soup False"]


def test_a_script_that_the_builder_chooses_keeps_its_option(source, out, script):
    class Choosing(notes.Notes):
        def choose_processor(self):
            return str(script)

        def columns(self):
            return {"text": Value("string")}

        def records(self, split):
            yield shardsmith.Record("a", {"text": ""})

    shardsmith.build(source, out, builder=Choosing, recipe="soup", **IN_PROCESS)
    assert notes.texts(out) == ["None 0 soup False"]


def test_a_flag_replaces_a_processor_or_a_shard_size(pets, out, tmp_path, caplog):
    shardsmith.build(pets, out, max_side=16, shard_size="1MB", **IN_PROCESS)
    given = {"recipe": saved_recipe(out), "processor": "none", "shard_samples": 4}
    assert shardsmith.build(pets, tmp_path / "other", **given)["splits"]["train"]["shards"] == 2
    assert "another builder or processor: max_side" in caplog.text


def test_secrets_and_classes_must_be_given_again(source, out, script, tmp_path):
    given = {"processor": [notes.Grid, script], "api_key": "hunter2"}
    notes.build_in_process(source, out, **given, limit=1, storage_options={"secret": "hunter3"})
    assert "hunter" not in saved_recipe(out).read_text() + (out / ".shardsmith/recipe.json").read_text()
    assert "not known" in cli_in_process("info", out, "--recipe").stderr
    with pytest.raises(UsageError, match=r"has \?\?\? for processor, api_key"):
        shardsmith.build(source, tmp_path / "other", recipe=saved_recipe(out))


def test_it_survives_a_plan_and_follows_a_rebuild(source, out):
    notes.build_in_process(source, out, limit=2)
    notes.build_in_process(source, out, limit=3, plan_only=True)
    assert "limit: 2" in saved_recipe(out).read_text()
    earlier = (out / ".shardsmith/recipe.json").read_bytes()
    cli_in_process("work", out, "--part", "0/1", "--num-proc", 1)
    cli_in_process("publish", out)
    assert_repeats(source, out)
    # As an earlier release would leave it.
    (out / ".shardsmith/recipe.json").write_bytes(earlier)
    assert "limit: 3" in (text := saved_recipe(out).read_text()) and "builder: ???" in text


def test_the_manifest_alone_gives_what_is_known(pets, out, tmp_path):
    shardsmith.build(pets, out, max_side=16, limit=5, shuffle=None, **IN_PROCESS)
    (out / ".shardsmith/recipe.json").unlink()
    assert "Not known" in saved_recipe(out).read_text()
    shardsmith.build(pets, again := tmp_path / "again", recipe=saved_recipe(out), **IN_PROCESS)
    assert published_bytes(again) == published_bytes(out)


@pytest.mark.parametrize("name", [path.name for path in (STORED / "1").iterdir() if path.is_dir()])
def test_the_first_releases_datasets_name_no_model_by_a_guess(name):
    recipe = yaml.safe_load(cli_in_process("info", STORED / "1" / name, "--recipe").stdout)
    assert recipe["format"] == shardsmith.info(STORED / "1" / name)["format"]
    assert all(recipe[one] == "???" or "/" in recipe[one] for one in {"model", "tokenizer"} & recipe.keys())


def test_load_dataset_takes_the_rows_options(pets, out):
    shardsmith.build(pets, out, max_side=16, limit=5, format="arrow", shard_samples=2, **IN_PROCESS)
    rows = load_dataset("shardsmith:image_folder", data_dir=str(pets), recipe=saved_recipe(out), limit=4)
    assert list(rows["train"]["key"]) == [row["key"] for row in shardsmith.read(out)[:4]]
    assert rows["train"][0]["image"].width == 16


TYPED = "language: no\nmax_side: 16\nsplit: [007, 1.10]\nwhere: text = 'é😀'\n"
MEANT = {"language": "no", "max_side": 16, "split": ["007", "1.10"], "where": "text = 'é😀'"}


@pytest.mark.parametrize(
    "content",
    [
        TYPED.encode(),
        TYPED.replace("\n", "\r\n").encode("utf-8-sig"),
        TYPED.encode("utf-16"),
        TYPED.replace("max_side", "--max-side").encode(),
        json.dumps(MEANT, indent="\t").encode("utf-16-be"),
        recipe_yaml(MEANT, {"where": "A\nremark"}, ["A heading"]).encode(),
    ],
)
def test_a_file_as_it_was_saved_or_typed(tmp_path, content):
    (path := tmp_path / "recipe").write_bytes(content)
    assert read_recipe(path) == MEANT


def test_any_text_comes_back_and_none_reaches_the_terminal(tmp_path):
    options = {"texts": ["\x1b[2J", "a\u202eb", "two\n\nlines ", "\udc80", "null", "true", "5", "", "a: #b"]}
    (path := tmp_path / "recipe").write_text(text := recipe_yaml(options, {}, []))
    assert read_recipe(path) == options and text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"max_side: 1\nmax-side: 2", "has max-side twice"),
        (b'{"limit": 1, "limit": 2}', "has limit twice"),
        (b"max_sid: 1", "has max_sid, which is no option. Did you mean max_side?"),
        (b"push_to_hub: a/b", "cannot hold push_to_hub"),
        (b"storage_options: {}", "cannot hold storage_options"),
        (b"limit: 1\n\tformat: arrow", "not valid YAML (line 2: "),
        (b"limit=1", "names no options"),
        ("limit:\xa01".encode(), "no-break spaces"),
        (b"", "names no options"),
        (b"encoding: \xe9", "is not UTF-8"),
        (b"format: [arrow]", "takes one value"),
        (b"ignore_unread: maybe", "--ignore-unread cannot be 'maybe'"),
        (b"fps: 1", "belongs to the processor qwen_vl"),
    ],
)
def test_a_bad_file_gets_its_cause(pets, out, tmp_path, content, message):
    (path := tmp_path / "recipe").write_bytes(content)
    with pytest.raises(UsageError, match=re.escape(message)):
        shardsmith.build(pets, out, recipe=path)
    assert not out.exists()
