"""A builder's parts, each in a process of its own and in any order, give the rows and notices of one pass."""

import json

import pytest
from support.conversations import chat
from support.images import tar_of
from support.parts import ONE_PASS, comparable, in_workers, parts_of_size
from support.speech import write_files

from shardsmith.building import registry
from shardsmith.corpus.parts import using_workers
from shardsmith.options import assign

ROWS = range(24)


def lines(rows, odd):
    rows = list(rows)
    return "\n".join([*rows[:11], odd, *rows[11:]])


def clips(folder, suffix):
    return {f"{folder}/{n}{suffix}": "x" for n in ROWS if n % 7 != 3}


CORPORA = {
    "common_voice": {
        "train.tsv": "client_id\tpath\tsentence\n"
        + lines((f"ann\t{n}.mp3\t{'la ' * 20}" for n in ROWS), "cut"),
        **clips("clips", ".mp3"),
    },
    "image_folder": {
        **clips("train/n00000001", ".jpg"),
        **{f"train/n0000000{n}/{name}": "x" for n in (1, 2) for name in ("in/a.png", "notes.txt")},
        "train/n00000003.tar": tar_of({"a.jpg": b"x", "a.xml": b"x"}),
        "train/stray.jpg": "x",
    },
    "librispeech": {f"1/{n}/1-{n}.trans.txt": f"1-{n}-0 HI\n1-{n}-1 HO" for n in range(70)},
    "sharegpt": {
        "a.jsonl": lines((json.dumps(chat("<image>", image=f"i/{n}.png")) for n in ROWS), '{"messages": ['),
        "b.json": json.dumps({"old": [chat()], "new": [chat()]}),
        **clips("i", ".png"),
    },
    "speech_table of pipes": {
        "metadata.csv": lines((f"{n}|{'la ' * 20}" for n in ROWS), "cut"),
        **clips("wavs", ".flac"),
        "wavs/20.wav": "x",
    },
    "speech_table of JSON": {
        "manifest.jsonl": lines(
            (
                json.dumps({"audio": f"a/{n}.wav", "text": "hi", "split": ["train", "dev"][n % 2]})
                for n in ROWS
            ),
            '{"audio": "a/0.wav", "text": "late", "offset": 1, "lang": "en"}\n{"audio',
        ),
        **clips("a", ".wav"),
    },
}


def opened(name, source, **options):
    builder = registry.working("builders")[name.split()[0]].without_cache()
    builder.source = source
    assign(builder, options)
    return builder


@pytest.mark.parametrize("name", CORPORA)
def test_parts_give_the_rows_of_one_pass(name, tmp_path, caplog):
    def listed(size, run):
        caplog.clear()
        with parts_of_size(size), using_workers(1 if run is list else 2):
            columns = (builder := opened(name, tmp_path)).columns()
            rows = {split: comparable(run(builder.records(split))) for split in builder.splits()}
            return columns, rows, caplog.messages, len(list(builder.records("train").parts))

    write_files(tmp_path, CORPORA[name])
    *expected, _ = listed(ONE_PASS, list)
    *found, parts = listed(500, in_workers)
    assert found == expected and parts > 1


@pytest.mark.parametrize("name", ["sharegpt", "speech_table of JSON"])
def test_a_corpus_with_downloads_is_listed_in_parts_too(name, tmp_path):
    write_files(tmp_path, CORPORA[name])
    assert hasattr(opened(name, tmp_path, allow_remote=True).records("train"), "parts")


def test_a_subclass_may_wrap_the_json_rows(tmp_path):
    class First(registry.working("builders")["sharegpt"]):
        def read_json_rows(self, path, row_fields=()):
            yield next(super().read_json_rows(path, row_fields))

    builder = First.without_cache()
    builder.source = write_files(tmp_path, CORPORA["sharegpt"]) / "a.jsonl"
    assert [row.source.rpartition("/")[2] for row in builder.records("train")] == ["a.jsonl line 1"]
