import signal
import socket
import ssl
import subprocess

import datasets
import pytest
from support.conversations import chat, save_rows
from support.outputs import COMMAND, IN_PROCESS, allow_ctrl_c, cli, cli_in_process, published_bytes, rejects
from support.web import PICTURE, serving

import shardsmith
from shardsmith import Record, Reject
from shardsmith.corpus import MediaFinder, download_media, downloading, fetching
from shardsmith.storage import web


def corpus(folder, urls):
    return save_rows(folder / "a.json", [chat(), *(chat(image=url) for url in urls)])


def build(source, out, **options):
    return shardsmith.build(source, out, allow_remote=True, processor="none", **IN_PROCESS | options)


def images(out):
    return [image for row in shardsmith.read(out, decode=False) for image in row["images"]]


def test_nothing_is_asked_for_without_the_flag(server, tmp_path, out):
    source = corpus(tmp_path, [f"{server.url}/good/{n}.png" for n in range(20)])
    assert "--allow-remote" in cli_in_process("build", source, out, status=1).stderr
    assert not server.asked
    cli_in_process("build", source, out, "--allow-remote")
    assert images(out) == [PICTURE] * 20 and not rejects(out)


def test_downloads_overlap_and_rows_keep_their_order(server, tmp_path, out):
    paths = [f"/together/{n}" for n in range(100)]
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
        "down": ("HTTP 503", 3),
        "cut": ("broke off", 3),
        "page": ("web page", 1),
        "disguised": ("web page", 1),
        "garbage": ("not valid HTTP", 1),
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
    assert [(one["status"], one["transient"]) for one in rejects(out)[:3]] == [
        (404, False),
        (503, True),
        (None, True),
    ]
    assert not (tmp_path / "cache").exists() and not (out / ".shardsmith" / "scratch").exists()


def test_a_silent_or_dripping_server_is_given_up(server, tmp_path, out):
    urls = [f"{server.url}/{name}/" for name in ("silent", "drip", "chunks", "headers")]
    build(corpus(tmp_path, urls), out, download_timeout=0.2, retry_downloads=False)
    assert [(one["reason"], one["transient"]) for one in rejects(out)] == [("download_failed", True)] * 4
    assert "timed out" in rejects(out)[0]["detail"]


def test_addresses_that_are_silent_do_not_cost_the_others_of_their_host(server, tmp_path, out, monkeypatch):
    monkeypatch.setattr(web, "UNREACHABLE_IN_A_ROW", 1)
    urls = [f"{server.url}/{name}/{n}" for n in range(4) for name in ("good", "silent" if n == 0 else "gone")]
    build(corpus(tmp_path, [*urls[1:], urls[0]]), out, download_timeout=0.3, downloads_per_host=1)
    assert len(server.asked) == len(urls)


def test_ctrl_c_does_not_wait_for_a_silent_server(server, tmp_path, out):
    command = [COMMAND, "build", corpus(tmp_path, [f"{server.url}/silent/"]), out, "--allow-remote"]
    command += ["--download-timeout", "100"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=allow_ctrl_c) as process:
        try:
            assert server.waiting.wait(60)
            process.send_signal(signal.SIGINT)
            assert "Interrupted" in process.communicate(timeout=60)[1]
        finally:
            process.kill()


def test_a_host_that_is_gone_is_not_tried_for_every_row(server, tmp_path, out, monkeypatch):
    attempts = []
    failed = web._not_connected
    monkeypatch.setattr(web, "_not_connected", lambda error: (attempts.append(1), failed(error))[1])
    monkeypatch.setattr(web, "UNREACHABLE_IN_A_ROW", 4)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{not_listening.getsockname()[1]}"
        build(
            corpus(tmp_path, [f"http://{host}/{n}" for n in range(500)]),
            out,
            max_rejects="100%",
            downloads_per_host=2,
        )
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
    source = str(corpus(tmp_path, [f"{server.url}/{name}/a.png" for name in ("down", "good", "gone")]))
    with pytest.warns(UserWarning, match="HTTP 503"):
        assert (
            len(datasets.load_dataset("shardsmith:sharegpt", data_dir=source, allow_remote=True)["train"])
            == 2
        )
    server.fixed = True
    assert len(datasets.load_dataset("shardsmith:sharegpt", data_dir=source, allow_remote=True)["train"]) == 3
    assert server.asked == {"/good/a.png": 1, "/gone/a.png": 1, "/down/a.png": 4}


def test_a_stream_downloads_as_it_goes_and_keeps_nothing(server, tmp_path):
    source = str(corpus(tmp_path, [f"{server.url}/good/a.png"]))
    stream = datasets.load_dataset("shardsmith:sharegpt", data_dir=source, allow_remote=True, streaming=True)
    assert not server.asked
    assert [len(row["images"]) for row in stream["train"]] == [0, 1]
    assert not (tmp_path / "cache" / "shardsmith-media").exists()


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
        build(corpus(tmp_path, [f"{server.url}/good/a.png"]), out, keep_downloads=True)


def test_escapes_in_an_address_reach_the_server_as_they_are(server, tmp_path, out):
    build(corpus(tmp_path, [f" {server.url}/good/a%2Fb c.png?sig=x%2By%2F%3D,z#top "]), out)
    assert list(server.asked) == ["/good/a%2Fb%20c.png?sig=x%2By%2F%3D,z"]


def test_another_query_is_another_file(server, tmp_path, out):
    for number in (1, 2):
        server.files[f"a?id={number}"] = b"%d" % number
        build(corpus(tmp_path, [f"{server.url}/good/a?id={number}"]), out)
        assert images(out) == [b"%d" % number]


@pytest.mark.parametrize("in_memory", [0, 10**8])
def test_files_on_disk_give_the_same_rows_and_go_with_them(server, tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr(fetching, "BYTES_IN_MEMORY", in_memory)
    monkeypatch.setattr(downloading, "_BYTES_AHEAD", 1)
    monkeypatch.setattr(downloading, "_AT_FIRST", 1)
    server.files = {str(size): bytes(size) for size in (10, 3_000_000, 20, 2_000_000)}
    find = MediaFinder(tmp_path).find
    rows = [Record(name, {"file": find(f"{server.url}/good/{name}")}) for name in server.files]
    with downloading.Downloads(fetching.DownloadRules(), tmp_path) as downloads:
        for position, (_, row) in enumerate(downloads.of(rows)):
            downloads.release(position)
            assert row.fields["file"].read() == server.files[row.key]
            assert len(list(tmp_path.glob("shardsmith-*/*"))) <= 1
    assert not list(tmp_path.glob("shardsmith-*"))


def test_a_script_that_downloads_as_it_lists_gets_files_that_stay(server, tmp_path):
    find = MediaFinder(tmp_path).find
    rows = [Record(name, {"file": find(f"{server.url}/{name}/a.png")}) for name in ("good", "gone")]
    for _ in range(2):
        good, gone = download_media(rows)
    with open(good.fields["file"].path, "rb") as file:
        assert file.read() == PICTURE
    assert isinstance(gone, Reject) and (gone.key, gone.reason) == ("gone", "download_failed")
    assert server.asked == {"/good/a.png": 1, "/gone/a.png": 2}


def test_such_a_script_keeps_to_the_users_ban_on_private_networks(server, tmp_path, out):
    class Own(shardsmith.Builder):
        allow_remote = shardsmith.Option(False, "Mine.")

        def columns(self):
            return datasets.Features(image=datasets.Image())

        def records(self, split):
            return self.download_media([Record("a", {"image": self.find_media(f"{server.url}/good/a.png")})])

    with pytest.raises(shardsmith.ShardsmithError, match="private_address 1"):
        build(corpus(tmp_path, []), out, builder=Own, private_addresses=False)
    assert not server.asked


def test_the_workers_of_a_machine_share_the_limit_for_a_host(server, tmp_path, out):
    source = corpus(tmp_path, [f"{server.url}/slow/{n}" for n in range(63)])
    build(source, out, num_proc=2, downloads_per_host=4)
    assert 2 <= server.most_open <= 4


def test_robots_tags_are_honoured_unless_they_are_for_another_crawler(server, tmp_path, out):
    refusing = ["noai", "nofollow NoIndex;", "max-snippet: 0, noimageai", "a: all, shardsmith: noimageindex"]
    others = ["googlebot: nofollow, noindex", "nofollow", "max-image-preview: none"]
    source = corpus(tmp_path, [f"{server.url}/robots/{tag}/a.png" for tag in refusing + others])
    build(source, out, keep_downloads=True, ignore_robots=True)
    assert not rejects(out)
    build(source, out, keep_downloads=True)
    assert [(one["key"], one["reason"]) for one in rejects(out)] == [(n, "download_refused") for n in "1234"]
    server.asked.clear()
    build(source, out, keep_downloads=True, ignore_robots=True)
    assert not server.asked and not rejects(out)


def test_private_networks_can_be_forbidden_also_behind_a_name_or_a_redirect(
    server, tmp_path, out, monkeypatch
):
    hosts = ["127.0.0.1", "localhost", "0x7f.1", "[::ffff:127.0.0.1]"]
    urls = [f"http://{host}:{server.server_port}/good/a.png" for host in hosts]
    build(corpus(tmp_path, urls), out, private_addresses=False)
    assert [one["reason"] for one in rejects(out)] == ["private_address"] * len(urls)
    monkeypatch.setattr(web, "is_public", "127.0.0.2".__eq__)
    with serving("127.0.0.2") as public:
        source = corpus(tmp_path, [f"{public.url}/good/a.png", f"{public.url}/to/?url={urls[0]}"])
        build(source, out, private_addresses=False)
        assert [(one["key"], one["reason"]) for one in rejects(out)] == [("2", "private_address")]
        assert not server.asked
        build(source, out)
        assert images(out) == [PICTURE] * 2


def test_which_addresses_are_public():
    private = (
        "10.1.2.3 192.168.0.1 169.254.0.9 100.64.0.1 0.0.0.0 224.0.0.1 ::1 fe80::1 fd00::1 64:ff9b::a00:1"
    )
    assert not any(map(web.is_public, [*private.split(), "2002:a00:1::", "::ffff:10.0.0.1"]))
    assert all(map(web.is_public, ["93.184.215.14", "2606:2800::1", "64:ff9b::5db8:d70e"]))


def test_a_proxy_is_used_and_is_no_way_around_the_ban(server, tmp_path, out, monkeypatch):
    with serving() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        source = corpus(tmp_path, [url := f"{server.url}/good/a.png"])
        build(source, out)
        assert images(out) == [PICTURE]
        build(source, out, private_addresses=False)
        assert [one["reason"] for one in rejects(out)] == ["private_address"]
        assert (proxy.asked, server.asked) == ({url: 1}, {})


def test_a_certificate_must_be_trusted(server, tmp_path, out, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -addext"
    files = ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    with serving(tls=tls) as secure:
        source = corpus(tmp_path, [f"{secure.url}/good/a.png"])
        build(source, out)
        assert "certificate that is not trusted" in rejects(out)[0]["detail"]
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        cli("build", source, out, "--allow-remote", "--processor", "none")
        assert images(out) == [PICTURE]


def test_the_options_of_downloads_need_the_flag(tmp_path, out):
    done = cli_in_process("build", corpus(tmp_path, []), out, "--no-private-addresses", status=2)
    assert "--no-private-addresses applies only with --allow-remote" in done.stderr
