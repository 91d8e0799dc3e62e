import unicodedata

import pytest

from shardsmith import Reject
from shardsmith.corpus.finder import MediaFinder

NFC, NFD = (unicodedata.normalize(form, "it's é.wav") for form in ("NFC", "NFD"))


@pytest.mark.parametrize("on_disk", [NFC, NFD])
@pytest.mark.parametrize(
    "reference",
    [
        f"clips/{NFC}",
        f"clips\\{NFD}",
        f"../hi/clips/{NFC}",
        f"{{root}}/clips/{NFD}",
        f"D:\\old\\clips\\{NFC}",
    ],
)
def test_a_path_is_found_however_it_was_written(tmp_path, on_disk, reference):
    corpus = tmp_path / "hi"
    (corpus / "clips").mkdir(parents=True)
    (corpus / "clips" / on_disk).write_bytes(b"sound")
    media = MediaFinder(corpus, []).find(reference.format(root=corpus), [corpus])
    assert media.read() == b"sound" and str(tmp_path) not in media.name


@pytest.mark.parametrize("reference", ["absent.wav", "", ".", "a\0b", "x" * 5000, "/dev/null"])
def test_what_is_no_file_is_a_reject(tmp_path, reference):
    with pytest.raises(Reject, match="does not exist"):
        MediaFinder(tmp_path, []).find(reference, [tmp_path]).read()
