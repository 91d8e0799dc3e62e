"""What a build makes of links that fail, and what the next run asks for."""

import json
import random

import pytest
from datasets import Features, Image, Value
from support.conversations import picture
from support.outputs import IN_PROCESS, assert_same_rows, cli_in_process, published_bytes, rejects
from support.speech import sound_file, tone

import shardsmith
from shardsmith import Filtered, Record, Reject
from shardsmith.building import rejects as reject_limits


class Links(shardsmith.Builder):
    """A user's script, which knows nothing of downloads."""

    default_processor = "image"

    def columns(self):
        return Features(image=Image(), text=Value("string"))

    def records(self, split):
        for number, line in self.read_lines(self.source):
            fields = {"image": self.find_media(line), "text": f"photo {number}"}
            yield Record(str(number), fields, f"line {number}") if line != "-" else Reject("bad", key="1")


class Copies(shardsmith.Processor):
    def expand(self, record):
        for copy in range(int(record.key) % 4):
            yield Filtered("second") if copy == 1 else super().process(record)


def links(server, tmp_path, kinds):
    server.files = {f"{n}.png": picture(size=(8 + n, 9)) for n in range(len(kinds))}
    lines = ["-" if kind == "-" else f"{server.url}/{kind}/{n}.png" for n, kind in enumerate(kinds)]
    (path := tmp_path / "links.txt").write_text("\n".join(lines))
    return path


def build(source, out, **options):
    return shardsmith.build(source, out, builder=Links, allow_remote=True, **IN_PROCESS | options)


def asked(server):
    kinds = {path.split("/")[1] for path in server.asked}
    server.asked.clear()
    return kinds


def local_files(out, *folders):
    return [path.read_bytes() for name in folders for path in sorted((out / ".shardsmith" / name).glob("*"))]


@pytest.mark.parametrize(
    ("seed", "options"),
    [
        (0, {"num_proc": 2}),
        (1, {"format": "arrow", "shuffle": 1}),
        (2, {"format": "webdataset", "holdout": "test=20%"}),
        (3, {"processor": Copies}),
    ],
)
def test_a_second_run_asks_only_for_transient_failures_and_ends_as_a_first_would(
    server, tmp_path, out, seed, options
):
    kinds = random.Random(seed).choices(["good", "gone", "down", "cut", "-"], [12, 3, 4, 1, 1], k=40)
    source, options = links(server, tmp_path, kinds), {"shard_samples": 16, **options}
    build(source, out, **options)
    assert asked(server) == set(kinds) - {"-"}
    server.fixed = True
    build(source, out, **options)
    assert asked(server) == set(kinds) & {"down", "cut"}
    build(source, fresh := tmp_path / "fresh", **options)
    # The card's size in memory counts file names, which a tar does not keep.
    card = {"README.md": b""} if options.get("format") == "webdataset" else {}
    assert published_bytes(out) | card == published_bytes(fresh) | card
    kept = "statistics", "filtered", "index"
    assert local_files(out, *kept) == local_files(fresh, *kept)


def test_by_option_nothing_is_retried(server, tmp_path, out, caplog):
    source = links(server, tmp_path, ["good", "down"])
    build(source, out, retry_downloads=False)
    assert server.asked["/down/1.png"] == 1 and "1 download failed for the moment" in caplog.text
    server.asked.clear()
    assert build(source, out, retry_downloads=False)["shards_built"] == 0
    assert not server.asked


def test_the_parts_of_a_plan_retry_too(server, tmp_path, out):
    source = links(server, tmp_path, ["good", "down", "gone"] * 2)

    def work():
        build(source, out, shard_samples=3, plan_only=True)
        for part in ("0/2", "1/2", "1/2"):
            cli_in_process("work", out, "--part", part, "--num-proc", 1)
        return asked(server)

    assert work() == {"good", "down", "gone"}
    server.fixed = True
    # From the staged shards, as after an interruption.
    assert work() == {"down"}
    cli_in_process("publish", out)
    assert [row["key"] for row in shardsmith.read(out)] == ["1", "2", "4", "5"]


def test_dead_links_count_only_against_a_limit_that_is_given(server, tmp_path, out):
    source = links(server, tmp_path, ["good", "gone", "robots/noai", "page"] * 8)
    assert not build(source, out, dry_run=True)["too_many_rejects"]
    assert build(source, out)["splits"]["train"]["rejected_by_reason"] == {
        "download_failed": 16,
        "download_refused": 8,
    }
    with pytest.raises(shardsmith.ShardsmithError, match="--max-rejects 5%"):
        build(source, out, max_rejects="5%")


def test_other_rejects_still_count(server, tmp_path, out):
    with pytest.raises(shardsmith.ShardsmithError, match="--max-rejects 5%"):
        build(links(server, tmp_path, ["good", "-"] * 11), out)


def test_a_build_fails_when_nearly_all_links_do_and_goes_on_when_they_are_back(server, tmp_path, out):
    source = links(server, tmp_path, ["good"] + ["down"] * 11)
    with pytest.raises(shardsmith.ShardsmithError, match=r"nearly all downloads failed.*HTTP 503"):
        build(source, out)
    server.fixed = True
    asked(server)
    assert build(source, out)["splits"]["train"]["rows"] == 12
    assert asked(server) == {"down"}


def test_a_long_list_stops_early_if_nothing_arrives(server, tmp_path, out, monkeypatch):
    monkeypatch.setattr(reject_limits, "_HOPELESS_ROWS", 15)
    with pytest.raises(shardsmith.ShardsmithError, match="nearly all downloads failed"):
        build(links(server, tmp_path, ["gone"] * 64), out)
    assert len(server.asked) == 16


def test_where_spares_the_download_and_dedup_fetches_once(server, tmp_path, out):
    source = links(server, tmp_path, ["good", "good", "good", "gone", "down"])
    server.files["1.png"] = server.files["0.png"]
    options = {"where": "text != 'photo 3'", "dedup": "exact", "dedup_ignore": "text"}
    build(source, out, **options)
    assert server.asked == {"/good/0.png": 1, "/good/1.png": 1, "/gone/3.png": 1, "/down/4.png": 3}
    assert [one["status"] for one in rejects(out)] == [404, 503]
    server.fixed = True
    asked(server)
    build(source, out, **options)
    assert asked(server) == {"down"}
    assert [row["key"] for row in shardsmith.read(out)] == ["1", "5"]


def test_where_measures_the_downloaded_files(server, tmp_path, out):
    build(links(server, tmp_path, ["good"] * 3), out, where="width > 8")
    assert [row["key"] for row in shardsmith.read(out)] == ["2", "3"] and set(server.asked.values()) == {1}


def test_kept_downloads_serve_a_build_with_other_options(server, tmp_path, out):
    source = links(server, tmp_path, ["good", "gone"])
    build(source, out, keep_downloads=True)
    asked(server)
    build(source, out, keep_downloads=True, max_side=4)
    assert not asked(server) and max(shardsmith.read(out)[0]["image"].size) == 4
    build(source, out, keep_downloads=True, overwrite=True)
    assert asked(server) == {"gone"}


@pytest.mark.parametrize("options", [{}, {"shuffle": 0}, {"processor": "whisper", "timestamps": 1}])
def test_segments_of_an_address_are_those_of_the_file(server, tmp_path, out, tiny, options):
    (tmp_path / "talk.wav").write_bytes(server.files.setdefault("talk.wav", sound_file(tone(3))))
    whisper = {"model": tiny, "language": "en"} if "processor" in options else {}
    options = {"processor": "audio", **IN_PROCESS, **options, **whisper}
    for name, folder in ((f"{server.url}/good/talk.wav", out), ("talk.wav", tmp_path / "local")):
        rows = ({"audio": name, "text": f"word {n}", "start": n, "end": n + 1} for n in range(3))
        (source := tmp_path / "list.jsonl").write_text("\n".join(map(json.dumps, rows)))
        shardsmith.build(source, folder, allow_remote=True, **options)
    remote, local = ([{**row, "recording": ""} for row in shardsmith.read(one)] for one in (out, folder))
    assert_same_rows(remote, local)
    assert server.asked == {"/good/talk.wav": 1}
