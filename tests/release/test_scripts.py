"""Scripts that were written against a release build as they did: our own, copied out, and a user's."""

import json
import runpy
import shutil

import pytest
from click.testing import CliRunner
from datasets import load_dataset
from support.corpora import SPEECH, write_corpus
from support.outputs import IN_PROCESS, published_bytes, rejects
from support.speech import sound_file, write_files
from support.stored import STORED

import shardsmith
from shardsmith.building.settings import RowSettings
from shardsmith.scripts.cli import commands

BUILDERS = [
    name.removeprefix("builders ")
    for name in json.loads((STORED / "releases/2a6ff34/surface.json").read_text())["installed"]
    if name.startswith("builders ")
]
# The options, attributes and methods that are planned, or likely.
LATER = (
    "allow_remote batch_size dedup expand group_by holdout max_tokens model normalize pack process_batch "
    "recipe short_side start start_column stratify timestamps where"
)


@pytest.fixture(scope="module", params=sorted(STORED.glob("releases/*")), ids=lambda path: path.name)
def copies(request, tmp_path_factory):
    shutil.unpack_archive(request.param / "scripts.tar.gz", folder := tmp_path_factory.mktemp("copies"))
    return folder


def shards(out):
    return {name: content for name, content in published_bytes(out).items() if name.startswith("data/")}


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.filterwarnings("ignore:.*rows were rejected")
def test_a_copied_builder_gives_what_the_installed_one_does(copies, name, tmp_path, out, tiny):
    listed = write_corpus(name, source := tmp_path / "corpus")
    options = {"model": tiny} if name in SPEECH else {}
    script = copies / "builders" / f"{name}.py"
    shardsmith.build(source, out, builder=script, num_proc=1, **options)
    shardsmith.build(source, today := tmp_path / "today", **IN_PROCESS, **options)
    assert shards(out) == shards(today) != {} and rejects(out) == rejects(today)
    assert sum(load_dataset(str(script), data_dir=str(source), **options).num_rows.values()) == listed - 1
    classes = runpy.run_path(str(script), run_name="copy").values()
    (builder,) = (
        one for one in classes if getattr(one, "__module__", "") == "copy" and hasattr(one, "detect")
    )
    assert builder.detect(source) > 15


@pytest.mark.parametrize(
    ("processor", "builder"),
    [
        ("audio", "kaldi"),
        ("image", "image_folder"),
        ("qwen_vl", "sharegpt"),
        ("whisper", "common_voice"),
        ("person_crop", "people"),
    ],
)
def test_a_copied_processor_builds(copies, processor, builder, tmp_path, out, tiny):
    listed = write_corpus(builder, source := tmp_path / "corpus")
    options = {"model": tiny} if processor == "whisper" else {}
    summary = shardsmith.build(
        source, out, processor=copies / "processors" / f"{processor}.py", num_proc=1, **options
    )
    assert sum(split["rows"] for split in summary["splits"].values()) == listed - 1


@pytest.mark.torch
def test_the_examples_run(copies, tmp_path, out, capsys):
    source = write_files(
        tmp_path / "recordings", {"prompts.csv": "file,text\na.wav,Hello\n", "a.wav": sound_file()}
    )
    scripts = {"builder": copies / "examples/prompts.py", "processor": copies / "examples/loudness.py"}
    shardsmith.build(source, out, **scripts, lowercase=True, num_proc=1)
    (row,) = shardsmith.read(out)
    assert row["text"] == "hello" and -60 < row["decibels"] < 0
    runpy.run_path(str(copies / "examples/lightning_people.py"))["main"](tmp_path / "people")
    assert "Stopped at step 25, and went on to step 80." in capsys.readouterr().out


def users_scripts(folder, owner, member):
    """A builder and a processor. `owner` has a `member` of each later name, and puts them in the row."""
    bodies = dict.fromkeys(["builder", "processor"], "")
    bodies[owner] = "".join(f"    {member.format(name)}\n" for name in LATER.split())
    seen = f"repr([getattr(self, name) for name in {LATER.split()}])"
    values = {kind: seen if kind == owner else "''" for kind in bodies}
    head = "from datasets import Features, Value\nfrom shardsmith import Builder, Option, Processor, Record\n"
    files = {
        "builder.py": f"""{head}
class Mine(Builder):
{bodies["builder"]}
    def columns(self):
        return Features(text=Value("string"))

    def records(self, split):
        yield Record("a", {{"text": {values["builder"]}}})
""",
        "processor.py": f"""{head}
class Mine(Processor):
{bodies["processor"]}
    def process(self, record):
        return {{"text": record.fields["text"] + {values["processor"]}}}
""",
    }
    return [str(write_files(folder, files) / name) for name in files]


@pytest.fixture
def later_release(monkeypatch):
    """The engine and the base classes gain those of the later names that they lack, and refuse any value."""

    def refuse(value):
        raise ValueError("this is not the script's option")

    owners = [RowSettings, shardsmith.Builder, shardsmith.Processor]
    for number, name in enumerate(LATER.split()):
        if not any(hasattr(owner, name) for owner in owners):
            option, owner = shardsmith.Option(None, "Added later.", parse=refuse), owners[number % 3]
            option.__set_name__(owner, name)
            monkeypatch.setattr(owner, name, option, raising=False)


@pytest.mark.parametrize("owner", ["builder", "processor"])
def test_a_scripts_own_options_win_over_later_ones(later_release, owner, tmp_path, out, caplog):
    builder, processor = users_scripts(tmp_path / "scripts", owner, "{} = Option(False, 'Mine.')")
    given = dict.fromkeys(LATER.split(), True)
    flags = [f"--{name.replace('_', '-')}" for name in given]
    done = CliRunner().invoke(
        commands, ["build", builder, str(out), "--builder", builder, "--processor", processor, *flags]
    )
    assert done.exit_code == 0, done.output
    loaded = load_dataset(builder, data_dir=builder, processor=processor, split="train", **given)
    assert shardsmith.read(out)[0]["text"] == loaded[0]["text"] == repr([True] * len(given))
    assert "--where goes to your script" in caplog.text


@pytest.mark.parametrize("owner", ["builder", "processor"])
@pytest.mark.parametrize("member", ["{} = 7", "def {}(self, own, other): raise AssertionError"])
def test_a_scripts_own_attributes_and_methods_are_left_alone(later_release, owner, member, tmp_path, out):
    builder, processor = users_scripts(tmp_path / "scripts", owner, member)
    shardsmith.build(builder, out, builder=builder, processor=processor, num_proc=1)
    (row,) = shardsmith.read(out)
    assert row["text"].count("bound method") == len(LATER.split()) or row["text"] == repr(
        [7] * len(LATER.split())
    )


@pytest.mark.parametrize(("name", "both"), [("limit", False), ("mine", True)])
def test_a_clash_that_nothing_settles_is_an_error(name, both, tmp_path, out):
    def declaring(base, **members):
        return type("Mine", (base,), {name: shardsmith.Option(1, "Mine."), "__module__": __name__, **members})

    builder = declaring(shardsmith.Builder, columns=lambda self: {}, records=lambda self, split: [])
    with pytest.raises(shardsmith.ShardsmithError, match=f"--{name} is declared twice"):
        shardsmith.build(
            tmp_path, out, builder=builder, processor=declaring(shardsmith.Processor) if both else "none"
        )
