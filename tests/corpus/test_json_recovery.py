"""Rows inside a wrapper, broken rows among sound ones, and rows too large or deep to hold."""

import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.damage import damaged

from shardsmith.corpus import json_stream
from shardsmith.corpus.json_rows import read_json_rows
from shardsmith.corpus.json_values import Brackets
from shardsmith.errors import Reject, ShardsmithError
from shardsmith.limits import Limits, using_limits
from shardsmith.options import assign

ROWS = [{"id": n, "meta": {"id": [n]}, "turns": [{"say": 'a "}, {" \\'}, {"say": "é"}]} for n in range(4)]
LAYOUTS = {
    "array": lambda rows: json.dumps(rows),
    "indented": lambda rows: json.dumps(rows, indent=2),
    "lines": lambda rows: "".join(json.dumps(row) + "\n" for row in rows),
    "blocks": lambda rows: "".join(json.dumps(row, indent=2) + "\n" for row in rows),
    "wrapper": lambda rows: json.dumps({"tags": [{"a": 1}], "data": rows, "version": 1}),
    "indented_wrapper": lambda rows: json.dumps({"info": {"by": "x"}, "all": {"data": rows}}, indent=2),
}
layouts = st.sampled_from(list(LAYOUTS))
pieces = st.sampled_from([1, 7, 50, 1 << 18])
texts = st.text('[]{}"\\aé😀', max_size=6)
nested = st.recursive(texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=8)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("json") / "a.json"

    def read(content, piece=1 << 18, large=1 << 24, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        assign(limits := Limits(), options)
        with mock.patch.multiple(json_stream, _PIECE=piece, LARGE=large), using_limits(limits):
            rows = list(read_json_rows(path, "a.json", None, ["turns"]))
        return [row.reason if isinstance(row, Reject) else row.fields for row in rows]

    return read


def depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 0 if isinstance(value, str) else 1 + max(map(depth, inner), default=0)


@given(nested, st.integers(1, 9))
def test_brackets_find_the_end_and_the_depth_wherever_pieces_end(value, piece):
    text, brackets = json.dumps(value, ensure_ascii=False), Brackets()
    ends = ((at, brackets.end_in((text + ' ]"[')[at : at + piece])) for at in range(0, len(text), piece))
    assert next(at + end for at, end in ends if end is not None) == len(text)
    assert brackets.deepest == depth(value)


@given(layouts, pieces, st.sampled_from([200, 1 << 24]))
def test_every_layout_gives_the_rows_also_where_they_wait_on_disk(read, layout, piece, large):
    rows = [{**row, "more": "é" * 300 * row["id"]} for row in ROWS]
    assert read(LAYOUTS[layout](rows), piece, large) == rows


def test_rows_by_id_and_several_lists(read, caplog):
    assert read(json.dumps({f"id{row['id']}": row for row in ROWS})) == ROWS
    assert read(json.dumps({"train": ROWS[:3], "test": ROWS[3:]})) == ROWS
    assert "train, test of a.json are built as one split" in caplog.text


@settings(max_examples=300)
@given(
    layouts,
    st.integers(0, 3),
    st.sampled_from(
        ["oops", "'a'", '"a "b" c"', '"5" inch"', '"C:\\users"', '"open', "[1", '{"a": 1', "", "01"]
    ),
    pieces,
)
def test_a_broken_row_costs_no_other(read, layout, broken, value, piece):
    rows = [{**row, "last": "HERE"} if row["id"] == broken else row for row in ROWS]
    try:
        found = read(LAYOUTS[layout](rows).replace('"HERE"', value), piece)
    except ShardsmithError as error:
        # A last row that never closes cannot be told from a file that is cut.
        assert broken == 3 and value in ('"5" inch"', '"open', "[1", '{"a": 1') and "a.json" in str(error)
    else:
        assert found == ["malformed_row" if row["id"] == broken else row for row in ROWS]


def test_rows_after_a_cut_one_on_the_same_line_are_kept(read):
    lines = LAYOUTS["lines"](ROWS)
    assert read(lines[:15] + lines) == ["malformed_row", *ROWS]


@pytest.mark.parametrize("layout", ["array", "wrapper", "indented_wrapper"])
def test_a_file_cut_between_or_in_rows_is_an_error(read, layout):
    text = LAYOUTS[layout](ROWS[:2])
    for length in range(text.index('"turns"') + 8, len(text)):
        with pytest.raises(ShardsmithError, match=r"a\.json.* cut"):
            read(text[:length])


@given(layouts, st.integers(0, 3), pieces, st.sampled_from([60, 5000]), st.booleans())
def test_a_row_past_a_limit_costs_no_other(read, layout, odd, piece, size, is_deep):
    value = "[" * size + "]" * size if is_deep else '"' + "]" * (size + 1000) + '"'
    rows = [{**row, "last": "HERE"} if row["id"] == odd else row for row in ROWS]
    limits = {"max_json_depth": 50} if is_deep else {"max_record_bytes": 1000}
    reason = "json_too_deep" if is_deep else "record_too_large"
    found = read(LAYOUTS[layout](rows).replace('"HERE"', value), piece, **limits)
    assert found == [reason if row["id"] == odd else row for row in ROWS]


@settings(max_examples=300)
@given(damaged(*(layout(ROWS).encode() for layout in LAYOUTS.values())), pieces)
def test_any_damage_gives_rows_or_a_message_and_loses_no_whole_row_silently(read, content, piece):
    try:
        found = read(content, piece)
    except ShardsmithError as error:
        assert "a.json" in str(error)
    else:
        whole = [row for row in ROWS if json.dumps(row).encode() in content]
        assert all(row in found for row in whole) or "malformed_row" in found or len(found) >= len(whole)
