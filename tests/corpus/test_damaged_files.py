"""Whatever is in a file, its parser answers with values, a reject or a message."""

import base64
import io
import json
import pickle
import tarfile
from contextlib import suppress

import datasets
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.damage import damaged
from support.images import CLASS_INDEX, tar_of

from shardsmith import Media, Record, Reject, ShardsmithError
from shardsmith.builders.image_folder.sidecars import read_names
from shardsmith.builders.video_features import Captions
from shardsmith.corpus.finder import MediaFinder
from shardsmith.corpus.tables import Table
from shardsmith.corpus.tars import list_tar
from shardsmith.storage.arrays import parse_npz
from shardsmith.storage.columns import to_batch
from shardsmith.storage.pickles import parse_pickle

many = settings(max_examples=200)
VALUE = {"a": np.arange(3.0), "b": [b"x" * 300, "é", 2**70, None, (1.5, {2})], "c": np.array([{}, "s"])}
plain = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


@many
@given(st.sampled_from("\t,;|"), st.lists(st.text('a" \t,;|', max_size=8) | st.integers(), max_size=8))
def test_a_table_keeps_every_sound_row_whatever_lies_between(save, separator, lines):
    sound = [f"{line}{separator}ok{separator}1" if isinstance(line, int) else line for line in lines]
    path = save("\n".join([separator.join(["path", "sentence", "n"]), *sound]))
    rows = list(Table(path, "t", ["path", "sentence"], {}, None))
    kept = [row["path"] for row in rows if not isinstance(row, Reject) and row["sentence"] == "ok"]
    assert kept == [str(line) for line in lines if isinstance(line, int)]


@many
@given(damaged(*('path,sentence\na,"é,\n""b"""\nc,d\n'.encode(name) for name in ("utf-8", "utf-16"))))
def test_a_damaged_table_gives_whole_rows_or_a_message(save, content):
    with suppress(ShardsmithError):
        table = Table(save(content), "t", ["path", "sentence"], {}, None)
        assert all(isinstance(row, Reject) or list(row.cells) == table.columns for row in table)


@given(plain | st.binary(), st.integers(0, 5))
def test_a_pickle_of_plain_values_loads(value, protocol):
    assert parse_pickle(pickle.dumps([value, value], protocol), "x") == [value, value]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=500)
@given(damaged(*(pickle.dumps(VALUE, protocol) for protocol in (0, 2, 4, 5))))
def test_a_damaged_pickle_loads_or_is_rejected(content):
    try:
        parse_pickle(content, "x.pkl")
    except Reject as reject:
        assert reject.reason == "bad_pickle" and "x.pkl" in reject.detail


@pytest.mark.parametrize(
    "opcode", [b"Nr\xff\xff\xff\xff", b"Np9999999999\n", b"\x8e" + b"\x7f" * 8, b"\x96" * 9]
)
def test_a_pickle_cannot_ask_for_more_memory_than_it_fills(opcode):
    with pytest.raises(Reject, match="damaged"):
        parse_pickle(b"\x80\x05" + opcode + b".", "x")


def npz(write):
    write(file := io.BytesIO(), a=VALUE["a"])
    return file.getvalue()


@many
@given(damaged(npz(np.savez), npz(np.savez_compressed)))
def test_a_damaged_npz_gives_its_own_values_or_is_rejected(content):
    with suppress(Reject):
        assert all(array.tolist() == [0, 1, 2] for array in parse_npz(content, "x").values())


MEMBERS = {"a.jpg": b"1" * 600, "é" * 80: b"2", "c": b"3"}


@many
@given(damaged(*(tar_of(MEMBERS, format=kind)[:6144] for kind in (tarfile.PAX_FORMAT, tarfile.GNU_FORMAT))))
def test_a_damaged_tar_gives_every_member_or_an_error(save, content):
    with suppress(ShardsmithError):
        sizes = [member.size for _, member in list_tar(Media.at(str(save(content)), "a.tar"))]
        assert sizes == [600, 1, 1]


@pytest.mark.parametrize("size", [-512, -1024, 2**40, 2**80])
@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME])
def test_a_sound_tar_header_with_an_absurd_size_is_an_error(save, size, kind):
    member = tarfile.TarInfo("b")
    member.size, member.type = size, kind
    content = tar_of({"a": b"1"})[:1024] + member.tobuf(tarfile.GNU_FORMAT) + bytes(2048)
    with pytest.raises(ShardsmithError, match=r"a\.tar is cut or damaged"):
        list(list_tar(Media.at(str(save(content)), "a.tar")))


@many
@given(damaged(CLASS_INDEX.encode(), b'n01440764 tench, Tinca\n"n01443537","a, b"\nx\ty\n'))
def test_damaged_class_names_are_text_or_a_message(content):
    with suppress(ShardsmithError):
        names = read_names(content, "names", None)
        assert names and all(isinstance(text, str) for pair in names.items() for text in pair)


@given(st.lists(st.text("ab é,;'", min_size=1).map(lambda text: f"x{text}y"), min_size=1, max_size=4))
def test_class_names_read_back(words):
    names = {f"n{n:08d}": text for n, text in enumerate(words)}
    lines = "".join(f"{noun} {text}\n" for noun, text in names.items())
    for text in (lines, json.dumps(names), json.dumps(dict(enumerate(names.items())))):
        assert read_names(text.encode(), "names", None) == names


parts = st.lists(plain | st.floats(), min_size=1, max_size=2) | plain


@given(plain | st.fixed_dictionaries({"start": parts, "end": parts, "text": parts}), st.booleans())
def test_any_captions_fit_their_columns_or_cost_only_their_video(save, entry, as_text):
    sound = {"start": [1], "end": [2], "text": ["a"]}
    captions = Captions(
        save(json.dumps({"a": json.dumps(entry) if as_text else entry, "b": sound})), None, None
    )
    odd, last = captions.add_to([Record("a", {}), Record("b", {})], "train")
    assert last.fields == sound
    if isinstance(odd, Reject):
        assert (odd.reason, odd.key) == ("bad_captions", "a")
    else:
        assert to_batch([odd.fields], datasets.Features(captions.columns())).to_pylist() == [odd.fields]


@many
@given(
    st.sampled_from(["", "/", "C:\\", "file://", "file:", "data:;base64,", "data:", "/9j/", "~", "../"]),
    st.text() | st.text("/.\\%0a:\ud800", max_size=8),
)
def test_any_reference_to_a_missing_file_is_a_reject_when_read(save, start, rest):
    media = MediaFinder(save(""), []).find(f"{start}{rest}.no-such-file", [])
    with pytest.raises(Reject):
        media.read()


@given(
    st.binary(min_size=1), st.sampled_from([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
)
def test_base64_reads_back(save, content, encode):
    reference = "data:image/png;base64," + encode(content).decode().rstrip("=")
    assert MediaFinder(save(""), []).find(reference, []).read() == content
