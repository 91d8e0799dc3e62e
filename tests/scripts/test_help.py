"""Finding one's way: help, `list`, and what a wrong flag is told."""

import json
import re
import shlex

import pytest
from click.testing import CliRunner
from support.outputs import ROOT, python
from support.speech import common_voice

import shardsmith
from shardsmith.building import registry
from shardsmith.building.settings import BuildSettings
from shardsmith.formats import FORMATS
from shardsmith.limits import Limits
from shardsmith.options import declared, flag
from shardsmith.scripts.cli import commands


def said(*arguments, status=0):
    result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def sections(*arguments):
    """The flags under each title of the help."""
    parts = re.split(r"^(\S.*):$", said("build", *arguments, "--help"), flags=re.MULTILINE)
    return {
        title: re.findall(r"^  (?:-h, )?(--[\w-]+)", text, re.MULTILINE)
        for title, text in zip(parts[1::2], parts[2::2], strict=True)
    }


def test_every_option_is_under_its_owner():
    found = sections()
    for kind in ("builder", "processor"):
        for name, point in registry.installed(f"{kind}s").items():
            own = declared(point.load()).keys() - declared(shardsmith.Builder).keys()
            assert set(found.pop(f"{kind.capitalize()} {name}")) == set(map(flag, own))
    engine = [*declared(BuildSettings), *declared(shardsmith.Builder), "json", "help"]
    assert sorted(name for names in found.values() for name in names) == sorted(map(flag, engine))
    assert set(map(flag, declared(Limits))) <= set(found["Limits on one row"])
    assert found["Other options"] == ["--json", "--help"], (
        "Give the new option a topic in scripts/catalog.py."
    )


def test_help_narrows_to_what_is_named():
    assert list(sections("--builder", "sharegpt")) == ["Builder sharegpt", "Processor qwen_vl"]
    scripts = ["--builder", ROOT / "examples/prompts.py", f"--processor={ROOT / 'examples/loudness.py'}"]
    assert sections(*scripts) == {
        "Builder prompts": ["--lowercase"],
        "Processor loudness": ["--min-decibels"],
    }


def test_the_examples_in_help_use_real_flags():
    lines = re.findall(r"^ +shardsmith build (.*)", said("--help") + said("build", "--help"), re.MULTILINE)
    assert len(lines) > 5
    for line in lines:
        assert "Usage" in said("build", *shlex.split(line), "--help")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--mel-storge compact", "Did you mean --mel-storage, an option of the processor whisper?"),
        ("--num_proc 2", "Did you mean --num-proc?"),
        ("--over", "Did you mean --overwrite?"),
        ("--zzz", "There is no option --zzz.\n"),
        ("--format parqet", "Did you mean parquet?"),
        ("--builder comon_voice", "Did you mean common_voice?"),
        ("--processor wisper", "Did you mean whisper?"),
        ("--fps 1", "It belongs to the processor qwen_vl"),
        ("--builder common_voice --features-dir x", "It belongs to the builder video_features"),
        ("--processor none --mel-storage compact", "or pass --processor whisper"),
    ],
)
def test_a_wrong_flag_gets_a_suggestion_and_writes_nothing(tmp_path, out, flags, message):
    assert message in said("build", common_voice(tmp_path / "hi"), out, *flags.split(), status=2)
    assert not out.exists()


def test_list_describes_all_that_is_installed():
    found, text = json.loads(said("list", "--json")), said("list")
    assert list(found["builders"]) == list(registry.installed("builders"))
    assert list(found["processors"]) == [*registry.installed("processors"), "none"]
    assert list(found["formats"]) == list(FORMATS)
    assert found["builders"]["sharegpt"]["processor"] == "qwen_vl"
    assert "--fps" in found["processors"]["qwen_vl"]["options"]
    for entries in found.values():
        assert len({entry["summary"] for entry in entries.values()}) == len(entries)
        for name, entry in entries.items():
            assert entry["summary"].endswith(".") and f"\n  {name} " in text


def test_the_first_help_imports_nothing_heavy():
    code = "import sys; from shardsmith.scripts.cli import commands\n"
    code += "commands(['--help'], standalone_mode=False); print(*sys.modules)"
    assert not {"datasets", "numpy", "pyarrow", "huggingface_hub"} & set(python(code).stdout.split())
