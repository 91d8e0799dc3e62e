import gzip
import json
import pickle
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardsmith.corpus import json_rows, json_stream
from shardsmith.corpus.json_rows import read_json
from shardsmith.corpus.json_values import json_text
from shardsmith.errors import Reject, ShardsmithError

ROWS = [
    {"id": "007", "text": 'é 你 \u2028 "}] 😀'},
    {"id": 2, "list": [None, True, {"a": -1.5e-9}]},
    {"id": "NA"},
]
ARRAY = json.dumps(ROWS, ensure_ascii=False, indent=2)
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6
)
objects = st.dictionaries(st.text(), values, max_size=3)


def read(path, piece=1 << 18, encoding=None, reader=json_rows.read_json_rows):
    with mock.patch.object(json_stream, "_PIECE", piece):
        return list(reader(path, "a.json", encoding))


def fields(rows):
    return [row.source if isinstance(row, Reject) else row.fields for row in rows]


@pytest.mark.parametrize("text", [ARRAY, LINES], ids=["array", "lines"])
@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n \n" + text.replace("\n", "\n\n"),
        lambda text: text.strip(),
        lambda text: text + "\x1a",
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_any_way_of_saving_gives_the_same_rows(save, text, saved):
    assert fields(read(save(saved(text)))) == ROWS


@pytest.mark.parametrize(
    "text",
    [
        "".join(json.dumps(row, indent=2) + "\n" for row in ROWS),
        "".join(map(json.dumps, ROWS)),
        LINES.replace("}\n", "},\n"),
        json.dumps(ROWS)[:-1] + ",]",
        LINES.replace("}]}", "}, ],\t}"),
        f"```json\n{ARRAY}\n```",
        f"// by hand\n{ARRAY}",
        f"# by hand\n{LINES}",
        json.dumps(ROWS[:1]) + "\n\ufeff" + json.dumps(ROWS[1:]),
    ],
)
def test_joined_and_hand_edited_files(save, text):
    assert fields(read(save(text))) == fields(read(save(text), piece=1)) == ROWS


def test_a_comma_in_a_string_is_never_taken_for_a_trailing_one(save):
    assert fields(read(save('{"a": ",]", "b": [",}",],}\n{"a": ",]"]}'))) == [
        {"a": ",]", "b": [",}"]},
        "a.json line 2",
    ]


@given(
    st.lists(objects, max_size=4),
    st.integers(1, 40),
    st.sampled_from([None, 1]),
    st.booleans(),
    st.booleans(),
)
def test_rows_do_not_depend_on_where_pieces_end(save, rows, piece, indent, escaped, as_array):
    parts = [json.dumps(part, indent=indent, ensure_ascii=escaped) for part in ([rows] if as_array else rows)]
    path = save("\n".join(parts))
    assert fields(read(path, piece)) == rows
    assert read(path, piece) == read(path)


@given(objects, st.integers(1, 40))
def test_members_are_those_of_the_whole_object(save, members, piece):
    path = save(json.dumps(members))
    assert read(path, piece, reader=json_rows.read_json_members) == list(members.items())
    assert read_json(path, "a.json", None) == members


@pytest.mark.parametrize("text", ["", "[1]", '{"a": 1', '{"a" 1}', '{"a": }', '{"a": 1} x', "{a: 1}"])
def test_what_is_no_object_has_no_members(save, text):
    with pytest.raises(ShardsmithError, match=r"a\.json line 1 "):
        read(save(text), reader=json_rows.read_json_members)
    if text != "[1]":
        with pytest.raises(ShardsmithError, match=r"a\.json line 1 "):
            read_json(save(text), "a.json", None)


@given(st.integers(0, 2), st.integers(1, 40), st.data())
def test_a_line_cut_anywhere_costs_only_that_row(save, broken, piece, data):
    lines = LINES.encode().splitlines()
    lines[broken] = lines[broken][: data.draw(st.integers(1, len(lines[broken]) - 1))]
    expected = [f"a.json line {broken + 1}" if at == broken else row for at, row in enumerate(ROWS)]
    assert fields(read(save(b"\n".join(lines)), piece)) == expected


@pytest.mark.parametrize(
    "line",
    ["null", "[INFO] done", "{'id': 1}", '{"id": 007}', '{"a": ' + "[" * 200_000],
    ids=lambda line: line[:12],
)
def test_a_line_that_is_no_object_is_one_reject(save, line):
    assert fields(read(save(f"{{}}\n{line}\n{{}}"))) == [{}, "a.json line 2", {}]


def test_a_broken_row_of_many_lines_is_one_reject(save):
    broken = json.dumps({"turns": [{"a": 1}, {"b": 2}]}, indent=2).replace("1", "one")
    first, reject, last = read(save(f"{{}}\n{broken}\n{{}}"), piece=7)
    assert (first.fields, last.fields) == ({}, {})
    assert str(reject) == "a.json line 2: the row is not valid JSON (expecting value at column 12 of line 5)"


def test_an_item_that_is_no_object_is_a_reject(save):
    assert fields(read(save('[{},\n12345, "a"]'), piece=2)) == [
        {},
        "a.json line 2, row 2",
        "a.json line 2, row 3",
    ]


def test_an_array_cut_anywhere_is_an_error_and_never_fewer_rows(save):
    for length in range(1, len(ARRAY)):
        with pytest.raises(ShardsmithError, match=r"a\.json.* cut"):
            read(save(ARRAY[:length]), piece=16)
    with pytest.raises(ShardsmithError, match=r"a\.json is cut"):
        read(save(gzip.compress(LINES.encode())[:-9]))


def test_a_broken_array_is_reported_without_reading_on(save):
    path = save(gzip.compress(b'[{},\n{"a": oops}' + b", {}" * 200_000)[:-9])
    with pytest.raises(
        ShardsmithError, match=r"line 2 is not valid JSON \(expecting value at column 7, in row 2\)"
    ):
        read(path, piece=64)


@given(st.text('{}[]",:\n \\a1e-/#', max_size=40), st.integers(1, 9))
def test_any_text_gives_the_same_rows_or_message_at_any_piece_size(save, text, piece):
    def outcome(piece):
        try:
            return [str(row) for row in read(save(text), piece)]
        except ShardsmithError as error:
            return str(error)

    assert outcome(piece) == outcome(1000)


def test_another_encoding_is_asked_for_and_then_read(save):
    path = save('{"a": 1,\n"b": "café"}'.encode("cp1252"))
    for reader in (json_rows.read_json_rows, json_rows.read_json_members, read_json):
        with pytest.raises(ShardsmithError, match=r"a\.json line 2 .*--encoding"):
            read(path, reader=reader)
    assert fields(read(path, encoding="cp1252")) == [{"a": 1, "b": "café"}]


def test_numbers_keep_their_spelling(save):
    text = '{"a": [1.50, 1e3, 1E+3, -0, 0.00000010, NaN, -Infinity, 1e999, ' + "9" * 5000 + '], "b": "007"}'
    (row,) = read(save(text), piece=5)
    assert json_text(row.fields) == json_text(pickle.loads(pickle.dumps(row.fields))) == text
    assert row.fields["a"][:2] == [1.5, 1000] and str(row.fields["a"][0]) == "1.50"
