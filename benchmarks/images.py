"""Class folders of photos: Shardsmith against Pillow pools, `imagefolder` and litdata, on two cores."""

import argparse
import io
import random
import sys
from pathlib import Path

from measure import (
    SHARDSMITH,
    Command,
    alternate,
    arguments,
    dry_run_target,
    prepared,
    real_data,
    report,
    require,
)
from PIL import Image, ImageOps

PEERS = Path(__file__).with_name("images_peers.py")
CLASSES, DISTINCT = 100, 200
QUICK = "shardsmith, --image-check quick"
# The peers read local files only. They must not report to the Hub, or look for newer releases.
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "LITDATA_DISABLE_VERSION_CHECK": "1"}


def make_corpus(folder: Path, count: int, quality: int) -> None:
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


def shardsmith(corpus: Path, *flags: str) -> Command:
    return lambda out: [SHARDSMITH, "build", corpus, out, "--num-proc", "2", *flags]


def peer(name: str, corpus: Path) -> Command:
    return lambda out: [sys.executable, PEERS, name, corpus, out]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=10_000)
    parser.add_argument("--quality", type=int, default=90, help="of the photos, which sets their size")
    given = arguments(parser)
    work = given.work
    corpus = prepared(work / "photos", make_corpus, given.photos, given.quality)
    if given.prepare:
        return
    require("litdata")

    size = sum(path.stat().st_size for path in corpus.glob("*/*"))
    print(f"{given.photos:,} photos of {size / given.photos / 1000:.0f} kB on average")
    stock = {
        "imagefolder": peer("imagefolder", corpus),
        "imagefolder, num_proc=2": peer("imagefolder_on_two", corpus),
    }
    peers = {**stock, "litdata": peer("litdata", corpus), "litdata, checked": peer("litdata_checked", corpus)}
    ours = {"shardsmith": shardsmith(corpus), QUICK: shardsmith(corpus, "--image-check", "quick")}
    runs = alternate(ours | peers, work, given.rounds, dict.fromkeys(peers, OFFLINE))
    shrinking = {
        "shardsmith, --max-side 256": shardsmith(corpus, "--max-side", "256"),
        "Pillow pool": peer("pillow", corpus),
    }
    runs |= alternate(shrinking, work, given.rounds)
    # This one takes minutes, so it runs once.
    runs |= alternate({"decode and PNG": peer("png", corpus)}, work, 1)

    best_stock = min(runs[name].seconds for name in stock)
    report(
        [
            (
                "speed over decoding and PNG",
                runs["decode and PNG"].seconds / runs["shardsmith"].seconds,
                ">=",
                10,
            ),
            ("speed over the faster imagefolder", best_stock / runs["shardsmith"].seconds, ">=", 1.5),
            (
                "speed of --max-side 256 over a Pillow pool",
                runs["Pillow pool"].seconds / runs["shardsmith, --max-side 256"].seconds,
                ">=",
                1.7,
            ),
            dry_run_target(shardsmith(corpus), work, runs["shardsmith"]),
            (
                "speed over litdata, which checks nothing",
                runs["litdata"].seconds / runs["shardsmith"].seconds,
                ">=",
                1,
            ),
            (
                "the same with the quick check",
                runs["litdata"].seconds / runs[QUICK].seconds,
                ">=",
                1,
            ),
        ]
    )


if __name__ == "__main__":
    main()
