"""`shardsmith push`."""

import json
from typing import Any

import click

import shardsmith

from .flags import PATH, storage_options_flag
from .summary import describe_push


@click.command()
@click.argument("out", type=PATH)
@click.argument("repo")
@click.option("--private/--public", default=None, help="Who can see a new repo. [default: private]")
@click.option("--revision", metavar="BRANCH", help="It is created if need be. [default: main]")
@click.option("--config-name", default="default", metavar="NAME", help="The repo's other configs are kept.")
@storage_options_flag
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def push(out: str, repo: str, as_json: bool, **options: Any) -> None:
    """Upload the dataset in OUT to REPO, such as user/name, on the Hugging Face Hub.

    Run it again to continue an interrupted push. It sends only what the repo lacks.
    """
    summary = shardsmith.push(out, repo, **options)
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    else:
        click.echo(describe_push(summary, shardsmith.info(out, storage_options=options["storage_options"])))
