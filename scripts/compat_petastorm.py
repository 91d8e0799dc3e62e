"""`shardsmith compat petastorm-imagenet`."""

import logging
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

import shardsmith
from shardsmith.errors import ShardsmithError
from shardsmith.options import local_path
from shardsmith.registry import find_builder

from .summary import describe_dataset

KERAS_CLASS_INDEX = "https://s3.amazonaws.com/deep-learning-models/image-models/imagenet_class_index.json"


@click.command()
@click.option("-i", "--input-path", required=True, metavar="DIR", help="The folder of nXXXXXXXX folders.")
@click.option("-o", "--output-url", required=True, metavar="URL", help="A file:// URL, or a path.")
@click.option("-m", "--master", metavar="MASTER", help="A Spark master. This release has no Spark engine.")
@click.option(
    "--class-names",
    metavar="FILE|URL",
    help="imagenet_class_index.json or LOC_synset_mapping.txt. [default: one beside DIR, else Keras's]",
)
def petastorm_imagenet(input_path: str, output_url: str, master: str | None, class_names: str | None) -> None:
    """Convert ImageNet to a Petastorm dataset, in place of generate_petastorm_imagenet.py.

    Images are stored in true RGB. That script swaps red and blue.
    """
    from shardsmith.formats.petastorm import split_folder

    if master:
        raise ShardsmithError(
            f"--master {master} needs the Spark engine, which this release does not have. "
            "Leave it out to build on all cores of this machine."
        )
    out = _local_folder(output_url)
    names = class_names or (KERAS_CLASS_INDEX if _lacks_names(input_path) else None)
    summary = shardsmith.build(input_path, out, builder="image_folder", format="petastorm", class_names=names)
    click.echo(describe_dataset(summary, str(out)))
    for split, counts in summary["splits"].items():
        if counts["rows"]:
            click.echo(f"Petastorm's URL for {split}: file://{out / split_folder(split)}")


def _local_folder(url: str) -> Path:
    if url.lower().startswith("file:"):
        # Petastorm takes the path as it is written, without undoing percent signs.
        if not (
            found := re.fullmatch(r"file:(?://(?:localhost)?)?(/(?!/).*)", url, re.IGNORECASE | re.DOTALL)
        ):
            raise ShardsmithError(f"{url} is not an absolute path. Write it as file:///path/to/folder.")
        return local_path(found[1])
    if "://" in url:
        raise ShardsmithError(
            f"This release cannot write to {urlsplit(url).scheme}://. Pass a file:// URL or a path, "
            "and copy that folder."
        )
    return local_path(url)


def _lacks_names(source: str) -> bool:
    """Whether there are WordNet ids to name, and no file beside them that does."""
    from shardsmith.engine.job import existing_source

    builder: Any = find_builder("image_folder")[1].without_cache()
    builder.source = existing_source(source)
    # The build gives the same notices again.
    logging.disable(logging.WARNING)
    try:
        return any(re.fullmatch(r"n\d{8}", noun) for noun in builder.noun_ids) and not builder.names_file()
    finally:
        logging.disable(logging.NOTSET)
