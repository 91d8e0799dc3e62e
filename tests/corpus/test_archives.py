import io
import itertools
import os
import stat
import tarfile
import zipfile

import numpy as np
import pytest
from datasets import Features, Value, config, load_dataset
from hypothesis import given
from hypothesis import strategies as st
from support.archives import packed, zip_of
from support.conversations import chat, save_rows
from support.images import plain, tar_of, write_tree
from support.outputs import IN_PROCESS, rejects
from support.speech import common_voice, sound_file, speech_list, write_files

import shardsmith
from shardsmith import Record, ShardsmithError
from shardsmith.api import find_corpus
from shardsmith.corpus import open_archive, walk

PETS = {"cat/1.jpg": plain("red"), "cat/2.jpg": plain("blue"), "dog/1.jpg": plain("green")}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return tmp_path / "cache/shardsmith-archives"


def saved(path, content):
    path.write_bytes(content)
    return path


def keys(out):
    return sorted(row["key"] for row in shardsmith.read(out, decode=False))


def files_in(folder):
    paths = (found.path / name for found in walk(folder) for name in found.files)
    return {"/".join(path.relative_to(folder).parts): path.read_bytes() for path in paths}


def tar_with_links(files, links, kind=tarfile.SYMTYPE):
    with tarfile.open(fileobj=(content := io.BytesIO(tar_of(files))), mode="a") as tar:
        for name, target in links.items():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, target
            tar.addfile(link)
    return content.getvalue()


def zip_with_links(files, links):
    entries = {}
    for name, target in links.items():
        (link := zipfile.ZipInfo(name)).external_attr = (stat.S_IFLNK | 0o777) << 16
        entries[link] = target
    return zip_of(files | entries)


@pytest.mark.parametrize("name", ["pets.zip", "pets.tar"])
def test_a_zip_or_plain_tar_is_read_in_place_by_workers_and_reused(name, tmp_path, out, cache):
    archive = packed(write_tree(tmp_path / "pets", {**PETS, "cat/notes.doc": "x"}), tmp_path / name)
    summary = shardsmith.build(archive, out, num_proc=2)
    assert keys(out) == ["cat_1", "cat_2", "dog_1"] and not cache.exists()
    assert summary["unused"] == {"other_files": {"count": 1, "examples": ["pets/cat/notes.doc"]}}
    os.utime(archive, (0, 0))
    assert shardsmith.build(archive, out, **IN_PROCESS)["shards_built"] == 0
    packed(write_tree(tmp_path / "pets", {"cat/1.jpg": PETS["cat/1.jpg"][:-3] + b"\0\xff\xd9"}), archive)
    assert shardsmith.build(archive, out, **IN_PROCESS)["shards_built"] == 1


def test_a_compressed_release_is_unpacked_once_after_saying_where_and_how_much(tmp_path, out, cache, caplog):
    common_voice(tmp_path / "cv-corpus-17.0/hi")
    archive = packed(tmp_path / "cv-corpus-17.0", tmp_path / "hi.tar.gz")
    summary = shardsmith.build(archive, out, processor="audio", **IN_PROCESS)
    assert summary["builder"] == "common_voice" and summary["splits"]["train"]["rows"] == 4
    (copy,) = cache.rglob("hi.tar")
    assert (
        f"Unpacking hi.tar.gz, about {copy.stat().st_size / 1000:.1f} kB, into {copy.parent}" in caplog.text
    )
    caplog.clear()
    assert shardsmith.build(archive, out, processor="audio", **IN_PROCESS)["shards_built"] == 0
    assert "Unpacking" not in caplog.text

    common_voice(tmp_path / "cv-corpus-17.0/hi", train=5)
    packed(tmp_path / "cv-corpus-17.0", archive)
    assert shardsmith.build(archive, out, processor="audio", **IN_PROCESS)["splits"]["train"]["rows"] == 5
    assert len(list(cache.rglob("hi.tar"))) == 1 and not copy.exists()


def test_a_cache_without_room_is_refused_before_anything_is_written(tmp_path, cache, monkeypatch):
    archive = saved(tmp_path / "pets.tgz", tar_of(PETS, "w:gz"))
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    with pytest.raises(ShardsmithError, match=r"has 1\.0 kB free\. Set HF_DATASETS_CACHE"):
        open_archive(archive)
    assert not list(cache.rglob("*.tar"))


def test_a_folder_with_one_download_is_that_corpus_and_with_several_is_refused(tmp_path):
    packed(common_voice(tmp_path / "hi"), tmp_path / "downloads/hi.tar.gz")
    assert find_corpus(tmp_path / "downloads")[0] == "common_voice"
    rows = load_dataset("shardsmith:common_voice", data_dir=str(tmp_path / "downloads"), processor="audio")
    assert len(rows["train"]) == 4
    packed(common_voice(tmp_path / "or"), tmp_path / "downloads/or.tar.gz")
    with pytest.raises(
        ShardsmithError, match=r"several archives, and hi\.tar\.gz is a corpus for common_voice"
    ):
        find_corpus(tmp_path / "downloads")


@pytest.mark.parametrize(
    "members",
    [
        {"a.jpg": plain(), "a.txt": b"red", "b.jpg": plain(), "b.txt": b"red too"},
        {"x/a.jpg": plain(), "x/a.cls": b"1", "y/b.jpg": plain(), "y/b.cls": b"2", "stats.json": b"{}"},
        {"shard/a.jpg": plain(), "shard/b.jpg": plain()},
        {f"{number}.json": b'{"messages": []}' for number in range(4)},
        {"a.json": b"{}", "b.json": b"{}"},
        {
            "1.wav": b"",
            "1.txt": b"one",
            "2.wav": b"",
            "2.txt": b"two",
            "index.tsv": b"1.wav\t1.0\n2.wav\t1.0\n",
        },
    ],
)
@pytest.mark.parametrize("name", ["000.tar", "samples.tar"])
def test_a_tar_of_samples_is_still_webdataset(members, name, tmp_path):
    archive = saved(tmp_path / name, tar_of(members))
    assert [find_corpus(source)[::2] for source in (archive, tmp_path)] == [
        ("webdataset", archive),
        ("webdataset", tmp_path),
    ]


def test_the_tars_beside_one_are_not_its_unused_files(tmp_path, out):
    first, _ = (saved(tmp_path / name, tar_of({"1.txt": b"a"})) for name in ("000.tar", "001.tar"))
    assert shardsmith.build(first, out, **IN_PROCESS)["unused"] == {}


CLIPS = {f"c/wavs/{number}.{suffix}": b"x" for number in range(300) for suffix in ("wav", "txt")}


@pytest.mark.parametrize(
    ("members", "builder"),
    [
        (CLIPS | {"c/metadata.txt": b"wavs/0.wav|Hi\nwavs/1.wav|Ho\n"}, "speech_table"),
        ({"c/a.wav": b"x", "c/a.stm": b"a 1 ann 0.5 1.5 hello"}, "stm"),
        (
            {"c/chat.json": b'[{"messages": []}]', "c/images/1.jpg": b"x", "c/images/1.json": b"{}"},
            "sharegpt",
        ),
        (
            {f"c/{name}/1.{suffix}": b"x" for name in ("cat", "dog") for suffix in ("jpg", "xml")},
            "image_folder",
        ),
    ],
)
def test_a_corpus_whose_files_come_in_pairs_is_no_tar_of_samples(members, builder, tmp_path):
    (folder := tmp_path / "downloads").mkdir()
    archive = saved(folder / "c.tar.gz", tar_of(members, "w:gz"))
    assert find_corpus(archive)[0] == find_corpus(folder)[0] == builder


@pytest.mark.parametrize("name", ["train2017.zip", "train2017.tar.gz"])
def test_a_media_root_may_be_an_archive(name, tmp_path, out, caplog):
    images = write_tree(tmp_path / "elsewhere/train2017", ["1.jpg", "2.jpg", "3.jpg"])
    rows = [chat("<image>What?", image=path) for path in ("train2017/1.jpg", "2.jpg")]
    (tmp_path / "lists").mkdir()
    save_rows(source := tmp_path / "lists/chats.jsonl", rows)
    summary = shardsmith.build(source, out, media_root=packed(images, tmp_path / name), **IN_PROCESS)
    assert summary["splits"]["train"]["rows"] == 2 and "outside" not in caplog.text
    assert summary["unused"] == {"media": {"count": 1, "examples": ["train2017/train2017/3.jpg"]}}


def test_segments_are_cut_from_a_recording_in_a_zip(tmp_path, out):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 16000 * 80)
    table = "audio,text,start,end\ntalk.wav,late,70,71\ntalk.wav,early,1,3\ntalk.wav,middle,40,40.5\n"
    folder = write_files(tmp_path / "talks", {"talk.wav": sound_file(samples), "talks.csv": table})
    for source, place in ((folder, tmp_path / "plain"), (packed(folder, tmp_path / "talks.zip"), out)):
        shardsmith.build(source, place, processor="audio", **IN_PROCESS)
    rows = list(shardsmith.read(out, decode=False))
    assert [row["duration"] for row in rows] == [1, 2, 0.5]
    assert rows == list(shardsmith.read(tmp_path / "plain", decode=False))
    for built in (1, 0):
        os.utime(source := packed(folder, tmp_path / "talks.tar"), (built, built))
        assert shardsmith.build(source, tmp_path / "tar", processor="audio")["shards_built"] == built


class Names(shardsmith.Builder):
    def columns(self):
        return Features(name=Value("string"))


class InFolder(Names):
    def records(self, split):
        for name in sorted(os.listdir(self.source)):
            yield Record(name, {"name": name})


class InZip(Names):
    numbers = itertools.count()

    def records(self, split):
        with zipfile.ZipFile(self.source) as file:
            yield Record(str(next(self.numbers)), {"name": file.namelist()[0]})


class Mistyped(Names):
    def records(self, split):
        yield from self.sorce.iterdir()


def test_a_script_gets_a_real_folder_unless_it_opens_the_archive_itself(tmp_path, out, cache):
    archive = saved(tmp_path / "pets.zip", zip_of(PETS))
    shardsmith.build(archive, out, builder=InZip, **IN_PROCESS)
    assert keys(out) == ["0"]
    with pytest.raises(AttributeError, match="sorce"):
        shardsmith.build(archive, out, builder=Mistyped, **IN_PROCESS)
    assert not cache.exists()
    shardsmith.build(archive, out, builder=InFolder, **IN_PROCESS)
    assert keys(out) == ["cat", "dog"]


def test_load_dataset_takes_an_archive(tmp_path):
    archive = packed(speech_list(tmp_path / "calls", {"a.wav": None}), tmp_path / "calls.zip")
    rows = load_dataset("shardsmith:speech_table", data_files=str(archive), processor="audio", split="train")
    assert list(rows["text"]) == ["HELLO"]


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize(("name", "make"), [("c.tar", tar_with_links), ("c.zip", zip_with_links)])
def test_no_member_escapes_and_inner_links_are_followed(name, make, in_place, tmp_path, caplog):
    secret = saved(tmp_path / "secret", b"mine")
    files = {"data/a": b"a", "../up": b"x", "data/../../up": b"x", f"{tmp_path}/rooted": b"r"}
    links = {"legacy/sph": "../data", "same": "data/a", "out": str(secret), "above": "..", "loop": "loop"}
    folder = open_archive(saved(tmp_path / name, make(files, links)), in_place=in_place)
    inside = {"data/a": b"a", "legacy/sph/a": b"a", "same": b"a", f"{tmp_path}/rooted"[1:]: b"r"}
    assert files_in(folder) == inside
    assert "lead out of it or to nothing: ../up, ../up, out, above, loop." in caplog.text
    assert not [path for path in tmp_path.rglob("*") if path.is_symlink() or path.name == "up"]
    assert not (tmp_path / "rooted").exists()


def test_links_cannot_multiply_an_archive(tmp_path):
    files, links = {f"a/{n}": b"" for n in range(200)}, {f"link{n}": "a" for n in range(200)}
    with pytest.raises(ShardsmithError, match="repeat its files many times over"):
        open_archive(saved(tmp_path / "c.tar", tar_with_links(files, links)))


names = st.text("ab é#?%[*'", min_size=1, max_size=4).filter(str.strip)


@given(
    files=st.dictionaries(st.tuples(names, names).map("/".join), st.binary(max_size=9), min_size=1),
    data=st.data(),
)
def test_it_holds_the_same_files_in_place_as_unpacked(files, data, tmp_path_factory):
    name, make = data.draw(st.sampled_from([("c.tar", tar_of), ("c.zip", zip_of)]))
    archive = saved(tmp_path_factory.mktemp("archive") / name, make(files))
    assert files_in(open_archive(archive)) == files_in(open_archive(archive, in_place=False)) == files


def test_names_as_windows_and_macos_write_them(tmp_path):
    content = zip_of({"cat\\1.jpg": b"1", "cafXX/2.jpg": b"2", "__MACOSX/._1.jpg": b""})
    archive = saved(tmp_path / "c.zip", content.replace(b"cafXX", "café".encode()))
    assert files_in(open_archive(archive)) == {"cat/1.jpg": b"1", "café/2.jpg": b"2"}


def test_a_damaged_member_costs_only_its_row(tmp_path, out):
    content = bytearray(zip_of(PETS, zipfile.ZIP_STORED))
    content[content.index(PETS["cat/2.jpg"]) + 100] ^= 1
    shardsmith.build(saved(tmp_path / "pets.zip", content), out, **IN_PROCESS)
    (reject,) = rejects(out)
    assert keys(out) == ["cat_1", "dog_1"] and "cat/2.jpg is damaged in pets.zip" in reject["detail"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.zip", zip_of(PETS)[:-30], "c.zip is cut or damaged"),
        ("c.tar", tar_of(PETS)[:3072], "c.tar is cut or damaged"),
        ("c.tgz", tar_of(PETS, "w:gz")[:-30], "c.tgz is cut or damaged"),
        ("c.zip", zip_of(PETS, zipfile.ZIP_BZIP2), "packed with bzip2. Unpack it"),
        ("c.zip", zip_of(PETS).replace(b"\x14\0\0\0\x08", b"\x14\0\x01\0\x08"), "needs a password"),
        ("c.zip", zip_of({"a": b"", "a/b": b""}), "a is both a file and a folder"),
        ("c.zip", zip_of({"cat/1.jpg": bytes(10**6)}), "the limit of --max-unpacked-bytes"),
        ("c.tgz", tar_of({"cat/1.jpg": bytes(10**6)}, "w:gz"), "the limit of --max-unpacked-bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_named_and_leaves_nothing(name, content, message, tmp_path, out, cache):
    with pytest.raises(ShardsmithError, match=message):
        shardsmith.build(saved(tmp_path / name, content), out, max_unpacked_bytes="100kB", **IN_PROCESS)
    assert not out.exists() and not [path for path in cache.glob("*/**/*") if path.is_file()]
