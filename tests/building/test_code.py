"""The fingerprint follows the code that really runs."""

import importlib
import pickle
import sys
import threading

import pytest
from support.notes import build, build_in_process, texts, write_notes
from support.outputs import python
from support.speech import write_files

from shardsmith import ShardsmithError
from shardsmith.building.code import Code

STEP = """
import shardsmith, datasets
{top}
class Mine(shardsmith.Processor):
    def features(self, columns):
        return datasets.Features(text=datasets.Value("string"))

    def process(self, record):
        {inside}
        return dict(text={value})
"""


def step(value, top="", inside=""):
    return STEP.format(value=value, top=top, inside=inside)


@pytest.fixture
def source(tmp_path):
    return write_notes(tmp_path / "notes", 1)


@pytest.fixture
def library(tmp_path, monkeypatch):
    """A folder of the user's own modules on sys.path."""
    (folder := tmp_path / "library").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield folder
    forget()


def forget():
    """As if Python had been started again."""
    for name in [name for name in sys.modules if name.startswith(("own_", "shardsmith.plugin.script_"))]:
        if name.startswith("own_") or name.endswith(".mine"):
            del sys.modules[name]
    importlib.invalidate_caches()


@pytest.mark.parametrize(
    ("script", "helper"),
    [
        (step("helpers.WORD", top="import helpers"), "helpers.py"),
        (step("WORD", inside="from helpers import WORD"), "helpers.py"),
        (step("WORD", top="from .helpers import WORD"), "helpers.py"),
        (step("tools.deep.WORD", top="import tools.deep"), "tools/deep.py"),
        (step("WORD", top="from between import WORD"), "tools/deep.py"),
    ],
)
def test_a_script_imports_its_siblings_and_an_edit_to_one_rebuilds(source, tmp_path, out, script, helper):
    files = {"mine.py": script, "between.py": "from tools.deep import WORD", "unrelated.py": ""}
    folder = write_files(tmp_path / "scripts", files)
    for word, built in [("old", 1), ("old", 0), ("new", 1)]:
        write_files(folder, {helper: f"WORD = {word!r}", "unrelated.py": f"N = {built}"})
        assert build(source, out, processor=folder / "mine.py")["shards_built"] == built
        assert texts(out) == [word]


def test_two_scripts_keep_their_own_siblings_and_what_is_installed_comes_first(source, tmp_path, out):
    for name, value in {"a": "json.dumps(helpers.WORD)", "b": "record.fields['text'] + helpers.WORD"}.items():
        files = {
            "mine.py": step(value, "import helpers, json"),
            "helpers.py": f"WORD = {name!r}",
            "json.py": "?",
        }
        write_files(tmp_path / name, files)
    build(source, out, processor=[tmp_path / "a/mine.py", tmp_path / "b/mine.py"])
    assert texts(out) == ['"a"b']


@pytest.mark.parametrize("as_script", [False, True])
@pytest.mark.parametrize(
    "code",
    [
        step("own_words.word()", top="import own_words"),
        step("WORD", top="from own_words import WORD"),
        step("own_words.word()", inside="import own_words"),
    ],
)
def test_an_edit_to_an_imported_module_rebuilds(source, tmp_path, out, library, code, as_script):
    write_files(
        library, {"own_step.py": code, "own_words.py": "from own_deep import WORD\nword = lambda: WORD"}
    )
    script = write_files(tmp_path / "scripts", {"mine.py": code}) / "mine.py"
    for word, built in [("old", 1), ("old", 0), ("new", 1)]:
        write_files(library, {"own_deep.py": f"WORD = {word!r}"})
        forget()
        processor = script if as_script else importlib.import_module("own_step").Mine
        assert build(source, out, processor=processor)["shards_built"] == built
        assert texts(out) == [word]


@pytest.mark.parametrize("code", [step("'{}'"), step("WORD", top="WORD = '{}'")])
def test_a_file_that_is_edited_after_its_import_does_not_pass_for_the_new_code(source, out, library, code):
    write_files(library, {"own_step.py": code.format("old")})
    stale = importlib.import_module("own_step").Mine
    write_files(library, {"own_step.py": code.format("new")})
    build_in_process(source, out, processor=stale)
    assert texts(out) == ["old"]
    with pytest.raises(ShardsmithError, match=r"own_step\.py was edited after it was imported"):
        build(source, out, processor=stale, plan_only=True)
    forget()
    build_in_process(source, out, processor=importlib.import_module("own_step").Mine)
    assert texts(out) == ["new"]


def test_classes_at_a_prompt_are_told_apart_and_known_again_in_another_process(source, tmp_path, out):
    # As at Python 3.13's prompt, `__main__` has a file that holds none of what is typed.
    launcher = f"__file__ = {__file__!r}; import code; code.interact(local=globals())"
    builder = sys.modules["support.notes"].__file__
    run = (
        f"print('built', shardsmith.build({str(source)!r}, {str(out)!r}, builder={builder!r}, processor=Mine)"
    )
    run += "['shards_built'], shardsmith.read(" + repr(str(out)) + ")[0]['text'])\n"

    def typed(*entries):
        text = "".join(entry.replace("\n\n", "\n") + "\n" + run for entry in entries)
        return [line.partition("built ")[2] for line in python(launcher, input=text).stdout.splitlines()[:-1]]

    last = step("max(WORDS)", top="WORDS = {'a', 'b', 'c'}")
    assert typed(step("'a'"), step("'b'"), last, "WORDS.add('d')\n", last) == [
        "1 a",
        "1 b",
        "1 c",
        "1 d",
        "1 c",
    ]
    assert typed(last) == ["0 c"]


def test_what_a_class_encloses_counts_unless_it_has_no_value():
    def made(value):
        lock = threading.Lock()

        class Enclosing:
            @property
            def held(self):
                return lock, value

        return Code(Enclosing).digest

    assert made({"a": [1.0]}) == made({"a": [1.0]}) != made({"a": [1]})


def digest_with(source):
    exec(
        f"{source}\nclass Step:\n    def run(self, text): return VALUE, text.upper()",
        namespace := {"__name__": "__main__"},
    )
    return Code(namespace["Step"]).digest


@pytest.mark.parametrize(
    "source",
    [
        "import re; VALUE = re.compile('{}')",
        "VALUE = dict({}=1).keys()",
        "VALUE = lambda: 0; VALUE.word = '{}'",
        "from functools import *; VALUE = singledispatch(lambda x: 0); VALUE.register(int, lambda x: '{}')",
        "import functools; VALUE = functools.cache(lambda: '{}')",
        "import dataclasses\n@dataclasses.dataclass\nclass VALUE: word: str = '{}'",
        "import enum; VALUE = set(enum.Enum('E', 'x y z {}', module='x'))",
        "import numpy; VALUE = numpy.array(['{}'])",
        "VALUE = type('Odd', (), dict(__slots__=('func',), __getattr__=lambda s, n: dict()[n], {}=1))()",
    ],
)
def test_any_kind_of_global_counts_by_its_value(source):
    assert (
        digest_with(source.format("a")) == digest_with(source.format("a")) != digest_with(source.format("b"))
    )


def test_a_global_that_only_shares_an_attributes_name_does_not_count():
    assert digest_with("VALUE, upper = 0, 1") == digest_with("VALUE, upper = 0, 2")


class Annotated:
    size: int = 1


def test_pickling_an_instance_does_not_change_an_annotated_class():
    before = Code(Annotated).digest
    pickle.dumps(Annotated())
    assert Code(Annotated).digest == before
