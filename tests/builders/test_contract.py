"""What every installed builder does. A new one needs a corpus in support/corpora.py."""

import json
import shutil
from pathlib import Path
from tempfile import mkdtemp

import pytest
from click.testing import CliRunner
from datasets import load_dataset
from support.archives import packed
from support.corpora import SPEECH, write_corpus
from support.outputs import IN_PROCESS, ROOT, files_in, python, rejects
from support.speech import write_files

import shardsmith
from shardsmith.building import registry
from shardsmith.scripts.cli import commands


@pytest.mark.parametrize("name", registry.installed("builders"))
@pytest.mark.filterwarnings("ignore:.*rows were rejected")
def test_it_is_detected_accounts_for_each_row_and_gives_the_same_rows_both_ways(name, tmp_path, out, tiny):
    listed = write_corpus(name, source := tmp_path / "corpus")
    options = {"model": tiny} if name in SPEECH else {}

    flags = [f"--{option}={value}" for option, value in options.items()]
    done = CliRunner().invoke(commands, ["build", str(source), str(out), "--json", "--num-proc=1", *flags])
    assert done.exit_code == 0, done.output
    summary = json.loads(done.stdout)
    assert summary["builder"] == name
    counts = [
        sum(split[kind] for split in summary["splits"].values()) for kind in ("rows", "rejected", "filtered")
    ]
    assert counts == [listed - 1, 1, 0]
    (reject,) = rejects(out)
    assert reject["source"] and str(tmp_path) not in json.dumps(reject)

    loaded, built = (
        load_dataset(f"shardsmith:{name}", data_dir=str(source), **options),
        load_dataset(str(out)),
    )
    assert loaded.keys() == built.keys() == summary["splits"].keys()
    for split, rows in loaded.items():
        assert rows.features == built[split].features
        assert rows.data.to_pylist() == built[split].data.to_pylist()
        assert len(set(rows["key"])) == len(rows) == len(shardsmith.read(out, split))


@pytest.mark.parametrize("name", registry.installed("builders"))
@pytest.mark.filterwarnings("ignore:.*rows were rejected")
def test_a_copy_of_its_script_or_folder_works_anywhere(name, tmp_path):
    listed = write_corpus(name, source := tmp_path / "corpus")
    own = ROOT / "builders" / name
    shutil.copytree(own, tmp_path / name) if own.is_dir() else shutil.copy(f"{own}.py", tmp_path)
    options = {"processor": "audio"} if name in SPEECH else {}
    for spelling in (name, f"{name}.py"):
        rows = load_dataset(str(tmp_path / spelling), data_dir=str(source), **options)
        assert sum(rows.num_rows.values()) == listed - 1


@pytest.mark.parametrize("name", registry.installed("builders"))
def test_an_archive_or_a_repo_gives_the_rows_of_its_folder(name, tmp_path, hub):
    def built(source):
        options = {"processor": "audio"} if name in SPEECH else {}
        summary = shardsmith.build(source, out := Path(mkdtemp(dir=tmp_path)), **options, **IN_PROCESS)
        rows = {path.name: path.read_bytes() for path in out.glob("data/*/*")}
        return summary["builder"], rows, [reject["key"] for reject in rejects(out)], summary["unused"]

    write_corpus(name, source := tmp_path / "corpus")
    expected = built(source)
    assert expected[1] and "annotations" not in expected[3]
    for suffix in (".zip", ".tar.gz"):
        assert built(packed(source, tmp_path / f"download{suffix}")) == expected
    hub.create("user/corpus", files_in(source))
    assert built("hf://datasets/user/corpus") == expected


@pytest.mark.parametrize("name", registry.installed("builders"))
def test_it_does_not_claim_what_is_no_corpus(name, tmp_path):
    write_files(
        tmp_path,
        {"README.md": "# Notes", "notes/a.txt": "Buy milk, eggs", "setup.json": "{}", "x": b"\xff\0"},
    )
    builder = registry.working("builders")[name]
    assert [builder.detect(path) for path in (tmp_path, tmp_path / "notes", tmp_path / "x")] == [0, 0, 0]


def test_importing_every_builder_and_processor_loads_no_heavy_library():
    code = "from shardsmith.building.registry import working; working('builders'); working('processors')"
    loaded = set(python(f"{code}; import sys; print(*sys.modules)").stdout.split())
    assert "shardsmith.processors.pretrained" in loaded
    assert not loaded & {"librosa", "numba", "torch", "transformers"}
