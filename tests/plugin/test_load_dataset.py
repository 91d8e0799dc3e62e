import inspect
import json
import logging
import re
import shutil
from pathlib import Path

import datasets
import PIL.Image
import pytest
from datasets import load_dataset
from support import notes
from support.notes import write_notes
from support.outputs import ROOT, assert_same_rows, python
from support.speech import common_voice, write_list

import shardsmith
from shardsmith import ShardsmithError

pytestmark = pytest.mark.torch

PLAIN_SCRIPT = """
import datasets
from .words import SUFFIX

class Config(datasets.BuilderConfig):
    def __init__(self, upper=False, **kwargs):
        super().__init__(version=datasets.Version("1.0.0"), **kwargs)
        self.upper = upper

class Plain(datasets.GeneratorBasedBuilder):
    BUILDER_CONFIGS = [Config(name="small"), Config(name="big", upper=True)]

    def _info(self):
        words = datasets.Sequence(datasets.Value("string"))
        spans = datasets.Sequence({"start": datasets.Value("int32")})
        return datasets.DatasetInfo(features=datasets.Features({"words": words, "spans": spans}))

    def _split_generators(self, dl_manager):
        files = [dl_manager.download("first" + ".txt"), dl_manager.manual_dir + "/second.txt"]
        return [datasets.SplitGenerator(name=datasets.Split.TRAIN, gen_kwargs={"files": files})]

    def _generate_examples(self, files):
        for path in files:
            with open(path, encoding="utf-8") as file:
                text = file.read() + SUFFIX
            words = (text.upper() if self.config.upper else text).split()
            yield str(path), {"words": words, "spans": [{"start": 1}, {"start": 2}]}
"""


@pytest.fixture
def release(tmp_path):
    common_voice(tmp_path / "cv/hi")
    common_voice(tmp_path / "cv/ar", train=1, locale="ar")
    return str(tmp_path / "cv")


@pytest.fixture
def plain(tmp_path):
    folder = tmp_path / "my-words"
    folder.mkdir()
    (folder / "my-words.py").write_text(PLAIN_SCRIPT)
    (folder / "words.py").write_text('SUFFIX = " x"')
    (folder / "first.txt").write_text("a b")
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/second.txt").write_text("c")
    return folder


def test_canary_the_private_function_that_we_wrap_is_still_the_way_in():
    factory = datasets.load.dataset_module_factory
    assert factory.takes_builder_scripts and datasets.inspect.dataset_module_factory is factory
    assert {"path", "data_dir", "cache_dir"} <= inspect.signature(factory.__wrapped__).parameters.keys()
    with pytest.raises(RuntimeError, match="no longer supported"):
        factory.__wrapped__(notes.__file__)


@pytest.mark.parametrize("options", [{}, {"num_proc": 2}, {"streaming": True}])
def test_rows_equal_the_command_lines(release, tiny, out, options):
    shardsmith.build(release, out, locale="hi", model=tiny, shuffle=3, keep_columns=True, num_proc=1)
    options |= {"model": tiny, "shuffle": 3, "keep_columns": True, "split": "train+validation"}
    loaded = load_dataset("shardsmith:common_voice", "hi", data_dir=release, **options)
    built = load_dataset(str(out), split="train+validation")
    assert loaded.features == built.features and len(built) == 6
    assert_same_rows(loaded.with_format("numpy"), built.with_format("numpy"))


def test_a_script_by_path_without_py_or_by_folder(release, tmp_path, monkeypatch):
    (tmp_path / "common_voice").mkdir()
    shutil.copy(ROOT / "builders/common_voice.py", tmp_path / "common_voice")
    monkeypatch.chdir(ROOT)
    for path in ("builders/common_voice", "builders/common_voice.py", str(tmp_path / "common_voice")):
        assert len(load_dataset(path, "ar", data_dir=release, processor="none", split="train")) == 1


def test_the_result_is_an_ordinary_dataset(tmp_path):
    source = str(write_notes(tmp_path / "notes", 5))
    loaded = load_dataset(notes.__file__, data_dir=source, split="train", width=2)
    loaded.map(lambda row: {"length": len(row["text"])}, num_proc=2).save_to_disk(tmp_path / "saved")
    assert datasets.load_from_disk(tmp_path / "saved")[4]["length"] == 6
    assert (
        load_dataset(notes.__file__, data_dir=source, split="train", width=2).cache_files
        == loaded.cache_files
    )
    assert datasets.get_dataset_split_names(notes.__file__, data_dir=source) == ["train"]


def test_edits_and_equal_relative_paths_do_not_get_a_stale_cache(tmp_path, monkeypatch):
    script = Path(shutil.copy(notes.__file__, tmp_path / "mine.py"))

    def first():
        return load_dataset(str(script), data_dir="notes", split="train")[0]["text"]

    for place in ("a", "b"):
        monkeypatch.chdir(write_notes(tmp_path / place / "notes", [place]).parent)
        assert first() == place
    Path("notes/train/0000.txt").write_text("edited")
    assert first() == "edited"
    script.write_text(script.read_text().replace('{"text": text,', '{"text": text.upper(),'))
    assert first() == "EDITED"


@pytest.mark.parametrize("options", [{}, {"num_proc": 2}, {"streaming": True}])
def test_rejects_are_counted_in_a_warning_on_every_load(tmp_path, options):
    source = write_notes(write_notes(tmp_path / "notes", ["bad", "a", "b", "bad"]), ["bad"], "test")
    for _ in range(2):
        with pytest.warns(UserWarning, match="rejected") as caught:
            loaded = load_dataset(notes.__file__, data_dir=str(source), **options)
            assert [row["text"] for rows in loaded.values() for row in rows] == ["a", "b"]
        message = [str(warning.message) for warning in caught if "rejected" in str(warning.message)][-1]
        listed = Path(re.search(r"3 of 5 rows .* listed in (\S+)\. ", message)[1]).read_text().splitlines()
        assert [json.loads(line)["key"] for line in listed] == ["0000", "0000", "0003"]


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["bad"] * 11 + ["a"], {"num_proc": 2}, "--max-rejects"),
        (["bad"] * 11 + ["a"], {"streaming": True}, "--max-rejects"),
        (["bad"], {}, "No row survived"),
        (["a", "bad"], {"on_error": "fail", "num_proc": 2}, r"0001\.txt: the note is bad"),
        (["a"], {"widht": 3}, "Did you mean --width"),
    ],
)
@pytest.mark.filterwarnings("ignore:So far")
def test_failures_keep_their_message(tmp_path, texts, options, message):
    source = str(write_notes(tmp_path / "notes", texts))
    with pytest.raises(ShardsmithError, match=message):
        list(load_dataset(notes.__file__, data_dir=source, split="train", **options))


@pytest.mark.parametrize("streaming", [False, True])
def test_validated_is_there_when_asked_for(release, tiny, streaming):
    write_list(Path(release, "hi"), "validated.tsv", ["a"] * 3)
    options = {"data_dir": release, "model": tiny, "streaming": streaming}
    assert list(load_dataset("shardsmith:common_voice", "hi", **options)) == ["train", "validation", "test"]
    assert len(list(load_dataset("shardsmith:common_voice", "hi", split="validated+test", **options))) == 5
    assert list(load_dataset("shardsmith:common_voice", "hi", splits=["test"], **options)) == ["test"]


def test_a_datasets_2_script_with_task_templates(tmp_path):
    (script := tmp_path / "squares.py").write_text("""
import datasets
from datasets.tasks import Summarization
from datasets.tasks.language_modeling import LanguageModeling
from datasets.utils.download_manager import DownloadManager

class Squares(datasets.GeneratorBasedBuilder):
    def _info(self):
        tasks = [Summarization("n"), LanguageModeling(text_column="n"), datasets.AudioClassification()]
        tasks.append(datasets.tasks.QuestionAnsweringExtractive(question_column="n"))
        return datasets.DatasetInfo("Squares", task_templates=tasks)

    def _split_generators(self, dl_manager: DownloadManager):
        return [datasets.SplitGenerator("train")]

    def _generate_examples(self):
        yield from ((n, {"n": n * n}) for n in range(3))
""")
    for streaming in (False, True):
        rows = load_dataset(str(script), split="train", streaming=streaming)
        assert ([row["n"] for row in rows], rows.info.description) == ([0, 1, 4], "Squares")


def test_a_plain_datasets_3_script(plain, caplog):
    def words(name="small", **options):
        loaded = load_dataset(str(plain), name, data_dir=str(plain.parent / "raw"), split="train", **options)
        assert next(iter(loaded))["spans"] == {"start": [1, 2]}
        return "".join(word for row in loaded for word in row["words"])

    logging.getLogger("datasets").addHandler(caplog.handler)
    try:
        assert words(trust_remote_code=True) == words(streaming=True) == "abxcx"
        assert "trust_remote_code" not in caplog.text
        load_dataset("text", data_files=str(plain / "first.txt"), trust_remote_code=True)
        assert "trust_remote_code" in caplog.text
    finally:
        logging.getLogger("datasets").removeHandler(caplog.handler)
    assert words("big", num_proc=2) == "ABXCX"
    assert datasets.load_dataset_builder(str(plain), "big", trust_remote_code=True).config.upper
    assert datasets.get_dataset_config_names(str(plain)) == ["small", "big"]
    for path, text, expected in [
        (plain / "first.txt", "q", "qxcx"),
        (plain.parent / "raw/second.txt", "r", "qxrx"),
        (plain / "words.py", 'SUFFIX = " y"', "qyry"),
    ]:
        path.write_text(text)
        assert words() == expected


def test_spawned_workers_import_local_scripts_when_shardsmith_is_imported_last(plain, tmp_path):
    code = """
import sys, multiprocess
from datasets import load_dataset
import shardsmith
multiprocess.set_start_method("spawn", force=True)
print(len(load_dataset(sys.argv[1], "small", data_dir=sys.argv[2], split="train", num_proc=2)))
print(len(load_dataset(sys.argv[3], data_dir=sys.argv[4], split="train", num_proc=2)))
"""
    done = python(code, plain, tmp_path / "raw", notes.__file__, write_notes(tmp_path / "notes", 5))
    assert done.stdout.split() == ["2", "5"]


def test_other_calls_are_left_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    Path("rows").mkdir()
    Path("rows/train.jsonl").write_text('{"a": 1}\n')
    for name in ("json", "rows"):
        Path(f"{name}.py").write_text("import datasets\nclass A(datasets.GeneratorBasedBuilder): 1 / 0")
    Path("mnist.py").write_text("1 / 0")
    assert load_dataset("json", data_files="rows/train.jsonl")["train"][0] == load_dataset("rows")["train"][0]
    with pytest.raises(ConnectionError, match="mnist"):
        load_dataset("mnist")
    with pytest.raises(RuntimeError, match="no longer supported"):
        load_dataset("absent.py")


def test_shuffle_none_means_what_it_does_in_a_build(tmp_path):
    (tmp_path / "pets/cat").mkdir(parents=True)
    for number in range(8):
        PIL.Image.new("RGB", (4, 4)).save(tmp_path / f"pets/cat/{number}.png")
    rows = load_dataset("shardsmith:image_folder", data_dir=tmp_path / "pets", shuffle=None, split="train")
    assert rows["key"] == [f"cat_{number}" for number in range(8)]
