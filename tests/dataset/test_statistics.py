"""What the build gathers for the report."""

import os
from io import BytesIO

import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
from support.notes import Notes, write_notes
from xxhash import xxh3_64_intdigest

import shardsmith
from shardsmith import Processor, Record
from shardsmith.building.identity import Identifier
from shardsmith.dataset.manifest import Manifest
from shardsmith.dataset.statistics import read_statistics
from shardsmith.formats.receipts import STATISTICS
from shardsmith.media.images import image_size


def statistics_files(out):
    return [out / shard.files[STATISTICS].path for shard in Manifest.of(out).receipts() if shard.rows]


def test_statistics_depend_on_neither_workers_nor_reuse(tmp_path):
    texts = [f"note {number % 70}" if number % 40 else "bad" for number in range(200)]
    source = write_notes(tmp_path / "notes", texts[:150])
    options = {"builder": Notes, "shard_samples": 64}
    shardsmith.build(source, tmp_path / "grown", num_proc=2, **options)
    for number, text in enumerate(texts[150:], 150):
        (source / f"train/{number:04d}.txt").write_text(text)
    assert shardsmith.build(source, tmp_path / "grown", num_proc=2, **options)["shards_reused"] == 2
    shardsmith.build(source, tmp_path / "whole", num_proc=1, **options)

    grown, whole = statistics_files(tmp_path / "grown"), statistics_files(tmp_path / "whole")
    assert [path.read_bytes() for path in grown] == [path.read_bytes() for path in whole]
    table = pa.Table.from_batches([batch for path in whole for batch in read_statistics(path)])
    kept = [text for text in texts if text != "bad"]
    assert table["measure:characters"].to_pylist() == [[len(text)] for text in kept]
    hashes = table["media"].to_pylist()
    assert list(map(hashes.index, hashes)) == list(map(kept.index, kept))


class Vanishing(Processor):
    def process(self, record):
        sample = super().process(record)
        os.unlink(record.fields["note"].path)
        return sample


def test_media_are_hashed_as_they_were_read_and_not_opened_again(tmp_path, out):
    source = write_notes(tmp_path / "notes", ["one", "two", "one"])
    shardsmith.build(source, out, builder=Notes, processor=Vanishing, num_proc=1)
    (batch,) = read_statistics(statistics_files(out)[0])
    assert batch["files"].to_pylist() == [[xxh3_64_intdigest(text)] for text in (b"one", b"two", b"one")]


def test_a_lost_statistics_file_is_built_again(tmp_path, out):
    source = write_notes(tmp_path / "notes", 8)
    shardsmith.build(source, out, builder=Notes, shard_samples=4, num_proc=1)
    content = (path := statistics_files(out)[1]).read_bytes()
    path.unlink()
    assert shardsmith.build(source, out, builder=Notes, shard_samples=4, num_proc=1)["shards_built"] == 1
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "options",
    [
        {"format": "JPEG"},
        {"format": "JPEG", "progressive": True, "comment": b"\xff\xc0" * 50, "icc_profile": bytes(70_000)},
        {"format": "PNG"},
        {"format": "WEBP"},
        {"format": "PPM"},
    ],
    ids=lambda options: "-".join(map(str, options)) + options["format"],
)
def test_an_image_size_is_read_from_its_header(options):
    PIL.Image.fromarray(np.zeros((21, 300, 3), np.uint8)).save(file := BytesIO(), **options)
    assert image_size(file.getvalue()) == (300, 21)
    assert all(image_size(file.getvalue()[:cut]) in (None, (300, 21)) for cut in range(0, 200, 7))


def test_equal_values_hash_alike_however_they_lie_in_memory():
    def content(**fields):
        return identifier.identify(Record("key", fields))[0]

    identifier, text, grid = Identifier(), "long " * 20_000, np.arange(6).reshape(2, 3)
    first = content(id=1, turns=[text, text], grid=grid)
    assert content(id=2, turns=[text, text[:-1] + " "], grid=np.asfortranarray(grid)) == first
    assert content(id=1, turns=[text, text[:-1] + "!"], grid=grid) != first
    assert content(id=1, turns=[text, text], grid=grid.reshape(3, 2)) != first
    assert content(id=1) != content(id=2)
