"""`shardsmith compat qwen-wds`."""

import shlex
from pathlib import Path

import click

import shardsmith
from shardsmith.options import flag

from .summary import describe_dataset


@click.command()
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
        raise shardsmith.ShardsmithError(f"{source} is not a file. Pass --json with the annotations' name.")
    if not media.is_dir():
        raise shardsmith.ShardsmithError(f"{media} is not a folder. Check --mediate-path.")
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
    except shardsmith.ShardsmithError as error:
        if " --" not in str(error):
            raise
        flags = [word for name, value in options.items() for word in (flag(name), str(value))]
        command = shlex.join(["shardsmith", "build", str(source), str(out), *flags])
        raise shardsmith.ShardsmithError(
            f"{error}\nThis command does the same, and takes every flag: {command}"
        ) from None
    click.echo(describe_dataset(summary, str(out)))
