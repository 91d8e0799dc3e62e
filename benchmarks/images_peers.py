"""What the image benchmark compares with: `images_peers.py NAME CORPUS OUT`."""

import io
import json
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing import Pool
from pathlib import Path
from typing import Any


def to_png(path: Path) -> int:
    from PIL import Image

    Image.open(path).convert("RGB").save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.tell()


def png(corpus: Path, out: Path) -> None:
    """The least that Petastorm's script does, on both cores. It starts no Spark and writes nothing."""
    with Pool(2) as pool:
        print(sum(pool.imap_unordered(to_png, sorted(corpus.glob("*/*.JPEG")), chunksize=32)))


def shrink(out: Path, path: Path) -> None:
    from PIL import Image

    with Image.open(path) as image:
        image.thumbnail((256, 256), Image.Resampling.BICUBIC)
        image.convert("RGB").save(out / path.parent.name / path.name, "JPEG", quality=95)


def pillow(corpus: Path, out: Path) -> None:
    """The usual script for `--max-side 256`. `thumbnail` decodes a large JPEG at a reduced scale too."""
    for folder in corpus.iterdir():
        (out / folder.name).mkdir(parents=True)
    with Pool(2) as pool:
        pool.map(partial(shrink, out), sorted(corpus.glob("*/*.JPEG")), chunksize=32)


def imagefolder(corpus: Path, out: Path, num_proc: int | None = None) -> None:
    from datasets import load_dataset

    dataset = load_dataset("imagefolder", data_dir=str(corpus), cache_dir=str(out / "cache"))
    dataset.save_to_disk(out / "saved", num_proc=num_proc)


def imagefolder_on_two(corpus: Path, out: Path) -> None:
    imagefolder(corpus, out, num_proc=2)


def as_stored(item: tuple[str, int]) -> dict[str, Any]:
    return {"image": Path(item[0]).read_bytes(), "label": item[1]}


def checked(item: tuple[str, int]) -> dict[str, Any]:
    """Pillow's quickest way to notice a cut or damaged JPEG: a decode at an eighth of the size."""
    from PIL import Image

    image = Image.open(io.BytesIO((sample := as_stored(item))["image"]))
    image.draft("L", (1, 1))
    image.load()
    return sample


def each(sample: Callable[[tuple[str, int]], Any], batch: list[tuple[str, int]]) -> Iterator[Any]:
    yield from map(sample, batch)


def litdata(corpus: Path, out: Path, sample: Callable[[tuple[str, int]], Any] = as_stored) -> None:
    """`optimize` at its quickest: the files' own bytes, in batches, and forked so that torch loads once."""
    from litdata import optimize

    folders = sorted(corpus.iterdir())
    items = [(str(path), label) for label, folder in enumerate(folders) for path in folder.iterdir()]
    random.Random(0).shuffle(items)
    options = {"num_workers": 2, "start_method": "fork", "reorder_files": False, "verbose": False}
    optimize(partial(each, sample), items, str(out), batch_size=250, chunk_bytes="64MB", **options)
    assert sum(
        chunk["chunk_size"] for chunk in json.loads((out / "index.json").read_text())["chunks"]
    ) == len(items)


def litdata_checked(corpus: Path, out: Path) -> None:
    litdata(corpus, out, checked)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
