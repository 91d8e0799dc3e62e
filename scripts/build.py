"""`shardsmith build`."""

import json
import time
from typing import Any

import click

import shardsmith

from .flags import PATH, CommandWithDeclaredOptions
from .summary import describe_dataset, describe_dry_run, describe_push


@click.command(cls=CommandWithDeclaredOptions)
@click.argument("source", type=PATH)
@click.argument("out", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def build(source: str, out: str, as_json: bool, **flags: Any) -> None:
    """Build the corpus at SOURCE, a folder or an annotation file, into the folder OUT.

    The builder is detected. Run it again to continue an interrupted build, or to take in changes to the
    corpus. With --builder or --processor, --help shows only their options.

    \b
    Examples:
      shardsmith build cv-corpus-17.0/hi out --model openai/whisper-small
      shardsmith build LibriSpeech out --processor audio --max-duration 20
      shardsmith build llava.json out --media-root coco --format webdataset
      shardsmith build pets out --max-side 256 --dry-run
      shardsmith build how2 out --format mmpt
      shardsmith build --builder sharegpt --help
    """
    started = time.monotonic()
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    summary = shardsmith.build(source, out, **given)
    if as_json:
        click.echo(json.dumps(summary, indent=2))
        return
    if summary.get("dry_run"):
        click.echo(describe_dry_run(summary))
        return
    built, reused, seconds = summary["shards_built"], summary["shards_reused"], time.monotonic() - started
    click.echo(f"Built {built:,} shard{'' if built == 1 else 's'} and reused {reused:,} in {seconds:,.1f} s.")
    click.echo(describe_dataset(summary, out))
    if "push" in summary:
        click.echo(describe_push(summary["push"], summary))
