"""What the image benchmark compares with: `images_peers.py NAME CORPUS OUT`."""

import io
import sys
from multiprocessing import Pool
from pathlib import Path


def to_png(path: Path) -> int:
    from PIL import Image

    Image.open(path).convert("RGB").save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.tell()


def png(corpus: Path, out: Path) -> None:
    """The least that Petastorm's script does, on both cores. It starts no Spark and writes nothing."""
    with Pool(2) as pool:
        print(sum(pool.imap_unordered(to_png, sorted(corpus.glob("*/*.JPEG")), chunksize=32)))


def imagefolder(corpus: Path, out: Path, num_proc: int | None = None) -> None:
    from datasets import load_dataset

    dataset = load_dataset("imagefolder", data_dir=str(corpus), cache_dir=str(out / "cache"))
    dataset.save_to_disk(out / "saved", num_proc=num_proc)


def imagefolder_on_two(corpus: Path, out: Path) -> None:
    imagefolder(corpus, out, num_proc=2)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
