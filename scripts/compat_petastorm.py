"""`shardsmith compat petastorm-imagenet`."""

import logging
import re

import click

import shardsmith
from shardsmith.errors import UsageError
from shardsmith.locations import is_remote, location, parse_storage_options, using_storage_options

from .flags import PATH
from .summary import describe_dataset

KERAS_CLASS_INDEX = "https://s3.amazonaws.com/deep-learning-models/image-models/imagenet_class_index.json"


@click.command()
@click.option(
    "-i", "--input-path", type=PATH, required=True, metavar="DIR", help="The folder of nXXXXXXXX folders."
)
@click.option(
    "-o", "--output-url", type=PATH, required=True, metavar="URL", help="Where to write: a URL or a path."
)
@click.option("-m", "--master", metavar="MASTER", help="Build on this Spark master, such as local[*].")
@click.option(
    "--class-names",
    type=PATH,
    metavar="FILE|URL",
    help="imagenet_class_index.json or LOC_synset_mapping.txt. [default: one beside DIR, else Keras's]",
)
@click.option("--storage-options", metavar="JSON", help="Keywords for the fsspec filesystem of a URL.")
def petastorm_imagenet(
    input_path: str, output_url: str, master: str | None, class_names: str | None, storage_options: str | None
) -> None:
    """Convert ImageNet to a Petastorm dataset, in place of generate_petastorm_imagenet.py.

    Images are stored in true RGB. That script swaps red and blue.
    """
    from shardsmith.formats.petastorm import split_folder

    source, out = _without_file_scheme(input_path), _without_file_scheme(output_url)
    try:
        storage = parse_storage_options(storage_options or {})
    except ValueError:
        raise UsageError("--storage-options takes a JSON object.") from None
    with using_storage_options(storage):
        place = location(out)
        names = class_names or (KERAS_CLASS_INDEX if _lacks_names(source) else None)
    optional = {"engine": master and "spark", "master": master, "storage_options": storage_options}
    given = {name: value for name, value in optional.items() if value}
    summary = shardsmith.build(
        source, out, builder="image_folder", format="petastorm", class_names=names, **given
    )
    click.echo(describe_dataset(summary, out))
    url = str(place).rstrip("/") if is_remote(place) else f"file://{place}"
    for split, counts in summary["splits"].items():
        if counts["rows"]:
            click.echo(f"Petastorm's URL for {split}: {url}/{split_folder(split)}".rstrip("/"))


def _without_file_scheme(url: str) -> str:
    if not url.lower().startswith("file:"):
        return url
    # Petastorm takes the path as it is written, without undoing percent signs.
    if not (found := re.fullmatch(r"file:(?://(?:localhost)?)?(/(?!/).*)", url, re.IGNORECASE | re.DOTALL)):
        raise UsageError(f"{url} is not an absolute path. Write it as file:///path/to/folder.")
    return found[1]


def _lacks_names(source: str) -> bool:
    """Whether there are WordNet ids to name, and no file beside them that does."""
    from shardsmith.engine.job import existing_source

    tree = shardsmith.Builder.read_class_tree(existing_source(source))
    # The build gives the same notices again.
    logging.disable(logging.WARNING)
    try:
        return any(re.fullmatch(r"n\d{8}", noun) for noun in tree.classes) and not tree.names_file()
    finally:
        logging.disable(logging.NOTSET)
