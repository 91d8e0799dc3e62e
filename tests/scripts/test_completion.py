"""Completion, by pressing Tab in a real bash."""

import os
import shutil

import pexpect
import pytest
from support.outputs import COMMAND, python


@pytest.fixture(scope="module")
def press_tab(tmp_path_factory):
    if not shutil.which("bash"):
        pytest.skip("bash is not installed")
    folder = tmp_path_factory.mktemp("completion")
    (folder / "corpus").mkdir()
    (folder / "captions.json").touch()
    (folder / "mine.py").write_text("open('ran', 'w')")
    environment = {
        "PATH": os.pathsep.join([os.path.dirname(COMMAND), os.environ["PATH"]]),
        "HOME": str(tmp_path_factory.mktemp("home")),
        "TERM": "dumb",
    }
    bash = pexpect.spawn("bash", ["--norc"], cwd=folder, env=environment, encoding="utf-8", timeout=120)
    bash.sendline('eval "$(shardsmith completion bash)"')

    def press(typed):
        # Ctrl-A and Ctrl-E then wrap the completed line in a command that prints it.
        bash.send(f"shardsmith {typed}\t\x01printf '<%s%s>' line '\x05'\n")
        bash.expect("<lineshardsmith (.*)>")
        assert not (folder / "ran").exists()
        return bash.match[1].rstrip()

    yield press
    bash.close(force=True)


@pytest.mark.parametrize(
    ("typed", "added"),
    [
        ("bu", "ild"),
        ("compat qw", "en-wds"),
        ("build co", "rpus/"),
        ("info co", "rpus/"),
        ("build a b --mel-st", "orage"),
        ("build a b --format web", "dataset"),
        ("build --format=arrow s3://raw/cv co", "rpus/"),
        ("build a b --format=web", "dataset"),
        ("build --builder share", "gpt"),
        ("build --builder ./mi", "ne.py"),
        ("build --builder mine.py --overw", "rite"),
        ("build --processor no", "ne"),
        ("build --media-root c", "orpus/"),
        ("build --captions ca", "ptions.json"),
        ("build --image-encoding k", "eep"),
        ("build --builder sharegpt --image-encoding k", ""),
        ("build --builder sharegpt --mel-st", ""),
    ],
)
def test_tab_completes(press_tab, typed, added):
    assert press_tab(typed) == typed + added


def test_the_flags_are_remembered_until_a_plugin_changes(tmp_path):
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[shardsmith.processors]\nmine = plugin:Mine\n")
    plugin = "import shardsmith\nclass Mine(shardsmith.Processor):\n    {} = shardsmith.Option(1, 'Help.')\n"
    code = """
import sys
from shardsmith.scripts.catalog import remembered_sections
print(*(one.flags[0].name for one in remembered_sections() if one.name == "mine"), "datasets" in sys.modules)
"""
    options = {"cwd": tmp_path, "env": {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}}
    (tmp_path / "plugin.py").write_text(plugin.format("old"))
    assert [python(code, **options).stdout for _ in range(2)] == ["old True\n", "old False\n"]
    (tmp_path / "plugin.py").write_text(plugin.format("newer"))
    assert python(code, **options).stdout == "newer True\n"
