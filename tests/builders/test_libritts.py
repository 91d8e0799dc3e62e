import shutil

import pytest
from support.downloads import libritts, rows_of

from shardsmith import ShardsmithError


def test_the_text_is_the_books_or_the_normalised_one_from_any_level(tmp_path):
    rows = rows_of("libritts", tmp_path, libritts())
    assert (
        rows["validation"][0] == ("84_121_000007_000000", '"No. 5," he said.')
        and len(rows["validation"]) == 3
    )
    assert rows_of("libritts", tmp_path / "LibriTTS/dev-clean") == rows
    assert rows_of("libritts", tmp_path, text_column="3")["validation"][0][1] == '"Number five," he said.'
    shutil.copytree(tmp_path / "LibriTTS", tmp_path / "LibriTTS_R")
    with pytest.raises(ShardsmithError, match="chapters twice"):
        rows_of("libritts", tmp_path)
