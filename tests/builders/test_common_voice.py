import shutil

import pytest
from support.outputs import IN_PROCESS, rejects
from support.speech import HEADER, common_voice, sound_file, write_files, write_list

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.builders.common_voice import CommonVoice

NEWEST = [
    *HEADER[:2],
    "sentence_id",
    "sentence",
    "sentence_domain",
    *HEADER[3:7],
    "accents",
    "variant",
    *HEADER[8:],
]


def build(source, out, **options):
    summary = shardsmith.build(source, out, processor="none", **IN_PROCESS, **options)
    return {name: split["rows"] for name, split in summary["splits"].items()}


def column(out, name, split="train"):
    return [row[name] for row in shardsmith.read(out, split, decode=False)]


@pytest.mark.parametrize("header", [HEADER[:8], HEADER, NEWEST], ids=len)
def test_every_generation_of_columns(tmp_path, out, header):
    source = common_voice(tmp_path / "sw", header=header, locale="sw")
    assert build(source, out) == {"train": 4, "validation": 2, "test": 2}
    row = shardsmith.read(out, "validation", decode=False)[1]
    clip = (source / "clips/dev_1.wav").read_bytes()
    assert row == {"key": "dev_1", "audio": clip, "text": "dev sentence 1", "language": "sw"}
    build(source, out, keep_columns=True)
    row = shardsmith.read(out)[3]
    assert (row["client_id"], row["up_votes"], row["age"]) == ("speaker3", 2, "")


def test_the_first_two_releases(tmp_path, out):
    (tmp_path / "v1/cv-valid-dev").mkdir(parents=True)
    (tmp_path / "v1/cv-valid-dev/sample-0.mp3").write_bytes(sound_file())
    (tmp_path / "v1/cv-valid-dev.csv").write_text(
        "filename,text,up_votes\ncv-valid-dev/sample-0.mp3,hello,1\n"
    )
    assert build(tmp_path / "v1", out) == {"validation": 1}
    assert column(out, "language", "validation") == ["en"]

    (tmp_path / "de/clips").mkdir(parents=True)
    (tmp_path / "de/clips/9f3a.mp3").write_bytes(sound_file())
    (tmp_path / "de/train.tsv").write_text("client_id\tpath\tsentence\nx\t9f3a\tHallo\n")
    assert build(tmp_path / "de", out) == {"train": 1}


def test_a_release_root_takes_a_locale(tmp_path, out):
    common_voice(tmp_path / "cv/release/hi")
    assert build(tmp_path / "cv", out)["train"] == 4
    common_voice(tmp_path / "cv/release/zh-CN", train=3, locale="zh-CN")
    assert build(tmp_path / "cv/release", out, locale="zh_cn")["train"] == 3
    for source, locale in [("cv", None), ("cv", "fr"), ("cv/release/hi", "zh-CN")]:
        with pytest.raises(ShardsmithError, match=r"--locale.*one of: hi"):
            build(tmp_path / source, out, locale=locale)


def test_validated_is_built_when_asked_for_or_when_nothing_else_has_clips(tmp_path, out):
    source = write_list(common_voice(tmp_path / "hi"), "validated.tsv", ["a"] * 5)
    assert "validated" not in build(source, out)
    assert build(source, out, split=["validated", "dev"]) == {"validation": 2, "validated": 5}
    assert build(source / "test.tsv", out) == {"test": 2}
    for clip in source.glob("clips/[td]*"):
        clip.unlink()
    assert build(source, out) == {"train": 5}


def test_a_header_only_split_is_left_out_with_a_notice(tmp_path, out, caplog):
    assert list(build(common_voice(tmp_path / "hi", dev=0), out)) == ["train", "test"]
    assert "validation has no rows" in caplog.text


def test_no_clip_at_all_is_one_message_and_media_root_is_the_remedy(tmp_path, out):
    source = common_voice(tmp_path / "hi")
    shutil.move(source / "clips", tmp_path / "elsewhere")
    with pytest.raises(ShardsmithError, match=r"hi/clips/train_0\.wav\. Pass --media-root"):
        build(source, out)
    assert build(source, out, media_root=tmp_path / "elsewhere")["train"] == 4


def test_bad_rows_are_named_by_file_and_line(tmp_path, out):
    source = common_voice(tmp_path / "hi")
    (source / "clips/train_1.wav").unlink()
    with open(source / "train.tsv", "a") as file:
        file.write("speaker\ttrain_0.wav\n")
    assert build(source, out)["train"] == 3
    assert [(reject["source"], reject["detail"]) for reject in rejects(out)] == [
        ("hi/train.tsv line 3", "clips/train_1.wav does not exist"),
        ("hi/train.tsv line 6", "the row has 2 fields, and the header 10"),
    ]


@pytest.mark.parametrize(
    ("folder", "locale", "rows"),
    [
        ("commonvoice-6.1", "or", {"train": 6}),
        ("commonvoice-6.1", "ar", {"train": 4}),
        ("commonvoice-tw-splits", None, {"train": 36, "test": 12}),
        ("commonvoice-en-new", None, {"train": 18}),
    ],
)
def test_real_releases(real_data, out, folder, locale, rows):
    assert build(real_data / folder, out, locale=locale) == rows
    assert rejects(out) == [] and not any('""' in text for text in column(out, "text"))


def test_real_unbalanced_quotes_stay_as_typed(real_data):
    builder = CommonVoice.without_cache()
    builder.source = real_data / "commonvoice-tsv-only/ur"
    typed = [
        line.split("\t")[3] for line in (builder.source / "dev.tsv").read_text("utf-8").split("\n")[1:-1]
    ]
    assert [record.fields["text"] for record in builder.records("validation")] == typed
    assert len(typed) == 4071


def test_a_missing_locale_is_reported_before_the_model_is_looked_for(tmp_path, out):
    for locale in ("hi", "or"):
        write_files(tmp_path / "release" / locale, {"validated.tsv": "\t".join(HEADER) + "\n"})
    with pytest.raises(ShardsmithError, match=r"several languages.*hi, or"):
        shardsmith.build(tmp_path / "release", out, model=str(tmp_path / "no-model"))
