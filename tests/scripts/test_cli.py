import json

import pytest
from support import notes
from support.notes import write_notes
from support.outputs import cli, python
from support.speech import common_voice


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
    assert built == json.loads(cli("info", out, "--json").stdout)
    size = (out / "data/train/train-00000.parquet").stat().st_size
    assert (
        built["splits"]["train"].items()
        >= {"rows": 1, "rejected": 1, "filtered": 1, "shards": 1, "bytes": size}.items()
    )
    assert "Rejected: bad_note 1" in cli("info", out).stdout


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
    assert "--builder" in cli("build", tmp_path, out, status=1).stderr
    assert "not a Shardsmith dataset" in cli("info", tmp_path, status=1).stderr
