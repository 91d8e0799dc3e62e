import gzip
import io
import os
import pickle
import tarfile

import numpy as np
import pytest
from support.mixes import picture, write_tar
from support.outputs import IN_PROCESS, rejects
from support.peers import webdataset

import shardsmith
from shardsmith import ShardsmithError


def rows_of(source, out, split="train", **options):
    shardsmith.build(source, out, **IN_PROCESS, **options)
    return list(shardsmith.read(out, split, decode=False))


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def entry(name, kind, target=""):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, target
    return member


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
def test_samples_are_whole(tmp_path, out, mode):
    members = [
        entry("v1.0", tarfile.DIRTYPE),
        ("v1.0/a.png", picture(1)),
        ("v1.0/b.JPG", picture(2, "jpeg")),
        ("v1.0/._a.png", b"clutter"),
        ("v1.0/a.seg.png", picture(3)),
        ("v1.0/b.txt", b"007"),
        ("v1.0/a.json", b'{"price": 1.50}'),
        ("v1.0/a.txt", b""),
        entry("c.png", tarfile.LNKTYPE, "v1.0/a.png"),
        ("c.txt.gz", gzip.compress(b"packed")),
        ("c.mp", b"\x01"),
    ]
    rows = rows_of(write_tar(tmp_path / "in/shard.tar", members, mode).parent, out)
    assert [{name: value for name, value in row.items() if value is not None} for row in rows] == [
        {"key": "v1%2E0%2Fa", "image": picture(1), "seg": picture(3), "json": '{"price": 1.50}', "text": ""},
        {"key": "v1%2E0%2Fb", "image": picture(2, "jpeg"), "text": "007"},
        {"key": "c", "image": picture(1), "text": "packed", "mp": b"\x01"},
    ]


def test_no_member_is_lost_to_a_name_that_is_taken(tmp_path, out):
    members = [(f"{n}.cls", b"cat") for n in range(300)]
    members += [("x.jpg", picture(1, "jpeg")), ("x.png", picture(2)), ("x.key", b"k"), ("x.png", picture(3))]
    members += [("x.a-b", b"1"), ("x.a_b", b"2"), ("x.label", b"3")]
    *_, first, second = rows_of(write_tar(tmp_path / "a.tar", members), out)
    assert (first["jpg"], first["png"], first["key_"]) == (picture(1, "jpeg"), picture(2), b"k")
    assert second["key"] == "x~2" and {picture(3), b"1", b"2", b"3"} < set(second.values())
    assert shardsmith.read(out)[0]["label"] == "cat"


@pytest.mark.parametrize("format", ["parquet", "webdataset"])
def test_arrays_keep_their_values_and_odd_ones_are_rejected(tmp_path, out, format):
    grids = [np.ones((2, 3), "f2"), np.ones((0, 3), "f2"), np.asfortranarray(np.eye(3, dtype=">f2"))]
    odd = [np.ones((2, 4), "f2"), np.ones((2, 3), "f4")]
    members = [(f"{n}.npy", npy(array)) for n, array in enumerate([*grids, grids[0], *odd, np.array([{}])])]
    members += [("0.emb.npy", npy(np.array([0.5, 2], "f2"))), ("0.depth.npy", npy(np.float32(1)))]
    rows = rows_of(write_tar(tmp_path / "a.tar", members), out, format=format)
    np.testing.assert_equal([row["npy"] for row in rows], [*grids, grids[0]])
    assert (
        rows[0]["npy"].dtype == "f2" and rows[0]["emb"] == [0.5, 2] and rows[0]["depth"] == npy(np.float32(1))
    )
    assert [reject["reason"] for reject in rejects(out)] == ["wrong_shape", "wrong_dtype", "object_array"]


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_bad_samples_are_rejected_by_name_and_no_pickle_is_run(tmp_path, out):
    plain, code = pickle.dumps([{"center": np.ones(2)}]), MakesFolder(tmp_path / "ran")
    np.savez(packed := io.BytesIO(), a=np.array([code]))
    members = [
        ("good.data.pyd", plain),
        ("code.data.pyd", pickle.dumps(code)),
        ("zip.npz", packed.getvalue()),
    ]
    members += [("json.json", b"{"), ("text.txt", b"\xff"), ("empty.png", b""), ("LICENSE", b"MIT")]
    members += [entry("link.png", tarfile.SYMTYPE, "/elsewhere.png")]
    tar = write_tar(tmp_path / "in/a.tar", members)
    assert [row["data"] for row in rows_of(tar, out, builder="webdataset")] == [plain]
    assert {reject["source"].removeprefix("in/a.tar/"): reject["reason"] for reject in rejects(out)} == {
        "code": "bad_pickle",
        "zip": "bad_pickle",
        "json": "bad_member",
        "text": "bad_member",
        "empty": "empty_media",
        "LICENSE": "no_suffix",
        "link": "missing_media",
    }
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("mode", "size"), [("w", 0), ("w", 700), ("w", 2048), ("w", 2600), ("w:gz", 90)])
def test_a_cut_tar_is_an_error_that_names_it(tmp_path, out, mode, size):
    for name in "ab":
        tar = write_tar(tmp_path / f"in/{name}.tar", [(f"{name}{n}.txt", b"x" * 400) for n in range(5)], mode)
    os.truncate(tar, size)
    with pytest.raises(ShardsmithError, match=r"b\.tar is cut"):
        rows_of(tar.parent, out)


def test_splits_come_from_folders_and_names(tmp_path, out):
    for path in ["train/0.tar", "data-val-000.tar", "test/deep/0.tgz", "contest-0.tar"]:
        write_tar(tmp_path / "in" / path, [("a.txt", path.encode())])
    assert [row["text"] for row in rows_of(tmp_path / "in", out)] == ["contest-0.tar", "train/0.tar"]
    assert list(shardsmith.info(out)["splits"]) == ["train", "validation", "test"]


def test_images_can_be_reprocessed(tmp_path, out):
    tar = write_tar(tmp_path / "a.tar", [("a.png", picture(1)), ("a.cls", b"2"), ("b.png", b"junk")])
    rows_of(tar, out, processor="image", max_side=3)
    assert [(row["image"].size, row["label"]) for row in shardsmith.read(out)] == [((3, 2), 2)]


@pytest.mark.torch
def test_real_tars_resharded_read_the_same_in_webdataset(real_data, out):
    def samples(tars):
        stream = webdataset.WebDataset(sorted(map(str, tars)), shardshuffle=False)
        return [(sample["__key__"], sample["png"], int(sample["cls"])) for sample in stream]

    tar = real_data / "webdataset-testdata/sample.tgz"
    rows_of(tar, out, format="webdataset", shard_samples=40)
    assert samples(shards := list(out.glob("data/train/*.tar"))) == samples([tar]) and len(shards) == 3


def test_all_the_real_tars_together(real_data, out):
    rows = rows_of(real_data / "webdataset-testdata", out)
    assert [sum(row[name] is not None for row in rows) for name in ("image", "mp", "text")] == [90, 100, 3]
    assert shardsmith.read(out).get("compressed/0001")["text"] == "hello\n"
