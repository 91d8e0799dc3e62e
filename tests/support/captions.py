"""Look-alikes of corpora with captions, and their rows without a build."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq

from shardsmith import Reject
from shardsmith.building import registry
from shardsmith.building.detection import detect_builder
from shardsmith.options import assign

from .images import plain, write_tree

# Only ever listed.
HOST = "http://127.0.0.1:9"


def corpus(folder, *images, **files):
    return write_tree(folder, dict.fromkeys(images, plain()) | files)


def parquet(rows_in_a_group=None, **columns):
    pq.write_table(pa.table(columns), file := io.BytesIO(), row_group_size=rows_in_a_group)
    return file.getvalue()


def coco_json(captions):
    """`captions` has each image's, by its file's name."""
    images = [{"license": 1, "file_name": name, "id": number} for number, name in enumerate(captions)]
    said = [{"image_id": at, "caption": text} for at, texts in enumerate(captions.values()) for text in texts]
    return json.dumps({"info": {}, "images": images, "annotations": said})


def coco(folder, year=2017):
    files = {
        f"annotations/captions_train{year}.json": coco_json(
            {"1.jpg": ["A cat. ", "A pet."], "2.jpg": ["A bus."]}
        ),
        f"annotations/captions_val{year}.json": coco_json({"3.jpg": ["A dog."]}),
        f"annotations/instances_val{year}.json": coco_json({"3.jpg": []}),
    }
    images = [f"train{year}/1.jpg", f"train{year}/2.jpg", f"val{year}/3.jpg", f"test{year}/4.jpg"]
    return corpus(folder, *images, **files)


def opened(name, source, *, is_detected=True, **options):
    assert not is_detected or detect_builder(source).builder == name
    builder = registry.working("builders")[name].without_cache()
    builder.source = source
    assign(builder, options)
    return builder


def rows_of(builder):
    """Split, key, the media's name and what is said of it. For a reject: split, key and reason."""
    columns, rows = builder.columns(), []
    for split in builder.splits():
        for row in builder.records(split):
            if isinstance(row, Reject):
                assert row.source
                rows.append((split, row.key, row.reason))
                continue
            assert list(row.fields) == list(columns)
            media, *_ = row.fields.values()
            said = row.fields.get("captions", row.fields.get("text"))
            if row.fields.get("label") is not None:
                said = columns["label"].int2str(row.fields["label"])
            rows.append((split, row.key, media.name if media.found else "missing", said))
    return rows
