"""The columns that builders do not keep, as `Record.cells` has them."""

import json

import pytest
from support.conversations import chat, save_rows
from support.corpora import write_corpus
from support.downloads import cut, json_lines, supervision, talk
from support.images import plain, tar_of
from support.speech import listed, write_files

from shardsmith import Record
from shardsmith.corpus.trace import Trace, tracing

# Of the first record; and a column that the account still has to call unread.
CELLS = {
    "common_voice": ({"client_id": "speaker0", "down_votes": "0"}, "down_votes"),
    "covost": ({"client_id": "ann", "path": "a.wav"}, None),
    "fleurs": ({"gender": "FEMALE", "num_samples": "8000", "transcription": "es regnet"}, "7"),
    "gigaspeech": ({"aid": "POD1", "title": "A", "sid": "POD1_S0", "end_time": 0.5}, "title"),
    "kaldi": ({"recording_id": "talk"}, None),
    "lhotse_cuts": ({"id": "one", "recording_id": "talk", "duration": 1}, "recording_id"),
    "libritts": ({"chapter_id": "121", "text_normalized": '"Number five," he said.'}, "3"),
    "mls": ({"book_id": "77"}, None),
    "nemo_tarred": ({"shard_id": "0", "lang": "en"}, None),
    "spontaneous_speech": ({"prompt": "Pam?", "duration_ms": "500"}, "prompt"),
    "stm": ({"recording_id": "Dev_2009", "start": "0.5", "label": "o,f0,female"}, None),
}


def first_record(builder, source, **options):
    rows = (row for rows in listed(builder, source, **options).values() for row in rows)
    return next(row for row in rows if isinstance(row, Record))


def picked(record, names):
    return {name: dict.get(record.cells, name) for name in names}


@pytest.mark.parametrize("builder", CELLS)
def test_they_are_passed_and_do_not_count_as_read(builder, tmp_path):
    expected, unread = CELLS[builder]
    write_corpus(builder, source := tmp_path / "corpus")
    with tracing(trace := Trace()):
        assert picked(first_record(builder, source), expected) == expected
    assert not unread or unread in {column for _, column in trace.unread_columns()}


@pytest.mark.parametrize("allow_remote", [False, True])
def test_a_tables_segment_keeps_them_and_its_speaker(tmp_path, allow_remote):
    table = "audio,text,speaker,start,end,Room Name\na.wav,Hi,ann,0,1,hall\n"
    source = write_files(tmp_path, {"list.csv": table, "a.wav": talk()})
    record = first_record("speech_table", source, allow_remote=allow_remote)
    assert (record.speaker, record.cells["room_name"], record.fields["audio"].end) == ("ann", "hall", 1)


def test_a_cut_has_what_its_supervisions_agree_on(tmp_path):
    said = [supervision(name, at, 1, gender="f", custom={"take": at}) for at, name in enumerate("ab")]
    files = {"cuts.jsonl": json_lines(cut("both", 0.5, 2, *said, custom={"snr": 9})), "talk.wav": talk()}
    source, names = write_files(tmp_path, files), ["gender", "take", "snr", "start"]
    assert list(picked(first_record("lhotse_cuts", source), names).values()) == ["f", None, 9, 0.5]
    trimmed = first_record("lhotse_cuts", source, trim_to_supervisions=True)
    assert list(picked(trimmed, names).values()) == ["f", 0, 9, 0.5]


def test_json_fields_are_as_parsed(tmp_path):
    more = {"score": 0.5, "source": "web"}
    save_rows(tmp_path / "chats.jsonl", [chat("What?") | more])
    assert picked(first_record("sharegpt", tmp_path / "chats.jsonl"), more) == more
    write_files(tmp_path, {"tars/0.tar": tar_of({"a.jpg": plain(), "a.json": json.dumps(more).encode()})})
    assert first_record("webdataset", tmp_path / "tars").cells == more
