"""The commands that build, check, publish and mix datasets. Each imports the engine only when it runs."""

import re
import time
from collections.abc import Generator
from dataclasses import asdict
from typing import Any

import click

import shardsmith
from shardsmith.dataset.opening import opened
from shardsmith.errors import escaped, plural, size_text

from .flags import PATH, Command, CommandWithDeclaredOptions, json_flag, storage_options_flag
from .summary import (
    describe_dataset,
    describe_dry_run,
    describe_mix,
    describe_plan,
    describe_push,
)
from .terminal import json_pieces, say, show, show_json, stream


@click.command(cls=CommandWithDeclaredOptions)
@click.argument("source", type=PATH)
@click.argument("out", type=PATH)
@json_flag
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
      shardsmith build clips out --processor audio --trim-silence --processor whisper
      shardsmith build how2 out --format mmpt
      shardsmith build --builder sharegpt --help
    """
    started = time.monotonic()
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    summary = shardsmith.build(source, out, **given)
    if as_json:
        show_json(summary)
    elif summary.get("plan_only"):
        show(describe_plan, summary, out)
    elif summary.get("dry_run"):
        show(describe_dry_run, summary)
    else:
        built, seconds = plural(summary["shards_built"], "shard"), time.monotonic() - started
        say(f"Built {built} and reused {summary['shards_reused']:,} in {seconds:,.1f} s.")
        show(describe_dataset, summary, out)
        if "push" in summary:
            show(describe_push, summary["push"], summary)


def _part(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"([0-9]+)/([0-9]+)", text.strip())) or int(found[1]) >= int(found[2]):
        raise ValueError(f"{text!r} is not I/N, with I from 0 to N-1. The last of 8 parts is 7/8.")
    return int(found[1]), int(found[2])


@click.command(cls=Command)
@click.argument("out", type=PATH)
@click.option("--part", type=_part, required=True, metavar="I/N", help="Which of N parts, from 0 on.")
@click.option(
    "--num-proc", type=click.IntRange(1), metavar="N", help="Worker processes. [default: usable cores]"
)
@storage_options_flag
@json_flag
def work(
    out: str,
    part: tuple[int, int],
    num_proc: int | None,
    storage_options: dict[str, Any] | None,
    as_json: bool,
) -> None:
    """Build one part of the plan that build --plan-only stored in OUT.

    A part can be repeated, killed, or run twice at once. It runs the plan's code, so trust OUT as you would a
    script.
    """
    from shardsmith.building.parts import Part

    done = (chosen := Part(out, *part, num_proc, storage_options))()
    if as_json:
        show_json(done)
    elif done["is_published"]:
        say(f"{out} is published, and has no plan waiting. Part {chosen} has nothing to do.")
    else:
        built = plural(done["shards_built"], "shard")
        say(f"Part {chosen}: built {built} and reused {done['shards_reused']:,}.")


@click.command(cls=Command)
@click.argument("out", type=PATH)
@storage_options_flag
@json_flag
def publish(out: str, storage_options: dict[str, Any] | None, as_json: bool) -> None:
    """Make the built parts in OUT the dataset.

    While a part is missing it is named, nothing changes, and the exit status is 1.
    """
    from shardsmith import api

    summary = api.publish(out, storage_options)
    show(describe_dataset, summary, out, as_json=as_json)


@click.command(cls=Command)
@click.argument("out", type=PATH)
@click.option("--recipe", is_flag=True, help="Print its options instead, as build --recipe FILE takes them.")
@storage_options_flag
@json_flag
def info(out: str, recipe: bool, as_json: bool, storage_options: dict[str, Any] | None) -> None:
    """Show the splits, sizes and rejects of the dataset in OUT."""
    if recipe:
        from shardsmith.building.recipes import printed_recipe

        with opened(out, storage_options) as folder:
            text, is_whole = printed_recipe(folder, as_json=as_json)
        # As bytes, so that a file gets UTF-8 in any locale.
        click.echo(text.encode())
        if not is_whole:
            say("Some of this recipe is not known. Its comments in YAML say what.", err=True)
        return
    summary = shardsmith.info(out, storage_options=storage_options)
    show(describe_dataset, summary, out, as_json=as_json)


@click.command(cls=Command)
@click.argument("out", type=PATH)
@click.option("--deep", is_flag=True, help="Also decode every sample.")
@storage_options_flag
@json_flag
def verify(out: str, deep: bool, as_json: bool, storage_options: dict[str, Any] | None) -> None:
    """Check the files, checksums, row counts and card of the dataset in OUT.

    Each damaged, missing or stray file is named, and the exit status is then 1.
    """
    from shardsmith.dataset.verify import verify as check

    result = check(out, deep=deep, storage_options=storage_options)
    if as_json:
        show_json(asdict(result))
    elif not result.problems:
        rows = f"{result.rows:,} rows{', all decoded' if deep else ''}"
        say(f"{out} is intact: {result.files:,} files, {size_text(result.bytes)}, {rows}.")
    else:
        for problem in result.problems:
            say(f"{problem.kind:8}{problem.path}: {problem.detail}")
    if result.problems:
        found = plural(len(result.problems), "problem")
        raise click.ClickException(f"{escaped(out)} has {found}. Run its build again to repair it.")


@click.command(cls=Command)
@click.argument("out", type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE",
    help="Where to write the page. [default: OUT/report.html; for a URL, NAME-report.html here]",
)
@storage_options_flag
@click.option("--json", "as_json", is_flag=True, help="Print the figures, with every duplicate and leak.")
def report(out: str, output: str | None, storage_options: dict[str, Any] | None, as_json: bool) -> None:
    """Write one HTML page about the dataset in OUT: charts, examples, rejects, duplicates and leakage."""
    if as_json:
        if output:
            raise click.UsageError("--json prints, and writes no page. Leave out -o, and add > FILE.")
        stream(_figures(out, storage_options))
        return
    from shardsmith.reporting.page import write_report

    say(write_report(out, output, storage_options=storage_options))


def _figures(out: str, storage_options: dict[str, Any] | None) -> Generator[str, None, None]:
    from shardsmith.reporting.figures import figures_of

    with opened(out, storage_options) as folder, figures_of(folder) as figures:
        yield from json_pieces(figures)


@click.command(cls=Command)
@click.argument("out", type=PATH)
@click.argument("repo")
@click.option("--private/--public", default=None, help="Who can see a new repo. [default: private]")
@click.option("--revision", metavar="BRANCH", help="It is created if need be. [default: main]")
@click.option("--config-name", default="default", metavar="NAME", help="The repo's other configs are kept.")
@storage_options_flag
@json_flag
def push(out: str, repo: str, as_json: bool, **options: Any) -> None:
    """Upload the dataset in OUT to REPO, such as user/name, on the Hugging Face Hub.

    Run it again to continue an interrupted push. It sends only what the repo lacks.
    """
    summary = shardsmith.push(out, repo, **options)
    if as_json:
        show_json(summary)
    else:
        show(describe_push, summary, shardsmith.info(out, storage_options=options["storage_options"]))


@click.command(cls=Command)
@click.argument("config")
@click.option("--epoch-size", type=click.IntRange(1), help="Samples in an epoch, over all ranks.")
@json_flag
def mix(config: str, epoch_size: int | None, as_json: bool) -> None:
    """Show the size, share and passes per epoch of each source in the YAML file CONFIG.

    Other people's tars are indexed on the way, so training starts at once.
    """
    from shardsmith.training.config import read_config

    mixed = read_config(config, epoch_size).mix()
    summary = {"epoch_size": len(mixed), "sources": mixed.summary(), "class_names": mixed.class_names}
    show(describe_mix, summary, as_json=as_json)
