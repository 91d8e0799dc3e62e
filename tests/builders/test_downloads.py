"""What the builders of well-known speech corpora all do."""

import gzip
import shutil

import pytest
from support.downloads import DOWNLOADS, rows_of
from support.speech import listed, write_files

from shardsmith import Record, ShardsmithError, UsageError
from shardsmith.api import find_corpus
from shardsmith.building.registry import working
from shardsmith.corpus import open_archive

each_download = pytest.mark.parametrize("name", DOWNLOADS)


def facts(name, source):
    return [
        (split, row.key, row.speaker, {**row.fields, "audio": clip.found and clip.read()})
        if isinstance(row, Record) and (clip := row.fields["audio"])
        else (split, row.key, row.reason)
        for split, rows in listed(name, source).items()
        for row in rows
    ]


@each_download
def test_a_zip_is_read_in_place_with_the_same_rows(name, tmp_path):
    source = write_files(tmp_path / "corpus", DOWNLOADS[name]())
    shutil.make_archive(source, "zip", source)
    in_zip = open_archive(tmp_path / "corpus.zip", in_place=True)
    assert find_corpus(in_zip)[0] == name
    assert facts(name, in_zip) == facts(name, source) != []


@each_download
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_lists_that_windows_saved_give_the_same_rows(name, encoding, tmp_path):
    def resaved(path, content):
        text = gzip.decompress(content).decode() if path.endswith("l.gz") else content
        return f"\n{text}\n".replace("\n", "\r\n").encode(encoding) if isinstance(text, str) else content

    files = DOWNLOADS[name]()
    source = write_files(tmp_path / "saved", {path: resaved(path, files[path]) for path in files})
    assert find_corpus(source)[0] == name
    assert facts(name, source) == facts(name, write_files(tmp_path / "clean", files))


@each_download
def test_no_other_one_claims_it_and_it_says_what_an_empty_folder_lacks(name, tmp_path):
    source = write_files(tmp_path / "corpus", DOWNLOADS[name]())
    assert [other for other in DOWNLOADS if working("builders")[other].detect(source)] == [name]
    (tmp_path / "empty").mkdir()
    with pytest.raises(ShardsmithError, match="Name "):
        listed(name, tmp_path / "empty")


@each_download
def test_the_users_own_list_above_it_still_wins(name, tmp_path):
    write_files(tmp_path / "download", DOWNLOADS[name]())
    lists = {
        "train.csv": "audio,text\ndownload/a.wav,hello\n",
        "a.ndjson": '{"audio": "a.wav", "text": "hi"}',
    }
    for file, text in lists.items():
        write_files(tmp_path, {file: text})
        assert find_corpus(tmp_path)[0] == "speech_table"
        (tmp_path / file).unlink()


@pytest.mark.parametrize(
    ("name", "source", "options"),
    [
        ("fleurs", "de_de/train.tsv", {"audio_column": "2", "text_column": "4"}),
        ("libritts", "LibriTTS/dev-clean/84/121/84_121.trans.tsv", {"text_column": "3"}),
        ("covost", "fr", {"text_column": "Sentence"}),
        ("spontaneous_speech", "ss-corpus-cy.tsv", {"text_column": "prompt"}),
    ],
)
def test_the_flags_of_a_table_give_its_keys_and_columns(name, source, options, tmp_path):
    def cells(builder):
        splits = listed(builder, tmp_path / source, **options, keep_columns=True, segments=False)
        rows = [(split, row) for split, rows in splits.items() for row in rows]
        return [(split, row.key, {**row.fields, "audio": 0, "language": 0}) for split, row in rows]

    write_files(tmp_path, DOWNLOADS[name]())
    assert cells(name) == cells("speech_table")
    with pytest.raises(UsageError, match="no column words for --text-column"):
        rows_of(name, tmp_path / source, text_column="words")
