"""fsspec's HDFS client over a stand-in for pyarrow's, which fails as the real one in hdfs_check.py does."""

import errno
import json
import pickle
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pyarrow.fs
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from support import notes
from support.outputs import published_bytes
from upath import UPath

from shardsmith.storage.files import delete, move
from shardsmith.storage.hdfs_urls import NativeClient
from shardsmith.storage.paths import fetch, filesystem, location
from shardsmith.storage.stamps import StampedFile, list_remote

URL = "hdfs://me@127.0.0.1:8020"


class Libhdfs(pyarrow.fs.FSSpecHandler):
    is_down = False

    def get_file_info(self, paths):
        found = super().get_file_info([path.lstrip("/") for path in paths])
        return [
            pyarrow.fs.FileInfo(path, pyarrow.fs.FileType.NotFound)
            if self.is_down or one.type == pyarrow.fs.FileType.NotFound
            else pyarrow.fs.FileInfo(path, one.type, size=one.size, mtime=int(self._time(path)))
            for path, one in zip(paths, found, strict=True)
        ]

    def _time(self, path):
        return self.fs.info(path)["mtime"]

    def get_file_info_selector(self, selector):
        if self.fs.isfile(selector.base_dir):
            raise OSError("the base of a selector is a file")
        names = self.fs.ls(selector.base_dir, detail=False)
        return self.get_file_info([f"/{name.lstrip('/')}" for name in names])

    def delete_file(self, path):
        if not self.fs.exists(path):
            raise OSError(errno.EIO, "HDFS delete failed")
        super().delete_file(path)

    def open_output_stream(self, path, metadata):
        self.fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        return super().open_output_stream(path, metadata)


@pytest.fixture
def disk(tmp_path, monkeypatch):
    def connect(host, port, user, **_):
        assert f"hdfs://{user}@{host}:{port}" == URL
        return pyarrow.fs.PyFileSystem(Libhdfs(DirFileSystem(str(folder), target_protocol="file")))

    (folder := tmp_path / "hdfs").mkdir()
    monkeypatch.setattr(pyarrow.fs, "HadoopFileSystem", connect)
    monkeypatch.setenv("LIBHDFS_OPTS", "")
    yield folder
    NativeClient.clear_instance_cache()
    list_remote.cache_clear()


def test_a_build_from_and_to_hdfs_gives_the_bytes_of_a_local_one(disk, out):
    source = notes.write_notes(disk / "notes", 3)
    notes.build_in_process(source, out, shard_samples=2)
    for built in (2, 0):
        assert notes.build_in_process(f"{URL}/notes", f"{URL}/out", shard_samples=2)["shards_built"] == built
    assert published_bytes(disk / "out") == published_bytes(out)
    assert notes.texts(f"{URL}/out") == notes.texts(out)
    assert len(list(location(URL).glob("out/data/*/*.parquet"))) == 2


def test_a_paths_text_leads_back_to_it(disk):
    (disk / "a #1?").write_bytes(b"content")
    path = pickle.loads(pickle.dumps(location(UPath(URL + "/")) / "a #1?"))
    assert str(path) == f"{URL}/a #1?" and location(str(path)) == path and fetch(str(path)) == b"content"


def test_what_is_missing_or_out_of_range(disk, monkeypatch):
    (disk / "a").write_bytes(b"0123456789")
    delete(location(f"{URL}/missing"))
    path = location(f"{URL}/a")
    assert list_remote(location(f"{URL}/missing")) == list_remote(path) == {}
    remote, name = filesystem(path)
    assert remote.cat_ranges([name] * 3, [0, 8, 50], [2, 50, 60]) == [b"01", b"89", b""]
    monkeypatch.setattr(Libhdfs, "is_down", True)
    with pytest.raises(ConnectionError, match="NameNode"):
        StampedFile.find(path)


def test_an_upload_that_fails_leaves_the_old_file(disk, tmp_path):
    class Failing:
        def set_size(self, size):
            pass

        def relative_update(self, size):
            raise ConnectionResetError

    (disk / "a").write_bytes(b"old")
    (tmp_path / "new").write_bytes(b"new")
    with pytest.raises(ConnectionResetError):
        filesystem(location(URL))[0].put_file(str(tmp_path / "new"), "/a", callback=Failing())
    assert {path.name: path.read_bytes() for path in disk.iterdir()} == {"a": b"old"}


def test_webhdfs_replaces_a_file_and_takes_no_error_for_content():
    times = {"/old": 1, "/new": 2}

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            url = urlsplit(self.path)
            name, query = url.path.removeprefix("/webhdfs/v1"), dict(parse_qsl(url.query))
            status, body = 200, {"boolean": query.get("destination") not in times}
            if query["op"] == "GETFILESTATUS":
                body = {"FileStatus": {"type": "FILE", "length": 3, "modificationTime": times[name]}}
            elif query["op"] == "DELETE":
                del times[name]
            elif query["op"] == "RENAME" and body["boolean"]:
                times[query["destination"]] = times.pop(name)
            elif query["op"] == "OPEN":
                status = 500 if "datanode" in query else 307
            self.send_response(status)
            self.send_header("Location", f"http://{address}{self.path}&datanode=1")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_GET = do_PUT = do_DELETE = answer

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        old = StampedFile.at(location(f"webhdfs://{address}/old"))
        move(old.path.with_name("new"), old.path)
        assert times == {"/old": 2} and StampedFile.at(old.path).stamp != old.stamp
        with pytest.raises(OSError, match="500"):
            fetch(str(old.path))
        server.shutdown()
