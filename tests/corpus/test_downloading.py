import gzip
import signal
import socket
import subprocess
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import datasets
import pytest
from support.conversations import chat, picture, save_rows
from support.outputs import COMMAND, allow_ctrl_c, cli_in_process, published_bytes, rejects

import shardsmith
from shardsmith.corpus import downloading as downloads

PICTURE = picture(size=(56, 56))


class Handler(BaseHTTPRequestHandler):
    """The first folder of a path says how to answer."""

    def do_GET(self):
        self.server.asked[self.path] += 1
        with suppress(ConnectionError):
            getattr(self, f"answer_{self.path.split('/')[1]}")()

    def send(self, status=200, body=PICTURE, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def answer_good(self):
        self.send()

    def answer_together(self):
        self.server.together.wait(20)
        self.send(body=self.path.encode())

    def answer_busy(self):
        self.send(200 if self.server.asked[self.path] > 2 else 429, Retry_After="0")

    def answer_down(self):
        self.send(200 if self.server.fixed else 503)

    def answer_gone(self):
        self.send(404)

    def answer_moved(self):
        self.send(302, Location="/good/a.png")

    def answer_circle(self):
        self.send(302, Location=self.path)

    def answer_cut(self):
        self.send(Content_Length=len(PICTURE) + 1)

    def answer_page(self):
        self.send(Content_Type="text/html; charset=utf-8")

    def answer_empty(self):
        self.send(body=b"")

    def answer_large(self):
        self.send(Content_Length=10**12)

    def answer_unannounced(self):
        self.send(body=bytes(200_000), Content_Length=None)

    def answer_packed(self):
        self.send(body=gzip.compress(bytes(200_000)), Content_Encoding="gzip")

    def answer_silent(self):
        self.server.waiting.set()
        self.server.done.wait(120)

    def answer_drip(self):
        self.send(Content_Length=None)
        while not self.server.done.wait(0.01):
            self.wfile.write(b".")

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(downloads, "FIRST_WAIT_SECONDS", 0.001)


@pytest.fixture
def server():
    with Server(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.asked, server.fixed = Counter(), False
        server.together, server.done = threading.Barrier(8), threading.Event()
        server.waiting = threading.Event()
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.done.set()
        server.shutdown()
        thread.join()


def corpus(folder, urls):
    return save_rows(folder / "a.json", [chat(), *(chat(image=url) for url in urls)])


def build(source, out, **options):
    return shardsmith.build(source, out, allow_remote=True, processor="none", num_proc=1, **options)


def images(out):
    return [image for row in shardsmith.read(out, decode=False) for image in row["images"]]


def test_nothing_is_asked_for_without_the_flag(server, tmp_path, out):
    source = corpus(tmp_path, [f"{server.url}/good/{n}.png" for n in range(20)])
    assert "--allow-remote" in cli_in_process("build", source, out, status=1).stderr
    assert not server.asked
    cli_in_process("build", source, out, "--allow-remote")
    assert images(out) == [PICTURE] * 20 and not rejects(out)


def test_downloads_overlap_and_rows_keep_their_order(server, tmp_path, out):
    paths = [f"/together/{n}" for n in range(320)]
    build(corpus(tmp_path, [server.url + path for path in paths]), out)
    assert images(out) == [path.encode() for path in paths]


def test_an_address_is_downloaded_once(server, tmp_path, out):
    source = corpus(tmp_path, [f"{server.url}/good/a.png"] * 300)
    build(source, out)
    assert build(source, out)["shards_built"] == 0
    assert server.asked == {"/good/a.png": 1}


def test_redirects_are_followed_and_a_busy_server_is_asked_again(server, tmp_path, out):
    build(corpus(tmp_path, [f"{server.url}/moved/", f"{server.url}/busy/../busy/é"]), out)
    assert images(out) == [PICTURE] * 2


def test_each_failure_is_a_named_reject_and_leaves_nothing_behind(server, tmp_path, out):
    expected = {
        "gone": ("HTTP 404", 1),
        "down": ("HTTP 503", 4),
        "cut": ("broke off", 4),
        "page": ("web page", 1),
        "empty": ("is empty", 1),
        "large": ("--max-download-bytes", 1),
        "unannounced": ("--max-download-bytes", 1),
        "packed": ("--max-download-bytes", 1),
        "circle": ("redirects without end", 21),
    }
    build(
        corpus(tmp_path, [f"{server.url}/{name}/a.png" for name in expected]), out, max_download_bytes="100kB"
    )
    for reject, (name, (problem, requests)) in zip(rejects(out), expected.items(), strict=True):
        assert reject["reason"] == ("download_too_large" if "--" in problem else "download_failed")
        assert problem in reject["detail"]
        assert server.asked[f"/{name}/a.png"] == requests
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_silent_or_dripping_server_is_given_up(server, tmp_path, out, monkeypatch):
    monkeypatch.setattr(downloads, "SILENCE_SECONDS", 0.2)
    monkeypatch.setattr(downloads, "ATTEMPTS", 1)
    build(corpus(tmp_path, [f"{server.url}/silent/", f"{server.url}/drip/"]), out)
    silent, drip = (reject["detail"] for reject in rejects(out))
    assert "timed out" in silent and ("too slowly" in drip or "timed out" in drip)


def test_ctrl_c_does_not_wait_for_a_silent_server(server, tmp_path, out):
    command = [COMMAND, "build", corpus(tmp_path, [f"{server.url}/silent/"]), out, "--allow-remote"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=allow_ctrl_c) as process:
        try:
            assert server.waiting.wait(60)
            process.send_signal(signal.SIGINT)
            assert "Interrupted" in process.communicate(timeout=downloads.SILENCE_SECONDS - 5)[1]
        finally:
            process.kill()
    assert not list((tmp_path / "cache").rglob("*.part"))


def test_a_host_that_is_gone_is_not_tried_for_every_row(tmp_path, out, monkeypatch):
    attempts = []
    get = downloads.Downloads._get
    monkeypatch.setattr(downloads.Downloads, "_get", lambda *given: (attempts.append(1), get(*given)))
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{not_listening.getsockname()[1]}"
        build(corpus(tmp_path, [f"http://{host}/{n}" for n in range(500)]), out, max_rejects="100%")
    assert sum("cannot be reached" in reject["detail"] for reject in rejects(out)) == 500 > len(attempts)


def test_a_failure_is_not_frozen_into_a_reused_shard(server, tmp_path, out):
    source = corpus(tmp_path, [f"{server.url}/{name}/a.png" for name in ("good", "down")])
    build(source, out, shard_samples=2)
    assert len(rejects(out)) == 1
    server.fixed = True
    summary = build(source, out, shard_samples=2)
    assert (summary["shards_built"], summary["shards_reused"], rejects(out)) == (1, 1, [])
    build(source, tmp_path / "fresh", shard_samples=2)
    assert published_bytes(out) == published_bytes(tmp_path / "fresh")


def test_a_failure_is_not_frozen_into_the_cache_of_load_dataset(server, tmp_path):
    source = str(corpus(tmp_path, [f"{server.url}/down/a.png"]))
    with pytest.warns(UserWarning, match="HTTP 503"):
        assert (
            len(datasets.load_dataset("shardsmith:sharegpt", data_dir=source, allow_remote=True)["train"])
            == 1
        )
    server.fixed = True
    assert len(datasets.load_dataset("shardsmith:sharegpt", data_dir=source, allow_remote=True)["train"]) == 2


def test_secrets_in_an_address_are_not_published(server, tmp_path, out):
    url = server.url.replace("//", "//me:hunter2@")
    build(corpus(tmp_path, [f"{url}/{name}/a.png?signature=hunter2" for name in ("good", "gone")]), out)
    assert server.asked["/good/a.png?signature=hunter2"] == len(rejects(out)) == 1
    assert not any(b"hunter2" in content for content in published_bytes(out).values())


def test_an_address_that_is_not_valid_is_a_reject(server, tmp_path, out):
    urls = [
        "http://127.0.0.1:port/",
        f"{server.url}/good/\0",
        f"{server.url}/good/\ud83d",
    ]
    build(corpus(tmp_path, urls), out)
    assert [reject["reason"] for reject in rejects(out)] == ["download_failed"] * len(urls)


def test_a_cache_that_cannot_be_written_is_a_failure_and_no_reject(server, tmp_path, out):
    (tmp_path / "cache").write_text("")
    with pytest.raises(shardsmith.ShardsmithError, match="shardsmith-media"):
        build(corpus(tmp_path, [f"{server.url}/good/a.png"]), out)
