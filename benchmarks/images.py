"""Class folders of photos: Shardsmith against re-encoding as PNG, and stock `imagefolder`, on two cores."""

import argparse
import io
import random
import sys
import tempfile
from pathlib import Path

from measure import Command, alternate, real_data, report
from PIL import Image, ImageOps

PEERS = Path(__file__).with_name("images_peers.py")
CLASSES, DISTINCT = 100, 200
# The peer reads local files only, and would otherwise report each load to the Hub.
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}


def make_corpus(folder: Path, count: int, quality: int) -> Path:
    """Crops of real photos at ImageNet's usual 500 x 375, each copy a file of its own."""
    paths = [*real_data().glob("images-odd/exif/*.jpg"), *real_data().glob("sharegpt-llamafactory/**/*.jpg")]
    sources = [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in sorted(paths)]
    chance, photos = random.Random(0), []
    for number in range(DISTINCT):
        width, height = (source := sources[number % len(sources)]).size
        left, top, right, bottom = (chance.uniform(0, 0.08) for _ in range(4))
        box = (left * width, top * height, (1 - right) * width, (1 - bottom) * height)
        source.resize((500, 375), Image.Resampling.LANCZOS, box).save(
            file := io.BytesIO(), "JPEG", quality=quality
        )
        photos.append(file.getvalue())
    for number in range(count):
        noun = f"n{number % CLASSES:08d}"
        (folder / noun).mkdir(parents=True, exist_ok=True)
        (folder / noun / f"{noun}_{number}.JPEG").write_bytes(photos[number % DISTINCT])
    print(f"{count:,} photos of {sum(map(len, photos)) / DISTINCT / 1000:.0f} kB on average")
    return folder


def shardsmith(corpus: Path, *flags: str) -> Command:
    command = Path(sys.executable).with_name("shardsmith")
    return lambda out: [command, "build", corpus, out, "--num-proc", "2", *flags]


def peer(name: str, corpus: Path) -> Command:
    return lambda out: [sys.executable, PEERS, name, corpus, out]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--photos", type=int, default=10_000)
    parser.add_argument("--quality", type=int, default=90, help="of the photos, which sets their size")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        corpus = make_corpus(work / "photos", arguments.photos, arguments.quality)
        stock = {
            "imagefolder": peer("imagefolder", corpus),
            "imagefolder, num_proc=2": peer("imagefolder_on_two", corpus),
        }
        commands = {"shardsmith": shardsmith(corpus), **stock}
        runs = alternate(commands, work, arguments.rounds, dict.fromkeys(stock, OFFLINE))
        # This one takes minutes, so it runs once, beside another run of ours.
        slow = alternate({"decode and PNG": peer("png", corpus), "shardsmith": shardsmith(corpus)}, work, 1)

    best_stock = min(runs[name].seconds for name in stock)
    report(
        [
            (
                "speed over decoding and PNG",
                slow["decode and PNG"].seconds / slow["shardsmith"].seconds,
                ">=",
                10,
            ),
            ("speed over the faster imagefolder", best_stock / runs["shardsmith"].seconds, ">=", 1.5),
        ]
    )


if __name__ == "__main__":
    main()
