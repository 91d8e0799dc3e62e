import gzip
import json

import numpy as np
import pytest
from support.outputs import IN_PROCESS, published_bytes, rejects
from support.speech import listed, sound_file, tone, write_files

import shardsmith
from shardsmith import Record, ShardsmithError, UsageError
from shardsmith.api import find_corpus

CLIPS = {"a.wav": None, "b.wav": None}
TEXTS = ["None", 'He said "007, 1.50']


def rows_of(source, **options):
    assert find_corpus(source)[0] == "speech_table"
    return listed("speech_table", source, **options)


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


CSV = 'file_name,transcription\na.wav,None\nb.wav,"He said ""007, 1.50"\n'
JSON = [
    {"audio_filepath": f"/gone/{name}", "duration": 9, "text": text}
    for name, text in zip(CLIPS, TEXTS, strict=True)
]
SAME_LISTS = {
    "metadata.csv": CSV,
    "utf16.csv": CSV.replace("\n", "\r\n").encode("utf-16"),
    "titled.csv": "Audio, March\n\n"
    + CSV.replace("file_name,transcription", "File Name, Transcription").strip(),
    "semicolons.csv": 'size;wav_filename;transcript\r1;a.wav;None\r2;b.wav;"He said ""007, 1.50"\r',
    "unknown_audio_name.tsv": f"sentence\tsound\n{TEXTS[0]}\ta.wav\n{TEXTS[1]}\t.\\b.wav\n",
    "ids.tsv": f"ID\ttext\na\t{TEXTS[0]}\nb\t{TEXTS[1]}\n",
    "lj.csv": f"a|{TEXTS[0]}|none\nb|{TEXTS[1]}|he said seven, one fifty\n",
    "vits.txt": f"a.wav|3|{TEXTS[0]}\nb.wav|12|{TEXTS[1]}\n",
    "headerless.csv": CSV.partition("\n")[2],
    "nemo.json": lines(*JSON),
    "array.jsonl": json.dumps(JSON, indent=2),
    "wrapped.json": json.dumps({"data": JSON}),
    "nemo.jsonl.gz": gzip.compress(lines(*JSON).encode()),
    "nested.jsonl": lines(*({"audio": {"path": n}, "Text": t} for n, t in zip(CLIPS, TEXTS, strict=True))),
}


@pytest.mark.parametrize("name", SAME_LISTS)
def test_any_form_of_a_list_gives_the_same_rows(tmp_path, name):
    write_files(
        tmp_path, {**CLIPS, name: SAME_LISTS[name], "._" + name: b"\0\5", "notes.txt": "See a.wav, first"}
    )
    for source in (tmp_path, tmp_path / name):
        (rows,) = rows_of(source).values()
        assert [(row.key, row.fields["text"]) for row in rows] == list(zip("ab", TEXTS, strict=True))
        assert [row.fields["audio"].read() for row in rows] == [sound_file()] * 2


def test_ids_stay_text_and_each_bad_row_is_named(tmp_path, out):
    good = [{"id": id, "audio": "a.wav", "text": 1.50} for id in (17, "000123", "x/y.z", None, 17)]
    bad = '{"audio": "a.wav", "te\n' + lines(
        {"text": "hi"}, {"audio": "c.wav", "text": "hi"}, {"audio": "a.wav"}
    )
    write_files(tmp_path / "corpus", {**CLIPS, "list.jsonl": lines(*good).replace("1.5", "1.50") + bad})
    shardsmith.build(tmp_path / "corpus", out, processor="audio", **IN_PROCESS)
    rows = list(shardsmith.read(out))
    assert [row["id"] for row in rows] == ["17", "000123", "x/y.z", None, "17"]
    assert len({row["key"] for row in rows}) == 5 and {row["text"] for row in rows} == {"1.50"}
    assert [(reject["source"], reject["reason"]) for reject in rejects(out)] == [
        (f"corpus/list.jsonl line {number}", reason)
        for number, reason in enumerate(["malformed_row", "missing_media", "missing_media", "empty_text"], 6)
    ]


def test_columns_that_cannot_be_guessed_are_asked_for(tmp_path):
    source = (
        write_files(tmp_path, {**CLIPS, "list.csv": "Take,Words Said,spk,mood\na,hi,ann,glad\n"}) / "list.csv"
    )
    (row,) = rows_of(source, audio_column="take", text_column="Words Said", keep_columns=True)["train"]
    assert (row.fields["text"], row.speaker, row.fields["mood"], row.fields["audio"].found) == (
        "hi",
        "ann",
        "glad",
        True,
    )
    with pytest.raises(ShardsmithError, match="--audio-column with one of: take, words_said"):
        rows_of(source)
    with pytest.raises(ShardsmithError, match="--text-column with one of: take, words_said"):
        rows_of(source, audio_column="take")
    with pytest.raises(UsageError, match="Did you mean words_said"):
        rows_of(source, audio_column="take", text_column="words")


def test_a_list_without_text_goes_to_the_audio_processor(tmp_path, out):
    write_files(tmp_path / "corpus", {**CLIPS, "metadata.csv": "file_name,label\na.wav,dog\n"})
    shardsmith.build(tmp_path / "corpus", out, text_column="none", **IN_PROCESS)
    assert [(row["label"], row["duration"]) for row in shardsmith.read(out)] == [("dog", 0.5)]


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        (["list.csv"], {"train": 1}),
        (["train.tsv", "dev.tsv", "all.tsv"], {"train": 1, "validation": 1}),
        (["train_0.csv", "train_1.csv", "test_manifest.csv"], {"train": 2, "test": 1}),
        (["train/metadata.csv", "valid/metadata.csv"], {"train": 1, "validation": 1}),
        (["latest.csv", "test-clean.csv", "test-other.csv"], {"train": 1, "test_clean": 1, "test_other": 1}),
    ],
)
def test_splits_go_by_name(tmp_path, lists, expected):
    write_files(tmp_path, {**CLIPS, **dict.fromkeys(lists, "audio\ttext\na.wav\thi\n")})
    assert {split: len(rows) for split, rows in rows_of(tmp_path).items()} == expected


def test_one_audiofolder_list_keeps_its_clips_splits_apart(tmp_path):
    clips = dict.fromkeys(["data/train/a.wav", "data/test/b.wav", "test_tube/c.wav"])
    write_files(tmp_path, {**clips, "metadata.csv": "file_name,text\n" + ",hi\n".join([*clips, ""])})
    keys = {split: [row.key for row in rows] for split, rows in rows_of(tmp_path).items()}
    assert keys == {"train": ["a", "c"], "test": ["b"]}


def test_fleurs_layout(tmp_path, caplog):
    line = "17\t1.wav\tHello, you.\thello you\th e l l o | y o u |\t8000\tMALE\n"
    (row,) = listed("speech_table", write_files(tmp_path, {"audio/dev/1.wav": None, "dev.tsv": line}))[
        "validation"
    ]
    assert (row.fields["text"], row.fields["audio"].found) == ("Hello, you.", True)
    assert "--text-column" in caplog.text


def test_splits_go_by_a_column_too(tmp_path):
    write_files(tmp_path, {**CLIPS, "list.csv": "wav,text,split\na.wav,1,Dev\na.wav,2,\nbad\nb.wav,3,val\n"})
    splits = rows_of(tmp_path)
    assert [row.fields["text"] for row in splits["validation"]] == ["1", "3"]
    assert [isinstance(row, Record) for row in splits["train"]] == [True, False]


@pytest.mark.parametrize(
    "content",
    [
        lines(
            {"audio": "long.flac", "text": "a", "duration": 1},
            {"audio": "long.flac", "text": "b", "offset": 1.25, "duration": 0.5},
            {"audio": "long.flac", "text": "c", "offset": 2.5},
        ),
        "path;start;end;text\nlong.flac;0;1;a\nlong.flac;1,25;1,75;b\nlong.flac;0:02.5;;c\n",
        "path,start_ms,stop_ms,text\nlong.flac,0,1000,a\nlong.flac,1250,1750,b\nlong.flac,2500,,c\n",
        "path,Begin Sec,End Sec,text\nlong.flac,0,1,a\nlong.flac,1.25,1.75,b\nlong.flac,2.5,3,c\n",
    ],
    ids=["nemo", "spreadsheet", "milliseconds", "seconds"],
)
def test_segments(tmp_path, out, content):
    sound = np.random.default_rng(0).integers(-9999, 9999, 48000).astype(np.int16)
    source = write_files(
        tmp_path / "corpus", {"long.flac": sound_file(sound, format="FLAC"), "list.csv": content}
    )
    shardsmith.build(source, out, processor="none", **IN_PROCESS)
    np.testing.assert_equal(
        [row["audio"]["array"] * 32768 for row in shardsmith.read(out)],
        [sound[:16000], sound[20000:28000], sound[40000:]],
    )
    assert {row.fields["audio"].name for row in rows_of(source, segments=False)["train"]} == {"long.flac"}


def test_bytes_do_not_depend_on_workers_and_a_moved_segment_rebuilds_its_shard(tmp_path):
    rows = [
        {"audio": "long.mp3", "text": "a", "offset": start * 7 % 12 / 2, "duration": 1} for start in range(12)
    ]
    files = {"long.mp3": sound_file(tone(7, pitch=333), format="MP3"), "list.json": lines(*rows)}
    source, options = write_files(tmp_path / "corpus", files), {"processor": "audio", "shard_samples": 4}
    for workers in (1, 3):
        shardsmith.build(source, tmp_path / str(workers), num_proc=workers, **options)
    assert published_bytes(tmp_path / "1") == published_bytes(tmp_path / "3")
    rows[5]["duration"] = 1.00001
    write_files(source, {"list.json": lines(*rows)})
    assert shardsmith.build(source, tmp_path / "1", num_proc=1, **options)["shards_built"] == 1


def test_a_list_of_images_is_not_taken_for_speech(tmp_path):
    write_files(tmp_path, {"metadata.csv": "file_name,text\na.jpg,An audio cable\n", "a.jpg": b"x"})
    assert find_corpus(tmp_path)[0] != "speech_table"


def test_ljspeech(real_data, out, tiny):
    shardsmith.build(real_data / "ljspeech", out, model=tiny, **IN_PROCESS)
    written = [line.split("|") for line in (real_data / "ljspeech/metadata.csv").read_text().splitlines()]
    assert [[row["key"], row["text"]] for row in shardsmith.read(out)] == [cells[:2] for cells in written]
    normalised = rows_of(real_data / "ljspeech", text_column="3")["train"]
    assert [row.fields["text"] for row in normalised] == [cells[2] for cells in written]


def test_a_nemo_manifest_from_another_machine(real_data, tmp_path, out):
    source = real_data / "nemo-an4-manifest-only"
    with pytest.raises(ShardsmithError, match=r"an406-fcaw-b\.wav.*--media-root"):
        shardsmith.build(source, out, processor="audio")
    paths = [json.loads(line)["audio_filepath"] for line in (source / "test_manifest.json").open()]
    root = write_files(tmp_path / "an4", dict.fromkeys(path.partition("/an4/")[2] for path in paths))
    summary = shardsmith.build(source, out, processor="audio", media_root=root, **IN_PROCESS)
    assert summary["splits"]["test"]["rows"] == 130
