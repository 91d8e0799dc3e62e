"""`shardsmith build . out`, twice."""

import datasets
import numpy as np
import pytest
from support.outputs import published_bytes
from support.rows import build_rows

import shardsmith


def tars(folder):
    built = folder.parent / "built"
    build_rows(built, {"txt": datasets.Value("string")}, {"train": [{"txt": "a"}]}, format="webdataset")
    (built / "data/train/train-00000.tar").rename(folder / "a.tar")


def arrays(folder):
    np.save(folder / "a.npy", np.ones((2, 3), "float32"))


def table(folder):
    datasets.Dataset.from_dict({"n": [1]}).to_parquet(folder / "a.parquet")


@pytest.mark.parametrize(
    ("write", "format"), [(tars, "webdataset"), (arrays, "webdataset"), (table, "parquet")]
)
def test_the_second_build_does_not_read_the_first(tmp_path, write, format):
    (source := tmp_path / "corpus").mkdir()
    (link := tmp_path / "link").symlink_to(source)
    write(source)
    first = shardsmith.build(source, source / "out", format=format, num_proc=1)
    expected = published_bytes(source / "out")
    for spelling in (source, link):
        again = shardsmith.build(spelling, source / "out", format=format, num_proc=1)
        assert (again["builder"], again["splits"]["train"]["rows"]) == (first["builder"], 1)
        assert spelling is link or published_bytes(source / "out") == expected
