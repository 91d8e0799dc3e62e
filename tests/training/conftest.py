import pytest
from support.mixes import built, numbered_tars


@pytest.fixture(scope="session")
def places(tmp_path_factory):
    """A dataset in each general format, a set of foreign tars, and six samples in one tar."""
    folder = tmp_path_factory.mktemp("sources")
    ours = {
        name: built(folder / name, 70, name, shard_samples=32) for name in ("parquet", "arrow", "webdataset")
    }
    return {
        **ours,
        "foreign": numbered_tars(folder / "foreign", 90, 40),
        "six": numbered_tars(folder / "six", 6),
    }
