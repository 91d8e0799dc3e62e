from support.downloads import json_lines, nemo_row, nemo_tarred, packed, rows_of, talk
from support.speech import listed, write_files


def test_further_rows_of_a_recording_are_cut_from_its_member(tmp_path):
    first, second, _ = listed("nemo_tarred", write_files(tmp_path, nemo_tarred()))["train"]
    assert [(row.key, row.fields["audio"].start) for row in (first, second)] == [("a", 0), ("a-sub1", 1.5)]
    whole = listed("nemo_tarred", tmp_path, segments=False, keep_columns=True)["train"][1].fields
    assert (whole["audio"].read(), whole["offset"], whole["language"]) == (talk(), "1.5", "en")


def test_buckets_sharded_manifests_and_skipped_rows(tmp_path):
    rows = nemo_row("a.wav", "one", _skipme=0), nemo_row("a.wav", "x", _skipme="low score")
    files = {
        "train/bucket1/audio_0.tar": packed({"a.flac": None}, "w"),
        "train/bucket1/sharded_manifests/manifest_0.json": json_lines(*rows),
        "train/bucket1/tarred_audio_manifest.json": json_lines(nemo_row("a.wav", "stale")),
        "train/bucket2/audio_10.tar": packed({"b.wav": None}, "w"),
        "train/bucket2/tarred_audio_manifest.json": "",
        "train/bucket2/tarred_audio_manifest_version_1.json": json_lines(
            nemo_row("b.wav", "two", 10), nemo_row("b.wav", "old", None), nemo_row("c.wav", "x", 11)
        ),
    }
    first = [("a", "one"), ("a", "skipme")]
    assert rows_of("nemo_tarred", tmp_path, files) == {
        "train": [*first, ("b", "two"), ("b", "old"), ("c", "missing_media")]
    }
    bucket = tmp_path / "train/bucket1"
    for source in ("", "sharded_manifests", "sharded_manifests/manifest_0.json"):
        assert rows_of("nemo_tarred", bucket / source) == {"train": first}
    assert rows_of("nemo_tarred", bucket / "tarred_audio_manifest.json") == {"train": [("a", "stale")]}
