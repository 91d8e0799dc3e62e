from support.downloads import rows_of, stm
from support.speech import listed, write_files


def test_tedliums_folders_name_the_splits_and_not_its_talks(tmp_path):
    assert rows_of("stm", tmp_path, stm()) == {
        "train": [("Dev_2009_0_5", "it's raining")],
        "test": [("Bob_0", "yes"), ("Bob_2", "bad_segment")],
    }
    (row,) = listed("stm", tmp_path)["train"]
    assert (row.fields["language"], row.speaker, row.fields["audio"].end) == ("en", "ann", 1.5)


def test_release_3_takes_the_legacy_splits_with_or_without_its_links(tmp_path):
    folders = "data", "legacy/dev", "legacy/test", "speaker-adaptation/dev"
    files = {f"{folder}/stm/A.stm": f"A 1 A 0 1 <NA> {folder}\n" for folder in folders}
    expected = {"train": "data", "validation": "legacy/dev", "test": "legacy/test"}
    expected = {split: [("A_0", text)] for split, text in expected.items()}
    assert rows_of("stm", tmp_path, files) == expected
    (tmp_path / "legacy/train").symlink_to("../data")
    assert rows_of("stm", tmp_path) == rows_of("stm", tmp_path / "legacy") == expected


def test_comments_channels_labels_and_tags(tmp_path):
    tagged = "<sil> the(2) {BREATH} rain (um) <unk> (call-0.5-1-F0_M-S1)"
    lines = f""";; LABEL "o" "Overall"
        call A ann 0.5 1 <o,f0,female> {tagged}
        call B bob 0.5 1 no label
        call A gap 1 2 <o,,unknown> IGNORE_TIME_SEGMENT_IN_SCORING
        call A ann 2 3 <o> {{NOISE}}
        call A ann
    """
    write_files(tmp_path, {"dev.stm": lines, "call.wav": None})
    assert rows_of("stm", tmp_path)["validation"] == [
        ("call_A_0_5", "the rain (um)"),
        ("call_B_0_5", "no label"),
        ("call_A_1", "ignored_segment"),
        ("call_A_2", "no_speech"),
        ("", "malformed_row"),
    ]
    ignored, noise = listed("stm", tmp_path)["validation"][2:4]
    assert (ignored.audio.start, ignored.audio.end, ignored.audio.channel, noise.audio) == (1, 2, 0, None)
    first, second = (row.fields for row in listed("stm", tmp_path, keep_tags=True)["validation"][:2])
    assert (first["text"], first["language"]) == (tagged, None)
    assert (first["audio"].channel, second["audio"].channel) == (0, 1)


def test_a_real_stm_gives_the_clips_of_the_kaldi_directory_derived_from_it(real_data):
    def clips(builder, source):
        rows = listed(builder, real_data / "kaldi-segments-derived" / source)["train"]
        return sorted((row.speaker, row.fields["text"], row.fields["audio"].read()) for row in rows)

    expected = clips("kaldi", "data")
    assert clips("stm", "audio") == expected and len(expected) == 13
