"""Small inputs that stand for a great deal: brace patterns, gzipped blank lines, rows of empty lists."""

import bz2
import gzip
import io
import json
import pickle
import random
from unittest import mock

import pyarrow as pa
import pytest
from braceexpand import braceexpand
from hypothesis import given, settings
from hypothesis import strategies as st

from shardsmith import Mix, Reject, ShardsmithError
from shardsmith.corpus import filled_lines, json_stream, json_values, read_json, read_lines, text
from shardsmith.corpus.braces import expand_braces
from shardsmith.corpus.json_rows import read_json_rows
from shardsmith.corpus.tar_values import member_value
from shardsmith.corpus.tars import tars_matching
from shardsmith.limits import Limits, using_limits
from shardsmith.options import assign
from shardsmith.storage.compression import unpacked


def within(**options):
    assign(limits := Limits(), options)
    return using_limits(limits)


ends = st.sampled_from(["0", "3", "00", "02", "10", "-1", "-02", "-0"])
ranges = st.builds("{{{}..{}{}}}".format, ends, ends, st.sampled_from(["", "..2", "..-3", "..0"]))
patterns = st.recursive(
    ranges | st.sampled_from(["", "a", "b,", "..", "{c..a}", "{}"]),
    lambda inner: (
        st.builds(str.__add__, inner, inner)
        | st.lists(inner, min_size=1, max_size=3).map(lambda parts: "{" + ",".join(parts) + "}")
    ),
    max_leaves=4,
)


@settings(max_examples=200)
@given(patterns)
def test_braces_expand_as_in_webdataset(pattern):
    assert list(expand_braces(pattern)) == list(braceexpand(pattern, escape=False))


@pytest.mark.parametrize(
    "braces", ["{00000000..99999999}", "{0..9}" * 12, "{x,{0..999999999999}}", "{a,b}" * 40]
)
def test_a_pattern_of_far_more_tars_than_exist_is_refused(tmp_path, braces):
    with pytest.raises(ShardsmithError, match="does not exist"):
        Mix([f"{tmp_path}/{braces}.tar"])


def test_a_long_pattern_is_refused_only_past_its_tars_or_for_repeating_them(tmp_path):
    for number in range(1100):
        (tmp_path / f"{number}.tar").touch()
    assert len(tars_matching(f"{tmp_path}/{{0..1099}}.tar")) == 1100
    with pytest.raises(ShardsmithError, match=r"2047\.tar, which does not exist"):
        tars_matching(f"{tmp_path}/{{0..99999999}}.tar")
    with pytest.raises(ShardsmithError, match="over and over"):
        tars_matching(f"{tmp_path}/0{'{,}' * 40}.tar")


@pytest.mark.parametrize("line", [b"\n", b" \r\n", b"#\n", b",,\n"])
def test_a_gzip_of_short_lines_is_refused_long_before_its_reader_is_at_the_limit(save, line):
    path, last = save(gzip.compress(line * 10**6) * 60), 0
    refused = pytest.raises(ShardsmithError, match="--max-unpacked-bytes")
    with within(max_unpacked_bytes="50MB"), refused, text.open_text(path, "a.gz") as file:
        while piece := file.read(1 << 14):
            last += len(piece)
    # Newer Pythons' gzip reads further ahead, so the growth shows later.
    assert last < 35 * 10**6


@pytest.mark.parametrize("codec", ["gzip", "bz2", "zstd"])
def test_looking_ahead_changes_no_byte_of_a_file_within_the_limit(codec):
    noise = random.Random(0).randbytes(60_000)
    content = bytes(3 << 20) + noise + bytes(9 << 20) + noise
    packed = bz2.compress(content, 1) if codec == "bz2" else pa.compress(content, codec, asbytes=True)
    assert unpacked(io.BytesIO(packed), "a", 100).read() == content


@given(
    st.lists(st.tuples(st.sampled_from(["", " ", "\t", "a", "é b"]), st.sampled_from([1, 2, 300]))),
    st.integers(1, 400),
)
def test_lines_keep_their_numbers_across_runs_of_blank_ones(runs, piece):
    lines = [line for line, count in runs for _ in range(count)]
    content, numbered = "".join(f"{line}\r\n" for line in lines).encode(), list(enumerate(lines, 1))
    with mock.patch.object(text, "_PIECE", piece):
        assert list(read_lines(content, "a")) == numbered
        assert list(filled_lines(content, "a")) == [(at, line) for at, line in numbered if line.strip()]


def test_a_long_run_of_blank_lines_is_not_walked():
    lines = list(text.read_lines_or_none(b"\n" * 10**6 + b"a", "a", None))
    assert len(lines) < 30_000 and lines[-1] == (10**6 + 1, "a")


def count(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return 1 + sum(map(count, inner))


texts = st.text('[]{},"\\ é😀', max_size=4)
values = st.recursive(
    texts | st.integers(0, 9), lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=8
)


@settings(max_examples=150)
@given(values, st.sampled_from([None, 1]), st.integers(1, 9))
def test_values_are_counted_exactly_wherever_pieces_end(value, indent, piece):
    written = json.dumps(value, indent=indent, ensure_ascii=False, separators=(",", ":"))
    with mock.patch.object(json_values, "_PIECE", piece):
        more = [json_values.has_more_values(written, 0, len(written), count(value) + n) for n in (-1, 0)]
    assert more == [True, False]


@pytest.mark.parametrize("item", [[], {}, 0])
@pytest.mark.parametrize("large", [50, 1 << 24])
@pytest.mark.parametrize("layout", [json.dumps, lambda rows: "\n".join(map(json.dumps, rows))])
def test_a_row_of_too_many_values_costs_only_itself(save, item, large, layout):
    rows = [{"more": [item] * size, "id": size} for size in (98, 1, 97, 500, 2)]
    with within(max_record_values=100), mock.patch.multiple(json_stream, LARGE=large, _PIECE=20):
        found = read_json_rows(save(layout(rows)), "a.json", None, ["id"])
        outcomes = [row.reason if isinstance(row, Reject) else row.fields["id"] for row in found]
    assert outcomes == ["too_many_values", 1, 97, "too_many_values", 2]


@pytest.mark.parametrize(
    ("name", "dump"), [("a.json", lambda value: json.dumps(value).encode()), ("a.pyd", pickle.dumps)]
)
def test_a_tar_member_of_too_many_values_is_rejected(name, dump):
    with within(max_record_values=100):
        assert member_value(dump([[], {}]), name) == [[], {}]
        with pytest.raises(
            Reject, match=f"{name} holds more than 100 values, the limit of --max-record-values"
        ):
            member_value(dump([[] for _ in range(100)]), name)


def test_a_whole_file_of_annotations_may_hold_any_number_unless_they_are_empty(save):
    annotations = [
        {"id": n, "keypoints": [0] * 51, "bbox": [1, 2, 3, 4], "points": [[10, 20]] * 9} for n in range(200)
    ]
    with within(max_record_values=100):
        assert read_json(save(json.dumps(annotations)), "a.json") == annotations
        with pytest.raises(ShardsmithError, match="--max-record-values"):
            read_json(save(json.dumps([[]] * 200, indent=8)), "a.json")
