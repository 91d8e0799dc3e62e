"""What curating adds to a build on two cores, and the memory that comparing ten million hashes takes."""

import argparse
import random
import sys
from pathlib import Path

import speech
from measure import SHARDSMITH, Command, alternate, arguments, prepared, real_data, report
from PIL import Image, ImageOps

HASHES = Path(__file__).with_name("curation_hashes.py")
# No row fails these, so that both builds do the same work.
CURATING = ("--where", "down_votes < 9 and duration < 20", "--normalize", "lower,punctuation")
HOLDOUT = ("--holdout", "validation=5%")
NEAR = ("--dedup", "near")


def make_photos(folder: Path, count: int) -> None:
    """At 500 x 375, each of four random crops of real photos, so that none is a duplicate."""
    paths = [*real_data().glob("near-duplicates/*.jpg"), *real_data().glob("sharegpt-llamafactory/**/*.jpg")]
    sources = [ImageOps.fit(Image.open(path).convert("RGB"), (640, 480)) for path in sorted(paths)]
    chance, photo = random.Random(0), Image.new("RGB", (500, 375))
    for number in range(count):
        for corner in ((0, 0), (250, 0), (0, 188), (250, 188)):
            left, top = chance.randrange(390), chance.randrange(292)
            photo.paste(chance.choice(sources).crop((left, top, left + 250, top + 188)), corner)
        (its_class := folder / f"class{number % 100}").mkdir(exist_ok=True)
        photo.save(its_class / f"{number}.jpg", quality=90)


def build(corpus: Path, *flags: str, cache: Path | None = None) -> Command:
    """Without a `cache`, each run measures anew."""
    return lambda out: [
        *("env", f"HF_DATASETS_CACHE={cache or out / 'cache'}"),
        *(SHARDSMITH, "build", corpus, out / "built", "--num-proc", "2", *flags),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=2_000)
    parser.add_argument("--photos", type=int, default=10_000)
    parser.add_argument("--hashes", type=int, default=10_000_000)
    given = arguments(parser, rounds=5)
    work = given.work
    clips = prepared(work / "speech", speech.make_corpus, given.clips)
    photos = prepared(work / "mosaics", make_photos, given.photos)
    if given.prepare:
        return

    whisper = ("--model", speech.MODEL)
    commands = {
        "whisper": build(clips, *whisper),
        "whisper, curated": build(clips, *whisper, *CURATING, *HOLDOUT),
        "whisper, by loudness": build(clips, *whisper, "--where", "loudness > -90"),
        "images": build(photos),
        "images, near": build(photos, *NEAR),
        "images, near, cached": build(photos, *NEAR, cache=work / "cache"),
        "images, exact": build(photos, "--dedup", "exact"),
    }
    runs = alternate(commands, work, given.rounds)
    comparing = {"hashes": lambda out: [sys.executable, HASHES, str(given.hashes), out]}
    runs |= alternate(comparing, work, 1)
    report(
        [
            (
                "--where, --normalize and --holdout over a plain Whisper build",
                runs["whisper, curated"].seconds / runs["whisper"].seconds,
                "<=",
                1.1,
            ),
            (
                "--dedup near over a plain image build",
                runs["images, near"].seconds / runs["images"].seconds,
                "<=",
                2,
            ),
            (f"MB for {given.hashes:,} hashes", runs["hashes"].peak_bytes / 1e6, "<=", 1000),
        ]
    )


if __name__ == "__main__":
    main()
