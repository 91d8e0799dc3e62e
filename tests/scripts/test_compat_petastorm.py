import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from click.testing import CliRunner
from support.images import CLASS_INDEX, GOLDFISH, TENCH, plain, tar_of, write_tree
from support.needs import need
from support.outputs import cli, published_bytes
from support.s3 import s3_server

import shardsmith
from shardsmith.scripts import compat as compat_petastorm
from shardsmith.scripts.cli import commands


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Stands in for Keras's address in every test here."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(200 if "index.json" in self.path else 404)
            self.send_header("Content-Length", str(len(CLASS_INDEX)))
            self.end_headers()
            self.wfile.write(CLASS_INDEX.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}/{tmp_path.name}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(compat_petastorm, "KERAS_CLASS_INDEX", f"{server.url}/imagenet_class_index.json")
        yield server
        server.shutdown()


@pytest.fixture
def corpus(tmp_path):
    return write_tree(tmp_path / "imagenet", [f"{TENCH}/1.JPEG", f"{GOLDFISH}/1.JPEG"])


def compat(*arguments, status=0):
    done = CliRunner().invoke(
        commands, ["compat", "petastorm-imagenet", *map(str, arguments)], catch_exceptions=False
    )
    assert done.exit_code == status, done.output
    return done.output


def texts(out):
    return sorted(row["text"] for row in shardsmith.read(out))


@pytest.mark.parametrize("prefix", ["", "file://", "file:", "file://localhost"])
def test_names_are_downloaded_when_there_are_none(corpus, out, server, prefix):
    assert f"for train: file://{out}\n" in compat("--input-path", corpus, "--output-url", f"{prefix}{out}")
    assert texts(out) == ["goldfish", "tench"] and len(server.asked) == 1


def test_nothing_is_downloaded_when_names_are_there_or_not_needed(corpus, tmp_path, out, server):
    compat("-i", write_tree(tmp_path / "pets", ["cat/1.jpg"]), "-o", out)
    assert texts(out) == ["cat"]
    write_tree(tmp_path, {"LOC_synset_mapping.txt": f"{TENCH} tench, Tinca tinca\n"})
    compat("-i", corpus, "-o", out)
    assert texts(out) == [GOLDFISH, "tench, Tinca tinca"] and not server.asked


def test_the_card_keeps_no_part_of_the_address_but_the_files_name(corpus, out, server):
    compat("-i", corpus, "-o", out, "--class-names", f"{server.url}/index.json?token=hush")
    written = (out / "_README.md").read_text() + (out / ".shardsmith/manifest.json").read_text()
    assert "index.json" in written and "hush" not in written and "127.0.0.1" not in written


def test_a_failed_download_gives_the_remedy(corpus, out, server):
    message = compat("-i", corpus, "-o", out, "--class-names", f"{server.url}/gone.txt", status=1)
    assert "404" in message and "Pass --class-names with a copy of gone.txt" in message and not out.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "file://relative/path"], "not an absolute path"),
        (["-o", "out", "--storage-options", "anon"], "takes a JSON object"),
    ],
)
def test_wrong_usage_is_said_before_any_download(corpus, server, arguments, message):
    assert message in compat("-i", corpus, *arguments, status=2) and not server.asked


def test_a_master_builds_the_same_bytes_on_spark(corpus, tmp_path, out):
    need("java")
    names = write_tree(tmp_path, {"names.json": CLASS_INDEX}) / "names.json"
    common = ["-i", corpus, "--class-names", names]
    loopback = {**os.environ, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    cli("compat", "petastorm-imagenet", *common, "-o", f"file://{out}", "-m", "local[1]", env=loopback)
    compat(*common, "-o", tmp_path / "local")
    assert published_bytes(out) == published_bytes(tmp_path / "local")


def test_the_official_tars_are_read_in_place_on_object_storage(tmp_path, out, server):
    files = {
        "ILSVRC2012_img_train.tar": tar_of({f"{TENCH}.tar": tar_of({"1.JPEG": plain()})}),
        "ILSVRC2012_img_val.tar": tar_of({"ILSVRC2012_val_00000001.JPEG": plain("blue")}),
        "devkit/data/ILSVRC2012_validation_ground_truth.txt": b"1",
        "devkit/data/map_clsloc.txt": f"{TENCH} 1 tench".encode(),
        "imagenet_class_index.json": CLASS_INDEX.encode(),
    }
    compat("-i", write_tree(tmp_path / "downloads", files), "-o", out)
    with s3_server() as options:
        s3 = fsspec.filesystem("s3", use_listings_cache=False, **options)
        s3.pipe({f"bucket/downloads/{name}": content for name, content in files.items()})
        printed = compat(
            "-i", "s3://bucket/downloads", "-o", "s3://bucket/out", "--storage-options", json.dumps(options)
        )
        local = published_bytes(out)
        assert {name: s3.cat_file(f"bucket/out/{name}") for name in local} == local
    assert "for validation: s3://bucket/out/_validation" in printed and not server.asked
