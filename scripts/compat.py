"""`shardsmith compat`: commands that take the flags of the scripts they replace."""

import logging
import re
import shlex
from pathlib import Path

import click

import shardsmith
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.options import flag
from shardsmith.storage.paths import is_remote, location, parse_storage_options, using_storage_options

from .flags import PATH, Command
from .summary import describe_dataset
from .terminal import say, show

KERAS_CLASS_INDEX = "https://s3.amazonaws.com/deep-learning-models/image-models/imagenet_class_index.json"


@click.command(cls=Command)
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
    options = {"class_names": names, "storage_options": storage}
    if master:
        options |= {"engine": "spark", "master": master}
    summary = shardsmith.build(source, out, builder="image_folder", format="petastorm", **options)
    show(describe_dataset, summary, out)
    url = str(place).rstrip("/") if is_remote(place) else f"file:///{place.as_posix().removeprefix('/')}"
    for split, counts in summary["splits"].items():
        if counts["rows"]:
            say(f"Petastorm's URL for {split}: {url}/{split_folder(split)}".rstrip("/"))


def _without_file_scheme(url: str) -> str:
    if not url.lower().startswith("file:"):
        return url
    # Petastorm takes the path as it is written, without undoing percent signs.
    if not (found := re.fullmatch(r"file:(?://(?:localhost)?)?(/(?!/).*)", url, re.IGNORECASE | re.DOTALL)):
        raise UsageError(f"{url} is not an absolute path. Write it as file:///path/to/folder.")
    return found[1]


def _lacks_names(source: str) -> bool:
    """Whether there are WordNet ids to name, and no file beside them that does."""
    from shardsmith.builders.image_folder.image_folder import ClassTree
    from shardsmith.builders.image_folder.sidecars import WORDNET_ID
    from shardsmith.building.job import existing_source

    tree = ClassTree(existing_source(source), None)
    # The build gives the same notices again.
    logging.disable(logging.WARNING)
    try:
        return any(map(WORDNET_ID.fullmatch, tree.classes)) and not tree.names_file()
    finally:
        logging.disable(logging.NOTSET)


@click.command(cls=Command)
@click.option(
    "--dataset-root",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The corpus's folder. The tars go in its subfolder wds.",
)
@click.option(
    "--json", "json_name", default="dataset.json", show_default=True, help="The file in that folder."
)
@click.option("--max-samples-per-tar", default=10_000, show_default=True, type=click.IntRange(min=1))
@click.option("--mediate-path", default="", help="The subfolder at which the file's media paths start.")
def qwen_wds(dataset_root: Path, json_name: str, max_samples_per_tar: int, mediate_path: str) -> None:
    """Stand in for NeMo's Qwen2-VL conversion script: write wds/pretrain-N.tar."""
    source, out, media = dataset_root / json_name, dataset_root / "wds", dataset_root / mediate_path
    if not source.is_file():
        raise ShardsmithError(f"{source} is not a file. Pass --json with the annotations' name.")
    if not media.is_dir():
        raise ShardsmithError(f"{media} is not a folder. Check --mediate-path.")
    options = {
        "builder": "sharegpt",
        "format": "nemo-qwen-vl",
        # Resized, and without loss, so that the arrays are the script's own.
        "image_encoding": "png",
        "shard_samples": max_samples_per_tar,
        "media_root": media,
    }
    try:
        summary = shardsmith.build(source, out, **options)
    except ShardsmithError as error:
        if " --" not in str(error):
            raise
        flags = [word for name, value in options.items() for word in (flag(name), str(value))]
        command = shlex.join(["shardsmith", "build", str(source), str(out), *flags])
        raise ShardsmithError(
            f"{error} This command does the same, and takes every flag: {command}"
        ) from None
    show(describe_dataset, summary, str(out))


@click.group(commands=[petastorm_imagenet, qwen_wds])
def compat() -> None:
    """Stand in for another tool's conversion script, with its flags and its output."""
