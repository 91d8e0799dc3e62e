"""Runs the examples in the docs, and the demo."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from support.outputs import ROOT, cli, rejects
from support.speech import sound_file, tone

import shardsmith


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    done = subprocess.run([sys.executable, ROOT / "examples/demo.py", folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder, done.stdout


@pytest.fixture
def workplace(demo, tmp_path, monkeypatch):
    """The folders that the examples name."""
    shutil.copytree(demo[0] / "en", tmp_path / "cv/en")
    shutil.copytree(demo[0] / "dataset", tmp_path / "out")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "recordings").mkdir()
    (tmp_path / "recordings/prompts.csv").write_text("file,text\nloud.wav,HELLO\nquiet.wav,Hush\n")
    (tmp_path / "recordings/loud.wav").write_bytes(sound_file(tone()))
    (tmp_path / "recordings/quiet.wav").write_bytes(sound_file(tone() / 100))
    monkeypatch.chdir(tmp_path)


def test_the_demo_is_small_and_shows_rows_and_rejects(demo):
    folder, printed = demo
    assert sum(path.stat().st_size for path in (folder / "en").rglob("*")) < 1_000_000
    assert [reject["reason"] for reject in rejects(folder / "dataset")] == ["empty_media", "missing_media"]
    assert "float32 array of shape (80, 3000)" in printed


@pytest.mark.parametrize("page", ["building", "extending", "formats", "load-dataset", "speech"])
@pytest.mark.filterwarnings("ignore:.*rows were rejected")
def test_python_examples_run(workplace, page):
    examples = blocks(f"docs/{page}.md", "python")
    assert examples
    for example in examples:
        exec(example, {"__name__": "example"})


def test_the_commands_for_your_own_scripts(workplace):
    for line in blocks("docs/extending.md", "sh")[0].splitlines():
        cli(*shlex.split(line)[1:])
    assert [row["text"] for row in shardsmith.read("whisper-out")] == ["hello", "hush"]
    (loud,) = shardsmith.read("loudness-out")
    assert loud["decibels"] == pytest.approx(-10.97, abs=0.01)
    assert shardsmith.info("loudness-out")["splits"]["train"]["filtered_by_reason"] == {"too_quiet": 1}


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
