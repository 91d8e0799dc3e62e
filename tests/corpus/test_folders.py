import re

from support.speech import write_files

from shardsmith.corpus import Folder, list_folder
from shardsmith.corpus.folders import remembering_folders


def test_names_are_sorted_and_without_clutter(tmp_path):
    write_files(tmp_path, dict.fromkeys(["c.txt", "b/x", "a.txt", "d.csv", ".hidden.txt"], ""))
    assert list_folder(tmp_path) == [("a.txt", False), ("b", True), ("c.txt", False), ("d.csv", False)]
    assert Folder(tmp_path, None).files_named(re.compile(r"\.txt")) == ["a.txt", "c.txt"]
    assert [Folder(tmp_path, most).is_partly_listed for most in (2, 5, None)] == [True, False, False]


def test_a_listing_is_remembered_only_while_that_is_asked_for(tmp_path):
    with remembering_folders():
        assert list_folder(tmp_path) == []
        (tmp_path / "a").touch()
        assert list_folder(tmp_path) == []
    assert list_folder(tmp_path) == [("a", False)]
