"""Which transcript is read for which recording, and which corpora are this builder's."""

import json

import pytest
from support.conversations import chat
from support.corpora import write_corpus
from support.downloads import packed, talk
from support.images import plain
from support.outputs import IN_PROCESS
from support.parts import comparable, in_workers
from support.speech import encoded, listed, tone, write_files
from support.subtitles import srt, vtt

import shardsmith
from shardsmith import Record, ShardsmithError
from shardsmith.builders.subtitles import Subtitles
from shardsmith.building import registry
from shardsmith.building.detection import detect_builder
from shardsmith.corpus.parts import using_workers


def corpus(folder, names):
    """Each transcript says its own name."""

    def content(name):
        cue = 0, 1, name.replace("[", "").replace("]", "")
        whispers = json.dumps({"segments": [{"start": 0, "end": 1, "text": name}], "language": "de"})
        by_format = {"srt": srt(cue), "vtt": vtt(cue), "json": whispers, "txt": name}
        return by_format.get(name.rpartition(".")[2].lower(), "x")

    return write_files(folder, {name: content(name) for name in names})


def paired(source, split="train", **options):
    rows = listed("subtitles", source, **options)[split]
    return [
        (row.fields["audio"].name.partition(" from ")[0], row.fields["text"])
        if isinstance(row, Record)
        else row.reason
        for row in rows
    ]


@pytest.mark.parametrize(
    "pairs",
    [
        {"a.mp3": "a.srt", "b.MKV": "b.SRT", "c.wav": "c.wav.json", "d.flac": "d.txt"},
        {"Dr. No.mp4": "Dr. No.srt", "ep.1.mp3": "ep.1.en.srt", "ep.mp3": "ep.srt", "ep.it.mp3": "ep.it.srt"},
        {"audio/ann/1.wav": "subs/ann/1.srt", "audio/bob/1.wav": "subs/bob/1.srt"},
        {"ann/wavs/1.wav": "ann/txt/1.txt", "bob/wavs/1.wav": "bob/txt/1.txt"},
        {"film/a.mp4": "film/Subs/a.vtt"},
        {"videos/a.mp4": "subs/fr/a.vtt"},
        {"raw/ann/1.wav": "checked/ann/1.txt", "raw/bob/1.wav": "checked/bob/1.txt"},
        {"2020/a.mp3": "all/a.srt", "2021/b.mp3": "all/b.srt"},
        {"caf\u00e9.mp3": "cafe\u0301.srt"},
    ],
)
def test_layouts(tmp_path, pairs):
    corpus(tmp_path, [*pairs, *pairs.values()])
    assert detect_builder(tmp_path).builder == "subtitles"
    assert sorted(paired(tmp_path)) == sorted(pairs.items())


@pytest.mark.parametrize(
    "names",
    [
        ["a.mp3", "a.part2.srt"],
        ["a.mp3", "a.old.srt"],
        ["ann/1.wav", "bob/1.srt", "bob/2.wav"],
        ["audio/train/1.wav", "subs/test/1.srt"],
        ["x/1.wav", "y/1.wav", "z/1.srt"],
    ],
)
def test_a_doubtful_match_is_none(tmp_path, names):
    corpus(tmp_path, [*names, "ok/ok.wav", "ok/ok.txt"])
    rows = [row for rows in listed("subtitles", tmp_path).values() for row in rows]
    assert [getattr(row, "reason", row.key) for row in rows] == ["ok/ok", "missing_media"]


@pytest.mark.parametrize(
    ("tags", "language"),
    [
        *[("fr", "fr"), ("fre", "fr"), ("French", "fr"), ("en-US", "en-US"), ("pt_BR", "pt-BR")],
        *[("en-orig", "en"), ("zh-Hans", "zh-Hans"), ("iw", "he"), ("yue", "yue"), ("en-nP7-2PuUl7o", "en")],
        *[("eng.sdh", "en"), ("en.hi", "en"), ("hi", "hi"), ("forced.de", "de"), ("sdh", None)],
    ],
)
def test_the_name_gives_the_language(tmp_path, tags, language):
    corpus(tmp_path, ["Mr. It [a-1].webm", f"Mr. It [a-1].{tags}.vtt"])
    (row,) = listed("subtitles", tmp_path)["train"]
    assert row.fields["language"] == language


@pytest.mark.parametrize(
    ("others", "options", "chosen", "language"),
    [
        ("srt vtt txt json", {}, "vtt", "de"),
        ("srt vtt txt", {"subtitle_format": "txt"}, "txt", None),
        ("en.srt en.sdh.vtt fr.forced.srt txt", {}, "en.srt", "en"),
        ("en-orig.vtt en.vtt fr.vtt", {}, "en.vtt", "en"),
        ("en.srt fr.srt", {"subtitle_language": ["de", "fre", "en"]}, "fr.srt", "fr"),
        ("pt-BR.srt pt-PT.srt", {"subtitle_language": "pt-PT"}, "pt-PT.srt", "pt-PT"),
        ("srt fr.srt", {"subtitle_language": "none"}, "srt", None),
    ],
)
def test_one_transcript_is_read(tmp_path, others, options, chosen, language):
    corpus(tmp_path, ["a.mp4", "a.mp3", *(f"a.{ending}" for ending in others.split())])
    assert paired(tmp_path, **options) == [("a.mp3", f"a.{chosen}")]
    assert listed("subtitles", tmp_path, **options)["train"][0].fields["language"] == language


def test_several_languages_need_a_choice(tmp_path):
    write_files(corpus(tmp_path, ["a.mp3", "a.fr.srt"]), {"a.vtt": vtt((0, 1, "Hi"), language="en")})
    with pytest.raises(ShardsmithError, match="Pass --subtitle-language with the one that is spoken: en, fr"):
        paired(tmp_path)
    assert paired(tmp_path, subtitle_language="en") == [("a.mp3", "Hi")]
    assert paired(tmp_path, subtitle_language="de") == ["other_language"]
    assert paired(tmp_path / "a.fr.srt") == [("a.mp3", "a.fr.srt")]


def test_one_file_as_source_and_a_media_root(tmp_path):
    corpus(
        tmp_path,
        [f"{kind}/ann/{n}.{end}" for kind, end in [("audio", "wav"), ("subs", "en.srt")] for n in "12"],
    )
    for name in ("audio/ann/1.wav", "subs/ann/1.en.srt"):
        assert detect_builder(tmp_path / name).builder == "subtitles"
        assert paired(tmp_path / name) == [("1.wav", "subs/ann/1.en.srt")]
    with pytest.raises(ShardsmithError, match="--media-root"):
        paired(tmp_path / "subs")
    assert len(paired(tmp_path / "subs", media_root=tmp_path / "audio")) == 2


def test_only_folders_with_a_splits_name_are_splits(tmp_path):
    stems = "train/a", "dev/a", "Test Drives/a", "test"
    corpus(
        tmp_path, [f"{top}/{stem}.{end}" for stem in stems for top, end in [("audio", "wav"), ("txt", "txt")]]
    )
    keys = {split: [row.key for row in rows] for split, rows in listed("subtitles", tmp_path).items()}
    assert keys == {"train": ["train/a"], "validation": ["dev/a"]}
    assert [row.key for row in listed("subtitles", tmp_path, "other")["other"]] == ["test", "Test Drives/a"]


def test_a_videos_sound_is_read_and_the_rest_is_accounted_for(tmp_path, out):
    files = {"a.mp4": encoded(tone(2), 16000, "mp4", "aac"), "b.wav": talk(), "b.json": '{"bitrate": 1}'}
    source = write_files(corpus(tmp_path / "in", ["a.srt", "a.vtt"]), files)
    summary = shardsmith.build(source, out, processor="audio", **IN_PROCESS)
    unused = {kind: found["examples"] for kind, found in summary["unused"].items()}
    assert unused == {"media": ["in/b.wav"], "annotations": ["in/a.srt", "in/b.json"]}
    assert any("the .vtt is read" in guess for guess in summary["guesses"])
    assert [(row["key"], row["duration"]) for row in shardsmith.read(out)] == [("a_00000000", 1)]
    assert paired(source, untranscribed=True) == [("a.mp4", "a.vtt"), ("b.wav", None)]


def test_workers_give_the_rows_of_one_pass(tmp_path):
    builder = Subtitles.without_cache()
    builder.source = corpus(tmp_path, [f"{n}.{end}" for n in range(20) for end in ("wav", "srt")])
    with using_workers(2):
        assert comparable(in_workers(builder.records("train"))) == comparable(builder.records("train"))
    assert len(list(builder.records("train").parts)) > 1


@pytest.mark.parametrize("name", [name for name in registry.installed("builders") if name != "subtitles"])
def test_a_subtitled_recording_takes_no_corpus_from_its_builder(name, tmp_path):
    write_corpus(name, source := tmp_path / "corpus")
    assert detect_builder(corpus(source, ["intro.mp4", "intro.srt"])).builder == name


def test_detection_among_other_files(tmp_path):
    def builder(folder, names, more):
        return detect_builder(write_files(corpus(tmp_path / folder, names), more)).builder

    videos = [f"{channel}/a.{end}" for channel in "xy" for end in ("mp4", "en.vtt")]
    assert builder("thumbnails", videos, {"x/a.jpg": plain(), "y/a.jpg": plain()}) == "subtitles"
    infos = {f"{name}.info.json": '{"_filename": "a.webm", "id": "a"}' for name in ("x/a", "playlist")}
    assert builder("yt-dlp", videos, infos) == "subtitles"
    corrected = {"x/a.csv": "audio,start,end,text\na.mp4,0,1,Hi"}
    assert builder("corrected", videos[:2], infos | corrected) == "speech_table"
    assert builder("chats", videos, {"qa.json": json.dumps([chat("<video>", video="x/a.mp4")])}) == "sharegpt"
    assert builder("table", ["a.wav", "a.txt"], {"list.csv": "audio,text\na.wav,Hi"}) == "speech_table"
    download = packed({"cv/list.csv": b"audio,text\nclips/a.wav,Hi", "cv/clips/a.wav": None})
    assert builder("download", ["a.wav", "a.txt"], {"cv.tar.gz": download}) == "speech_table"
    with pytest.raises(ShardsmithError, match="No builder"):
        builder("metadata", ["a.mp4"], {"a.json": '{"fps": 25}'})
