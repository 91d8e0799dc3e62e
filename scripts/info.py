"""`shardsmith info`."""

import json

import click

import shardsmith

from .summary import describe_dataset


@click.command()
@click.argument("out")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def info(out: str, as_json: bool) -> None:
    """Show the splits, sizes and rejects of the dataset in OUT."""
    summary = shardsmith.info(out)
    click.echo(json.dumps(summary, indent=2) if as_json else describe_dataset(summary, out))
