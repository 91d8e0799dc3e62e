"""`shardsmith info`."""

import json
from typing import Any

import click

import shardsmith

from .flags import PATH, storage_options_flag
from .summary import describe_dataset


@click.command()
@click.argument("out", type=PATH)
@storage_options_flag
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def info(out: str, as_json: bool, storage_options: dict[str, Any] | None) -> None:
    """Show the splits, sizes and rejects of the dataset in OUT."""
    summary = shardsmith.info(out, storage_options=storage_options)
    click.echo(json.dumps(summary, indent=2) if as_json else describe_dataset(summary, out))
