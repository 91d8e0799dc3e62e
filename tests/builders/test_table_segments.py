"""`speech_table`: columns of times, channels and speakers, and workbooks."""

from datetime import time, timedelta
from itertools import pairwise

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.outputs import IN_PROCESS
from support.speech import listed, sound_file, tone, write_files

import shardsmith
from shardsmith import Reject, ShardsmithError, UsageError
from shardsmith.media import segment


def spans(folder, header, *cells, **options):
    """Each row's start, end and channel, or its reject's detail."""
    rows = "".join(f"a.wav\tText {number}\t{row}\n" for number, row in enumerate(cells))
    write_files(folder, {"list.tsv": f"audio\ttext\t{header}\n{rows}".replace("|", "\t"), "a.wav": b"x"})
    return [
        row.detail
        if isinstance(row, Reject)
        else tuple(getattr(row.fields["audio"], name, None) for name in ("start", "end", "channel"))
        for row in listed("speech_table", folder, **options)["train"]
    ]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Start (s)|End (s)", "0.5|2.25"),
        ("Start [ms]|End [ms]", "500|2250"),
        ("onset|offset", "0.5|2.25"),
        ("Onset (s)|Offset (s)", "0.5|2.25"),
        ("start|finish", "0.5|2.25"),
        ("tmin|tmax", "0.5|2.25"),
        ("start|dur", "0.5|1.75"),
        ("t_start|t_end", "0,5|2,25"),
        ("Begin Time - ss.msec|End Time - ss.msec", "0.5|2.25"),
        ("Begin Time - hh:mm:ss.ms|End Time - hh:mm:ss.ms", "00:00:00.500|00:00:02.250"),
        ("Begin Time - msec|Duration - msec", "500|1750"),
        ("start_ms|end_ms", "500|2,250"),
        ("start_ms|end_ms", "500|2.250"),
        ("start|end", "500ms|2,250 ms"),
        ("start|end", "0,500|2,250"),
        ("start_ms|end_ms", "5.00E+02|2\u202f250"),
    ],
)
def test_usual_headers_and_spellings_give_the_same_segment(header, cells, tmp_path):
    assert spans(tmp_path, header, cells) == [(0.5, 2.25, None)]


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("start|end", ["990|1,020"], [(990, 1020)]),
        ("start|end", ["1,020|1,024.5"], [(1020, 1024.5)]),
        ("start|end", ["1.020|1.024,5"], [(1020, 1024.5)]),
        ("start|end", ["1,020|1,5", "100|101"], [(1.02, 1.5), (100, 101)]),
        ("start_ms|end_ms", ["500.000|750.000"], [(0.5, 0.75)]),
        ("start_ms|end_ms", ["500.125|1500.125"], [(0.500125, 1.500125)]),
        ("start_ms|end_ms", ["1,000,000|1,002,000"], [(1000, 1002)]),
    ],
)
def test_the_rest_of_the_column_decides_what_a_mark_means(header, cells, expected, tmp_path):
    assert [span[:2] for span in spans(tmp_path, header, *cells)] == expected


@given(st.lists(st.integers(1, 10**7), min_size=2, max_size=6, unique=True), st.sampled_from(["", ",", "."]))
def test_milliseconds_survive_any_thousands_mark(tmp_path_factory, times, mark):
    times = [0, *sorted(times)]
    pairs = list(pairwise(times))
    cells = [f"{start:,}|{end:,}".replace(",", mark) for start, end in pairs]
    found = spans(tmp_path_factory.mktemp("c"), "start_ms|end_ms", *cells)
    assert found == [(start / 1000, end / 1000, None) for start, end in pairs]


def test_by_itself_such_a_time_is_ambiguous():
    with pytest.raises(Reject, match="may mark thousands or decimals"):
        segment(shardsmith.Media("a.wav", "a.wav"), "1,500ms")


def test_an_empty_start_is_no_zero(tmp_path):
    assert spans(tmp_path, "start|end", "1|2", "|7", "|", "8|") == [
        (1, 2, None),
        "its start is empty",
        "its start is empty",
        (8, None, None),
    ]
    lines = '{"audio": "a.wav", "text": "A", "duration": 2}\n{"audio": "a.wav", "text": "B", "offset": 2}'
    rows = listed("speech_table", write_files(tmp_path, {"nemo.jsonl": lines}) / "nemo.jsonl")["train"]
    assert [(row.fields["audio"].start, row.fields["audio"].end) for row in rows] == [(0, 2), (2, None)]


def test_flags_name_any_columns_and_the_unit(tmp_path):
    options = {"start_column": "Von", "end_column": "bis", "channel_column": "side", "time_unit": "ms"}
    assert spans(tmp_path, "von|bis|side", "500|900|B", **options) == [(0.5, 0.9, 1)]
    assert spans(tmp_path, "start|len_ms", "1|500", duration_column="len_ms") == [(1, 1.5, None)]
    with pytest.raises(UsageError, match=r"no column vom for --start-column\. Did you mean von"):
        spans(tmp_path, "von|bis", "1|2", start_column="vom")
    with pytest.raises(UsageError, match="start_sample counts samples or frames"):
        spans(tmp_path, "start_sample", "16000", start_column="start_sample")
    with pytest.raises(UsageError, match="--end-column has no use with --no-segments"):
        spans(tmp_path, "bis", "2", end_column="bis", segments=False)


@pytest.mark.parametrize(
    ("cells", "channels"),
    [
        ("0 1", [0, 1]),
        ("1 2", [0, 1]),
        ("0.0 1.0", [0, 1]),
        ("3 17", [None] * 2),
        ("A b", [0, 1]),
        ("right L", [1, 0]),
        ("1 1", [None] * 2),
        ("BBC CNN", [None] * 2),
    ],
)
def test_a_column_called_channel_counts_if_it_holds_channels(cells, channels, tmp_path):
    found = spans(tmp_path, "start|end|channel", *(f"1|2|{cell}" for cell in cells.split()))
    assert [span[2] for span in found] == channels


def test_it_needs_no_times_but_must_differ_within_a_recording(tmp_path):
    assert spans(tmp_path, "channel", "A", "B") == [(0, None, 0), (0, None, 1)]
    files = {"list.tsv": "audio,text,start,channel\na.wav,Hi,1,1\nb.wav,Ho,1,2\n", "b.wav": b"x"}
    rows = listed("speech_table", write_files(tmp_path, files))["train"]
    assert [row.fields["audio"].channel for row in rows] == [None, None]


def test_each_speaker_gets_their_own_channel(tmp_path, out):
    stereo = sound_file(np.stack([tone(1), tone(1) / 100], axis=1))
    table = "audio,text,who,side\ncall.wav,Hello,ann,0\ncall.wav,Hm,bob,1\n"
    source = write_files(tmp_path / "c", {"list.csv": table, "call.wav": stereo})
    shardsmith.build(
        source, out, processor="audio", channel_column="side", speaker_column="who", **IN_PROCESS
    )
    rows = [(row["key"], row["speaker"], row["audio"]["array"].max() > 0.1) for row in shardsmith.read(out)]
    assert rows == [("call_0", "ann", True), ("call_1", "bob", False)]


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_gives_what_its_cells_show(tmp_path, caplog):
    rows = [
        ["Calls of May"],
        [],
        ["ID", "Audio File", "Text", "Start", "End"],
        ["007", "a.wav", 'He said "no,_x000D_\nnot\tnow', 0.1 + 0.2, 2],
        [8, "a.wav", 1999, time(0, 0, 3, 500000), timedelta(hours=25)],
        [9, None, "Lost"],
    ]
    write_workbook(write_files(tmp_path, {"a.wav": b"x"}) / "calls.xlsx", may=rows, june=[["later"]])
    write_files(tmp_path, {"~$calls.xlsx": b"\x03ann\0\0"})
    first, second, lost = listed("speech_table", tmp_path)["train"]
    assert [
        (row.key, row.fields["text"], row.fields["audio"].start, row.fields["audio"].end)
        for row in (first, second)
    ] == [
        ("007", 'He said "no,\nnot\tnow', 0.3, 2),
        ("8", "1999", 3.5, 90000),
    ]
    assert lost.source.endswith("calls.xlsx line 6") and "only the sheet may is read, not june" in caplog.text


def test_a_workbook_beside_its_export_is_not_read_again(tmp_path, out):
    source = write_files(tmp_path / "c", {"a.wav": None, "calls.csv": "audio,text\na.wav,Hi\n"})
    book = write_workbook(source / "calls.xlsx", calls=[["audio", "text"], ["a.wav", "Hi"]])
    summary = shardsmith.build(source, out, processor="audio", **IN_PROCESS)
    assert len(shardsmith.read(out)) == 1 and summary["unused"]["annotations"]["examples"] == ["c/calls.xlsx"]
    book.write_bytes(book.read_bytes()[:-100])
    with pytest.raises(ShardsmithError, match=r"calls\.xlsx is cut or damaged"):
        shardsmith.build(book, out, processor="audio", **IN_PROCESS)
