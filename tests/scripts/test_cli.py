import json

import datasets
import pytest
from click.testing import CliRunner
from support import notes
from support.notes import write_notes
from support.outputs import cli, cli_in_process, python
from support.speech import common_voice

import shardsmith
from shardsmith.scripts.dataset import info


def test_a_real_release_is_read_by_stock_datasets_alone(hindi, tmp_path):
    done = cli("build", hindi, "out", "--model", "openai/whisper-tiny", cwd=tmp_path)
    assert 'load_dataset("out")' in done.stdout
    assert all(part in done.stderr for part in ("100/100", "rows/s", "0 rejected", "<00:00"))
    code = """
import sys
sys.modules["shardsmith"] = None
from datasets import load_dataset
rows = load_dataset("out", split="train")
print(len(rows), rows.with_format("numpy")[99]["input_features"].shape, *rows.column_names)
"""
    printed = python(code, cwd=tmp_path).stdout
    assert printed == "100 (80, 3000) key text language duration input_features labels\n"


def test_json_summaries_and_a_scripts_own_flags(tmp_path, out):
    source = write_notes(tmp_path / "notes", ["a", "bad", "unwanted"])
    built = json.loads(
        cli("build", source, out, "--builder", notes.__file__, "--width", "2", "--json").stdout
    )
    assert (built.pop("shards_built"), built.pop("shards_reused")) == (1, 0)
    assert built == json.loads(cli_in_process("info", out, "--json").stdout)
    size = (out / "data/train/train-00000.parquet").stat().st_size
    assert (
        built["splits"]["train"].items()
        >= {"rows": 1, "rejected": 1, "filtered": 1, "shards": 1, "bytes": size}.items()
    )
    assert "Rejected: bad_note 1" in cli_in_process("info", out).stdout


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--shard-size", "big"], 2, "such as 500MB"),
        (["--processor", "none", "--locale", "fr"], 1, "no language fr"),
    ],
)
def test_wrong_usage_exits_2_and_other_failures_1(tmp_path, out, flags, status, message):
    done = cli("build", common_voice(tmp_path / "hi"), out, *flags, status=status)
    assert message in done.stderr and not done.stdout and not out.exists()


def test_what_is_no_corpus_or_no_dataset(tmp_path, out):
    (tmp_path / "notes.doc").write_text("x")
    assert "--builder" in cli("build", tmp_path, out, status=1).stderr
    assert "not a Shardsmith dataset" in cli("info", tmp_path, status=1).stderr
    assert "typo does not exist" in cli("info", tmp_path / "typo", status=1).stderr


@pytest.mark.parametrize("name", ["a b é", "run[1]", "a::b", "out.py", "arrow"])
def test_the_printed_line_loads_an_out_of_any_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    notes.build(write_notes(tmp_path / "notes", 2, "test"), name)
    line = CliRunner().invoke(info, [name]).stdout.partition("Load it with: ")[2]
    loaded = eval(line, {"datasets": datasets, "shardsmith": shardsmith})
    assert len(loaded["test"] if isinstance(loaded, dict) else loaded) == 2


@pytest.mark.parametrize(
    ("place", "options", "message"),
    [
        ("", {}, "is empty"),
        ("link", {"overwrite": True}, "never replaces its input"),
        ("hf://datasets/user/name", {}, "--push-to-hub"),
        ("out", {"private": False, "dry_run": True}, "--public applies only"),
    ],
)
def test_wrong_usage_writes_nothing(tmp_path, monkeypatch, place, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to(write_notes(tmp_path / "notes", 1))
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(shardsmith.UsageError, match=message):
        notes.build("notes", place, **options)
    assert sorted(tmp_path.rglob("*")) == before
