"""A list of photos' addresses on a slow loopback server: Shardsmith against img2dataset, on two cores."""

import argparse
import asyncio
import multiprocessing
import socket
import subprocess
import sys
from pathlib import Path

from images import make_corpus
from measure import SHARDSMITH, Command, alternate, arguments, prepared, report

# It needs older libraries, so `make bench` gives it an environment of its own.
IMG2DATASET = Path(__file__).parents[1] / ".venv-img2dataset" / "bin" / "img2dataset"
DELAY_SECONDS, DISTINCT = 0.05, 200
LOOPBACK = {"no_proxy": "*", "NO_ALBUMENTATIONS_UPDATE": "1", "WANDB_MODE": "disabled"}
# Processes, threads in each, and rows in a shard. The fastest counts.
PEER_SETTINGS = ((2, 64, 2500), (2, 256, 5000), (4, 32, 2500))
COUNT_ROWS = "import shardsmith, sys; print(len(shardsmith.read(sys.argv[1])))"


def serve(listener: socket.socket, corpus: Path, silent: int = 0) -> None:
    """It shares the two cores, so it does as little as it can. Of every 20, one is gone and one is busy."""
    head = b"HTTP/1.1 %b\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
    photos = [head % (b"200 OK", len(one)) + one for one in map(Path.read_bytes, sorted(corpus.glob("*/*")))]
    failures = {9: head % (b"404 Not Found", 0), 19: head % (b"503 Service Unavailable", 0)}

    class Answering(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, request):
            number = int(request.split()[1].strip(b"/.jpg"))
            answer = failures.get(number % 20) or photos[number % len(photos)]
            if not silent or number % silent != 9:
                loop.call_later(DELAY_SECONDS, self.transport.write, answer)

    loop = asyncio.new_event_loop()
    loop.run_until_complete(loop.create_server(Answering, sock=listener, backlog=1024))
    loop.run_forever()


def img2dataset(urls: Path, processes: int, threads: int, shard_rows: int) -> Command:
    """With no hashes, EXIF or retries, which it would spend time on."""
    flags = (
        "--input_format tsv --url_col url --caption_col caption --output_format parquet --image_size 256 "
        "--resize_mode keep_ratio --resize_only_if_bigger True --compute_hash None --extract_exif False "
        f"--processes_count {processes} --thread_count {threads} --number_sample_per_shard {shard_rows}"
    )
    return lambda out: [IMG2DATASET, "--url_list", urls, "--output_folder", out, *flags.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=10_000)
    parser.add_argument("--silent", type=int, default=0, help="one in this many never answers, such as 50")
    given = arguments(parser)
    work = given.work
    corpus = prepared(work / "served", make_corpus, DISTINCT, 90)
    if given.prepare:
        return
    if not IMG2DATASET.exists():
        raise SystemExit("The peer needs: make .venv-img2dataset/.installed")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        site, urls = f"http://127.0.0.1:{listener.getsockname()[1]}", work / "urls.tsv"
        lines = (f"{site}/{number}.jpg\ta photo, number {number}\n" for number in range(given.photos))
        urls.write_text("url\tcaption\n" + "".join(lines))
        multiprocessing.get_context("fork").Process(
            target=serve, args=(listener, corpus, given.silent), daemon=True
        ).start()

    def ours(*flags: str) -> Command:
        usual = "--allow-remote", "--short-side", "256"
        # Silent addresses would fill the limit for one host, and a real list has many hosts.
        flags += ("--downloads-per-host", "512") if given.silent else ()
        return lambda out: [SHARDSMITH, "build", urls, out, *usual, *flags]

    peers = {f"img2dataset, {one[0]} x {one[1]} threads": img2dataset(urls, *one) for one in PEER_SETTINGS}
    # Four workers are the default on two cores.
    commands = {"shardsmith": ours("--num-proc", "4"), "shardsmith, 2 workers": ours("--num-proc", "2")}
    commands |= peers
    runs = alternate(commands, work, given.rounds, dict.fromkeys(commands, LOOPBACK))
    subprocess.run([*ours("--overwrite")(work / "counted")], capture_output=True, check=True)
    rows = int(subprocess.check_output([sys.executable, "-c", COUNT_ROWS, work / "counted"]))
    best = min(runs[name].seconds for name in peers)
    report(
        [
            ("speed over img2dataset", best / runs["shardsmith"].seconds, ">=", 1.5),
            ("MB of memory in a process", runs["shardsmith"].peak_bytes / 1e6, "<=", 500),
            ("share of the photos that arrived", rows / given.photos, ">=", 0.9),
        ]
    )


if __name__ == "__main__":
    main()
