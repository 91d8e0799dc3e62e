import pytest
from support.downloads import rows_of, vctk

from shardsmith import ShardsmithError


@pytest.mark.parametrize(("mic", "taken"), [(None, [1]), ("mic2", [2]), ("both", [1, 2])])
def test_each_text_goes_with_the_clips_of_the_chosen_microphones(mic, taken, tmp_path, caplog):
    assert rows_of("vctk", tmp_path, vctk(), mic=mic)["train"] == [
        (f"{speaker}_001_mic{n}", f"Text of {speaker}.")
        for speaker in ("p225", "p226", "p362")
        for n in taken
    ]
    assert ("--mic" in caplog.text) == (mic is None)


def test_the_older_release_has_one_microphone(tmp_path):
    files = {"VCTK-Corpus/txt/p225/p225_001.txt": "Hello. ", "VCTK-Corpus/wav48/p225/p225_001.wav": None}
    assert rows_of("vctk", tmp_path, files) == {"train": [("p225_001", "Hello.")]}
    with pytest.raises(ShardsmithError, match="one microphone"):
        rows_of("vctk", tmp_path, mic="mic2")
