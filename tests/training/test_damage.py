"""Other people's tars in any shape, cut, damaged or past a limit: whole samples, or a message."""

import gzip
import io
import json
import os
import pickle
import random
import resource
import shutil
import tarfile
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.mixes import built, picture, write_tar
from support.outputs import rejects
from support.peers import webdataset
from support.people import members, npz, person

import shardsmith
from shardsmith import Mix, Reject, ShardsmithError
from shardsmith.corpus.tar_values import member_value
from shardsmith.training import feed

pytestmark = pytest.mark.torch

FORMATS = ["parquet", "arrow", "webdataset"]
SAMPLES = {f"s{at}": {"a": random.Random(at).randbytes(300 * at), "b": b"%d" % at} for at in range(4)}
tar_formats = st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])


def packed(path, samples, compression="", format=tarfile.GNU_FORMAT):
    files = [(f"{key}.{suffix}", content) for key, own in samples.items() for suffix, content in own.items()]
    write_tar(path, files, "w" if compression == "zstd" else f"w:{compression}", format)
    if compression == "zstd":
        path.write_bytes(pa.compress(path.read_bytes(), "zstd", asbytes=True))
    return path


def one_pass(source, **options):
    size = Mix([source]).summary()[0]["size"]
    return {sample.pop("key"): sample for sample in Mix([source], size, **options) if sample.pop("source")}


def reasons(source, out, **options):
    shardsmith.build(source, out, num_proc=1, **options)
    return {reject["key"]: reject["reason"] for reject in rejects(out)}


folders = st.sampled_from(["", "a/", "v1.0/", "../up/", "home/.cache/", "é" * 70 + "/", "a b/"])
keys = st.builds(str.__add__, folders, st.text("abAB01 -é\\日%", min_size=1, max_size=4))
contents = st.builds(random.Random(0).randbytes, st.sampled_from([0, 1, 511, 512, 20_000]))
samples = st.dictionaries(
    keys, st.dictionaries(st.sampled_from(["x", "y.z", "bin"]), contents, min_size=1), min_size=1, max_size=5
)


@settings(max_examples=30)
@given(samples, st.sampled_from(["w", "w:gz", "w:xz", "w:bz2"]), tar_formats, st.randoms())
def test_no_sample_is_lost_however_the_tar_is_laid_out(tmp_path_factory, samples, mode, format, chance):
    files = [(f"{key}.{suffix}", content) for key, own in samples.items() for suffix, content in own.items()]
    folder = tmp_path_factory.mktemp("any")
    with open(write_tar(folder / "adjacent.tar", files, format=format), "rb") as stream:
        theirs = webdataset.tariterators.tar_file_expander([{"url": "", "stream": stream}])
        their_keys = [sample["__key__"] for sample in webdataset.tariterators.group_by_keys(theirs)]
    chance.shuffle(files)
    ours = one_pass(write_tar(folder / "scattered.tar", files, mode, format), decode=False)
    assert ours == samples and sorted(ours) == sorted(their_keys)


@given(st.sampled_from(["", "gz", "xz", "bz2", "zstd"]), tar_formats, st.floats(0, 1, exclude_max=True))
def test_a_tar_cut_anywhere_is_an_error_or_whole(tmp_path_factory, compression, format, kept):
    tar = packed(tmp_path_factory.mktemp("cut") / "a.tar", SAMPLES, compression, format)
    os.truncate(tar, int(tar.stat().st_size * kept))
    try:
        assert one_pass(tar) == SAMPLES and not compression
    except ShardsmithError as error:
        assert "a.tar is cut" in str(error)


def test_a_tar_cut_between_two_samples_is_an_error(tmp_path):
    with tarfile.open(tar := packed(tmp_path / "a.tar", SAMPLES)) as archive:
        starts = [member.offset for member in archive]
    for start in reversed(starts):
        os.truncate(tar, start)
        with pytest.raises(ShardsmithError, match=r"a\.tar is cut"):
            Mix([tar])


FIELDS = {"name": 0, "size": 124, "type": 156, "link": 157, "magic": 257, "prefix": 345}
NEGATIVE_SIZES = [(-size).to_bytes(12, "big", signed=True) for size in (1, 512, 1024, 1536)]
ODD_VALUES = [
    *NEGATIVE_SIZES,
    b"-0000001000",
    b"\x80" + b"\x7f" * 11,
    b"7" * 11,
    *map(str.encode, "125gxLKS/."),
]


@settings(max_examples=80)
@given(st.integers(0, 7), st.sampled_from(list(FIELDS)), st.sampled_from(ODD_VALUES) | st.binary(max_size=12))
def test_a_wrong_header_with_a_right_checksum_gives_no_traceback(tmp_path_factory, number, field, value):
    with tarfile.open(tar := packed(tmp_path_factory.mktemp("odd") / "a.tar", SAMPLES)) as archive:
        start = archive.getmembers()[number].offset
    content = bytearray(tar.read_bytes())
    content[start + FIELDS[field] : start + FIELDS[field] + len(value)] = value
    content[start + 148 : start + 156] = b" " * 8
    content[start + 148 : start + 156] = b"%06o\0 " % sum(content[start : start + 512])
    tar.write_bytes(content)
    with suppress(ShardsmithError):
        one_pass(tar)


@given(st.integers(0, 7), st.integers(0, 511), st.integers(1, 255))
def test_a_damaged_header_never_loses_a_sample(tmp_path_factory, number, at, change):
    with tarfile.open(tar := packed(tmp_path_factory.mktemp("damaged") / "a.tar", SAMPLES)) as archive:
        at += archive.getmembers()[number].offset
    content = bytearray(tar.read_bytes())
    content[at] ^= change
    tar.write_bytes(content)
    with suppress(ShardsmithError):
        assert one_pass(tar) == SAMPLES


np.save(ARRAY := io.BytesIO(), np.eye(2))
VALUES = {
    "npy": ARRAY.getvalue(),
    "npz": npz(a=np.eye(2), b=np.array({"c": 1})),
    "pyd": pickle.dumps([{"center": np.ones(2), "name": "é"}]),
    "json": b'{"a": [1, 2.5, "\\u00e9"]}',
    "txt.gz": gzip.compress("é".encode() * 9, mtime=0),
    "cls": b"17",
}


@settings(max_examples=300)
@given(st.sampled_from(list(VALUES)), st.floats(0, 1), st.integers(0, 9), st.binary(max_size=4))
def test_a_damaged_member_is_a_value_or_a_reject_that_names_it(suffix, where, removed, added):
    at = int(len(whole := VALUES[suffix]) * where)
    try:
        member_value(whole[:at] + added + whole[at + removed :], f"sample.{suffix}")
    except Reject as reject:
        assert "sample." in reject.detail


odd_values = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=2) | st.binary(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("fitting_loss"), inner),
    max_leaves=4,
)


@pytest.mark.filterwarnings("ignore:overflow")
@settings(max_examples=6)
@given(st.lists(st.tuples(st.sampled_from(sorted(person())), odd_values), min_size=25, max_size=25))
def test_every_odd_person_is_kept_or_named(tmp_path_factory, changes):
    folder = tmp_path_factory.mktemp("people")
    tar = packed(folder / "a.tar", {"a": members([person(), *({**person(), n: v} for n, v in changes)])})
    options = {"filter_reproj_thresh": 1000, "betas_reg": True}
    shardsmith.build(tar, folder / "out", num_proc=1, max_rejects="100%", **options)
    counts = shardsmith.info(folder / "out")["splits"]["train"]
    assert counts["rows"] + counts["rejected"] + counts["filtered"] == 26
    assert set(one_pass({"path": tar, "people": options})) == {
        r["key"] for r in shardsmith.read(folder / "out")
    }


@pytest.mark.parametrize("kind", [*FORMATS, "foreign"])
@pytest.mark.parametrize("when", ["before opening", "before reading", "while reading"])
def test_a_cut_shard_is_an_error_that_names_it(tmp_path, places, kind, when, monkeypatch):
    # So that blocks are read again, as those of a large source are.
    monkeypatch.setattr(feed, "LOOK_AHEAD_BYTES", 40_000)
    copy = shutil.copytree(places[kind], tmp_path / kind)
    if when != "before opening":
        stream = iter(Mix([copy], 200))
        list(islice(stream, 70 if when == "while reading" else 0))
    shard = next(path for path in sorted(copy.rglob("*")) if path.suffix in (".tar", ".parquet", ".arrow"))
    os.truncate(shard, shard.stat().st_size // 2048 * 512)
    with pytest.raises(ShardsmithError, match=rf"{shard.name}.* cut"):
        list(Mix([copy], 200) if when == "before opening" else stream)


@pytest.mark.parametrize("kind", ["webdataset", "foreign"])
def test_a_tar_that_was_blanked_in_place_is_an_error(tmp_path, places, kind):
    copy = built(tmp_path / kind, 9, kind) if kind == "webdataset" else packed(tmp_path / "a.tar", SAMPLES)
    mix, tar = Mix([copy], 9), next(tmp_path.rglob("*.tar"))
    before = tar.stat()
    tar.write_bytes(bytes(before.st_size))
    os.utime(tar, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ShardsmithError, match=tar.name):
        list(mix)


def test_a_sample_past_the_limit_is_left_out_unread(tmp_path, out, caplog):
    """Its text is a hole of 3 GB in the file."""
    (large := tarfile.TarInfo("large.txt")).size = 3 * 2**30
    with open(tar := tmp_path / "a.tar", "wb") as file:
        file.write(large.tobuf())
        file.seek(large.size, os.SEEK_CUR)
        file.write(
            packed(tmp_path / "rest", {"small": {"txt": b"x" * 9}, "tiny": {"txt": b"x"}}).read_bytes()
        )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert set(one_pass(tar)) == {"small", "tiny"} and "large" in caplog.text
    assert reasons(tar, out) == {"large": "record_too_large"}
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.5 * peak
    assert set(one_pass({"path": tar, "max_record_bytes": 8})) == {"tiny"}


@pytest.mark.parametrize(
    ("suffix", "content", "limit", "reason"),
    [
        ("txt.gz", gzip.compress(bytes(10**5)), {"max_unpacked_bytes": 99_999}, "unpacked_too_large"),
        ("npz", npz(a=np.zeros(10**5, "u1")), {"max_unpacked_bytes": 99_999}, "unpacked_too_large"),
        ("json", json.dumps([[[[1]]]]).encode(), {"max_json_depth": 3}, "json_too_deep"),
        ("png", picture(1), {"max_image_pixels": 23}, "image_too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_member_past_a_limit_is_named(tmp_path, out, suffix, content, limit, reason):
    tar = packed(tmp_path / "a.tar", {"past": {suffix: content}, "fine": {"cls": b"1"}})
    assert len(one_pass(tar)) == 2
    with pytest.raises(ShardsmithError, match=rf"past\.{suffix}.* --{next(iter(limit)).replace('_', '-')}"):
        one_pass({"path": tar, **limit})
    if suffix != "png":
        assert reasons(tar, out, **limit) == {"past": reason}


def test_a_tar_that_unpacks_past_the_limit_is_an_error_and_leaves_no_copy(tmp_path, out, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    blank = packed(tmp_path / "blank.tgz", {"a": {"bin": bytes(10**7)}}, "gz")
    message = r"blank\.tgz unpacks to more than 5,000,000 bytes, the limit of --max-unpacked-bytes"
    with pytest.raises(ShardsmithError, match=message):
        reasons(blank, out, max_unpacked_bytes="5MB")
    assert not list((tmp_path / "cache").rglob("*.tar*"))
    assert len(one_pass(blank)["a"]["bin"]) == 10**7
    with pytest.raises(ShardsmithError, match=message):
        Mix([{"path": blank, "max_unpacked_bytes": "5MB"}])
    usual = packed(tmp_path / "usual.tgz", SAMPLES, "gz")
    assert one_pass({"path": usual, "max_unpacked_bytes": 100}) == SAMPLES


@pytest.mark.parametrize("processor", ["none", "person_crop"])
def test_a_person_in_an_image_past_the_limit_is_named(tmp_path, out, processor):
    tar = packed(tmp_path / "a.tar", {"a": members([person()]), "b": members([person()], jpg=picture(1))})
    assert reasons(tar, out, processor=processor, max_image_pixels=100) == {"a_0": "image_too_large"}
    with pytest.raises(ShardsmithError, match="image of a has more than 100 pixels"):
        one_pass({"path": tar, "people": True, "max_image_pixels": 100})
