"""A file that is read in parts gives the rows, rejects, line numbers and errors of one pass."""

import gzip
import json
import os
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.parts import ONE_PASS, comparable, in_workers, parts_of_size

from shardsmith import ShardsmithError
from shardsmith.corpus import Parts, Table, read_json_rows, spans
from shardsmith.corpus.json_stream import Window
from shardsmith.corpus.parts import using_workers
from shardsmith.limits import Limits, using_limits
from shardsmith.options import assign

ROW = '{"id": 1.50, "turns": [{"say": "é \\" }, {"}]}'
ODD_JSON = [
    *("", "  ", "// note", "```json", "oops", "[", "]", "{", "}", "{}", "\x1a", "\udcff", '{"a": "\udcff"}'),
    *(f"\ufeff{ROW}", f"{ROW},", f" {ROW}", ROW + ROW, ROW[:15] + ROW, f"[{ROW}]", f'{{"data": [{ROW}]}}'),
    *('{"a": [1,]}', '{"a": "two\nlines"}', '{": 1}', '{"a":', '{"a": [', ', "b":', '"}', "{\n  oops"),
    json.dumps(json.loads(ROW), indent=1),
    *(f'{{"a": [\n{ROW}\n]}}', f'{{"a":\n{ROW}\n}}', f'{{"a": [\n{ROW},\n{ROW}\n]}}'),
    f'{{"deep": {"[" * 9}{"]" * 9}}}',
    f'{{"long": "{"é" * 99}"}}',
]
ODD_CELLS = [
    *("", " ", ",,", "```", "path,text,n", "\ufeffPath,Text,N", "\ufeffa,b,1", "# note", "a,b", "a,b,1,,"),
    *('a,"two\nlines",1', 'a,"open', 'shut",1', 'a,5" inch,1', '"a","b,""c""",1', 'a,"b\n\nc,d,e\nf",1'),
    *("a,b,1\x1a", "a,\udcff,1", f"a,{'é' * 99},1"),
]


def files(first, sound, odd):
    """Runs of sound lines among odd and cut ones."""
    cut = st.integers(1, len(sound)).map(lambda length: sound[:length])
    lines = st.one_of(st.just(sound), st.just(f"{sound}\n{sound}\n{sound}"), st.sampled_from(odd), cut)
    ended = st.tuples(lines, st.sampled_from(["\n", "\n", "\n", "\r\n", "\r"])).map("".join)
    text = st.tuples(st.sampled_from(first), st.lists(ended, min_size=12, max_size=30).map("".join), lines)
    return text.map(lambda pieces: "".join(pieces).encode(errors="surrogateescape"))


def limited(is_tight):
    assign(limits := Limits(), {"max_record_bytes": 100, "max_json_depth": 5} if is_tight else {})
    return using_limits(limits)


def count(rows):
    return len(list(rows.parts))


@settings(max_examples=200)
@given(
    files([f"{ROW}\n", f"\ufeff{ROW}\r\n", f"# note\n{ROW}\n", ""], ROW, ODD_JSON),
    st.integers(100, 300),
    st.sampled_from([(), ("turns",)]),
    st.sampled_from([None, "latin-1"]),
    st.booleans(),
)
def test_json_lines(save, content, size, fields, encoding, is_tight):
    path = save(content)
    with limited(is_tight):
        with parts_of_size(ONE_PASS), mock.patch.object(Window, "plain_lines", return_value=()):
            expected = comparable(read_json_rows(path, "a", encoding, fields))
        with parts_of_size(size):
            assert comparable(read_json_rows(path, "a", encoding, fields)) == expected


@settings(max_examples=200)
@given(
    files(
        ["path,text,n\n", '\ufeff"path","text","n"\r\n', "a,b,c\n" * 9 + "path,text,n\n"], "é,b,1", ODD_CELLS
    ),
    st.integers(16, 80),
    st.sampled_from([b",", b"\t", b"|"]),
    st.sampled_from([None, "cp1252"]),
    st.booleans(),
)
def test_tables(save, content, size, separator, encoding, is_tight):
    path = save(content.replace(b",", separator))
    # The header is looked for in few lines, so that a wrong encoding is met among the rows.
    with limited(is_tight), parts_of_size(size), mock.patch("shardsmith.corpus.tables._LINES_TO_SNIFF", 10):
        try:
            table = Table(path, "t", ["path", "text"], encoding=encoding)
        except ShardsmithError:
            return
        assert comparable(table.parts()) == comparable(table)


@pytest.mark.parametrize(
    ("content", "is_cut"),
    [
        (f"{ROW}\n".encode() * 40, True),
        (f"{ROW}\r\n".encode("utf-8-sig") + f"{ROW}\r\n".encode() * 40, True),
        (f"{ROW}\n".encode() * 7, False),
        ((f"{ROW}\n" * 40).encode("utf-16"), False),
        (gzip.compress(f"{ROW}\n".encode() * 40, 0), False),
        (("[\n" + f"{ROW}\n" * 40 + "]").encode(), False),
        (('{"data": [\n' + f"{ROW}\n" * 40 + "]}").encode(), False),
    ],
    ids=["lines", "windows", "small", "utf-16", "gzip", "array", "wrapper"],
)
def test_what_is_cut(save, content, is_cut):
    with parts_of_size(200):
        assert (count(read_json_rows(save(content), "a", None, ["turns"])) > 1) == is_cut


def test_a_file_is_scanned_only_as_far_as_it_is_read(save):
    table = Table(save("a,b\n" + "1,2\n" * 1000), "t", ["a"])
    with parts_of_size(40), mock.patch.object(spans, "_count_lines", wraps=spans._count_lines) as scan:
        assert next(table.parts()).source == "t line 2"
    assert scan.call_count == 1


@pytest.mark.parametrize("run", [list, in_workers])
def test_results_reach_their_own_finish_through_pipe_and_chain(run):
    def part():
        yield 1
        return "done"

    def times(rows, factor):
        return (row * factor for row in rows)

    finished = []
    several = [Parts([part, part], finished.append).pipe(times, 2), [3], Parts([part], finished.append)]
    assert run(Parts.chain(several).pipe(times, 10)) == [20, 20, 30, 10]
    assert finished == [["done", "done"], ["done"]]


def test_rows_that_were_taken_are_not_given_again():
    rows = Parts([lambda: "ab", lambda: "c"])
    assert (rows.is_begun, next(rows), rows.is_begun) == (False, "a", True)
    assert list(rows.pipe(list)) == ["b", "c"]


def test_collect_uses_the_workers_of_a_build():
    with using_workers(2):
        assert Parts([lambda: "aab", lambda: "bb"]).pipe(dict.fromkeys).collect() == ["a", "b", "b"]
        assert len({os.getpid(), *Parts([lambda: [os.getpid()]] * 2).collect()}) == 3
