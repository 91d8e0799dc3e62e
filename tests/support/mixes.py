"""Sources for mixing: other people's tars, and our own datasets."""

import io
import tarfile

import numpy as np
import PIL.Image
from datasets import Array2D, Features, Image, List, Value

import shardsmith
from shardsmith import Builder, Record

from .outputs import IN_PROCESS


def picture(number, encoding="png", mode="RGB"):
    PIL.Image.new("RGB", (6, 4), (number % 256, 0, 0)).convert(mode).save(file := io.BytesIO(), encoding)
    return file.getvalue()


def write_tar(path, members, mode="w", format=tarfile.GNU_FORMAT):
    """`members` are names with their bytes, or ready `TarInfo`s."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, format=format) as tar:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                tar.addfile(member)
            else:
                (entry := tarfile.TarInfo(member[0])).size = len(member[1])
                tar.addfile(entry, io.BytesIO(member[1]))
    return path


def numbered_tars(folder, count, per_tar=1000, label=lambda number: number):
    """Samples with one member, `cls`, and their number as the key."""
    for shard, start in enumerate(range(0, count, per_tar)):
        numbers = range(start, min(start + per_tar, count))
        write_tar(folder / f"{shard:03d}.tar", [(f"{at}.cls", b"%d" % label(at)) for at in numbers])
    return folder


class Numbers(Builder):
    """As many rows as the source file says."""

    def columns(self):
        return Features(
            number=Value("int64"), image=Image(), grid=Array2D((None, 2), "float32"), ids=List(Value("int32"))
        )

    def records(self, split):
        for at in range(int(self.source.read_text())):
            grid = np.full((at % 3 + 1, 2), at, np.float32)
            yield Record(f"n{at}", {"number": at, "image": picture(at), "grid": grid, "ids": [at, 1]})


def built(out, count, format="parquet", **options):
    (source := out.with_suffix(".count")).write_text(str(count))
    shardsmith.build(source, out, builder=Numbers, format=format, **IN_PROCESS, **options)
    return out


def names(samples):
    return [(sample["source"], sample["key"]) for sample in samples]


class Lengths(Builder):
    """A row for each length in the source file: so many tokens, and a tenth as many seconds."""

    def columns(self):
        tokens = List(Value("int32"))
        return Features(duration=Value("float64"), input_ids=tokens, labels=tokens, length=Value("int32"))

    def records(self, split):
        for at, length in enumerate(map(int, self.source.read_text().split())):
            ids = [at % 50] * abs(length)
            duration = length / 10 if length >= 0 else None
            yield Record(
                f"n{at}", {"duration": duration, "input_ids": ids, "labels": ids, "length": len(ids)}
            )


def built_lengths(out, lengths, **options):
    """A negative length makes a row without a duration."""
    (source := out.with_suffix(".lengths")).write_text(" ".join(map(str, lengths)))
    shardsmith.build(source, out, builder=Lengths, **IN_PROCESS, **options)
    return out
